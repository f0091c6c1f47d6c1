"""Build a vocabulary and turn texts into rows of ids, counting all that is skipped, cut or unknown."""

import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqirl.data.options import DataOptions
from seqirl.data.readers import Texts
from seqirl.data.sequences import Sequences
from seqirl.data.splitters import Ids, Splitter
from seqirl.data.tokenizer import Tokenizer
from seqirl.errors import InputError


@dataclass
class _Rows:
    """Rows in provisional ids, which number the pieces as they first appear."""

    tokens: np.ndarray
    lengths: np.ndarray
    ended: np.ndarray


def length_limit(options: DataOptions, format: str, splitter: Splitter) -> int:
    """The most tokens in a row. Training samples at the longest row's length, so run-on sentences must not set it."""
    if options.max_length is not None:
        return options.max_length
    if format == "documents":
        return 384 if splitter.kind == "character" else 64
    return 1024


def encode(
    sources: Sequence[Texts],
    splitter: Splitter,
    options: DataOptions,
    counts: Counter[str],
    tokenizer: Tokenizer | None = None,
) -> tuple[Tokenizer, list[Sequences]]:
    """The tokenizer of the first source, unless one is given, and every source in its ids."""
    is_ids = isinstance(splitter, Ids)
    fixed = is_ids or sources[0].format == "bbc"  # Such rows need no end token if they have one length.
    ends = not fixed or len({len(splitter.split(text)) for source in sources for text in source.texts}) > 1
    ends = ends if tokenizer is None else tokenizer.end_token is not None
    limit = length_limit(options, sources[0].format, splitter)
    seen: dict[str, int] = defaultdict(itertools.count().__next__)
    parts = [_split(source, splitter, seen, ends, limit, options, counts) for source in sources]
    pieces = list(seen)
    final: Sequence[int | None]
    if tokenizer is not None:
        final = tokenizer.ids(pieces)
    elif is_ids:
        tokenizer, final = _keep_ids(pieces, ends, options.max_vocabulary)
    else:
        frequencies = np.bincount(parts[0].tokens, minlength=len(pieces))
        tokenizer, final = _rank_pieces(pieces, frequencies, splitter, ends, options.max_vocabulary)
    encoded = []
    for part in parts:
        tokens = np.array(final, dtype=np.int32)[part.tokens]
        counts["tokens"] += len(tokens)
        if tokenizer.unknown_token is not None:
            counts["unknown_tokens"] += int((tokens == tokenizer.unknown_token).sum())
        if tokenizer.end_token is not None:
            tokens = np.insert(tokens, np.cumsum(part.lengths)[part.ended], tokenizer.end_token)
        encoded.append(Sequences(tokens, part.lengths + part.ended, tokenizer.vocab_size, tokenizer.end_token))
    counts["unknown_types"] = sum(token == tokenizer.unknown_token for token in final)
    return tokenizer, encoded


def _split(
    source: Texts,
    splitter: Splitter,
    seen: dict[str, int],
    ends: bool,
    limit: int,
    options: DataOptions,
    counts: Counter[str],
) -> _Rows:
    overlong = options.overlong
    if overlong == "auto":
        overlong = "skip" if source.format == "documents" else "error"
    tokens, lengths = array("i"), array("q")
    for index, text in enumerate(source.texts):
        pieces = splitter.split(text)
        length = len(pieces) + ends
        if not pieces:
            counts["skipped_blank"] += 1
            continue
        if length > limit:
            if overlong == "error":
                raise InputError(
                    f"{source.where(index)} has {length} tokens{', with its end token' * ends}, past the limit of "
                    f"{limit}: raise --data.max-length, or set --data.overlong to skip or cut"
                )
            if overlong == "skip":
                counts["skipped_too_long"] += 1
                continue
            counts["cut_sequences"] += 1
            counts["cut_tokens"] += len(pieces) - limit
            del pieces[limit:]
        tokens.extend(map(seen.__getitem__, pieces))
        lengths.append(len(pieces))
    if not lengths:
        raise InputError(
            f"{source.name} has no sequence of 1 to {limit} tokens: see --data.max-length and --data.overlong"
        )
    # A cut row fills the limit and gets no end token, since its text did not end there.
    return _Rows(np.asarray(tokens), np.asarray(lengths), (np.asarray(lengths) < limit) & ends)


def _keep_ids(pieces: list[str], ends: bool, cap: int) -> tuple[Tokenizer, list[int | None]]:
    for piece in pieces:
        if not (piece.isascii() and piece.isdigit()):
            raise InputError(f"token ids are whole numbers from 0, and the data holds {piece!r:.40}")
    ids = [int(piece) for piece in pieces]
    if max(ids) + 1 + 2 * ends > cap:
        raise InputError(
            f"token id {max(ids)} takes the vocabulary past its limit of {cap}: raise --data.max-vocabulary"
        )
    return Tokenizer.for_ids(max(ids) + 1, ends), [*ids]


def _rank_pieces(
    pieces: list[str], frequencies: np.ndarray, splitter: Splitter, ends: bool, cap: int
) -> tuple[Tokenizer, list[int | None]]:
    """Keep the commonest pieces. Ties go by spelling, so the order of the data does not matter."""
    counted = sorted(zip((-frequencies).tolist(), pieces, strict=True))
    vocabulary = [piece for count, piece in counted if count and piece != splitter.unknown]
    unknown = None
    if splitter.open_ended or len(vocabulary) < len(pieces) or len(vocabulary) + 2 > cap:
        del vocabulary[cap - 3 :]
        taken = set(vocabulary)
        unknown = next(name for name in map(splitter.placeholder, itertools.count()) if name not in taken)
    tokenizer = Tokenizer(splitter, vocabulary, ends, unknown)
    ids = {piece: i for i, piece in enumerate(vocabulary)}
    return tokenizer, [ids.get(piece, tokenizer.unknown_token) for piece in pieces]
