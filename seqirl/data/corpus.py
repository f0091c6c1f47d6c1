"""Load data into training, validation and test splits."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from seqirl.data.encoding import encode, length_limit
from seqirl.data.options import DataOptions
from seqirl.data.readers import Source, Texts, read_texts
from seqirl.data.sequences import Sequences
from seqirl.data.splitters import choose_splitter
from seqirl.data.tokenizer import Tokenizer
from seqirl.errors import InputError

_COUNTS = (
    "tokens",
    "duplicates",
    "skipped_blank",
    "skipped_files",
    "skipped_header_rows",
    "skipped_too_long",
    "cut_sequences",
    "cut_tokens",
    "unknown_tokens",
    "unknown_types",
    "validation_also_in_train",
    "test_also_in_train",
)


@dataclass(frozen=True)
class Corpus:
    """The splits of a data set, in the ids of its tokenizer."""

    train: Sequences
    validation: Sequences
    test: Sequences | None
    tokenizer: Tokenizer
    details: dict[str, Any] = field(default_factory=dict, repr=False)
    """What loading chose and counted, for summary()."""

    @property
    def length(self) -> int:
        """The longest row of any split, end token included."""
        return int(self._lengths().max())

    def smoothed_counts(self) -> Tensor:
        """Each token's training count plus a half, as a token may occur only outside that split."""
        return self.train.token_counts().double() + 0.5

    def summary(self) -> dict[str, Any]:
        """What was read, how, and all that was skipped, cut or made unknown, as JSON values."""
        lengths = self._lengths()
        return {
            "sequences": len(lengths),
            "vocabulary": self.tokenizer.vocab_size,
            "tokenizer": self.tokenizer.kind,
            "train": len(self.train),
            "validation": len(self.validation),
            "test": len(self.test or ()),
            "length": int(lengths.max()),
            "median_length": int(np.median(lengths)),
            **self.details,
        }

    def _lengths(self) -> np.ndarray:
        return np.concatenate([split.lengths.numpy() for split in (self.train, self.validation, self.test) if split])


def load_corpus(
    source: Source,
    options: DataOptions = DataOptions(),  # noqa: B008 (it is frozen)
    seed: int = 0,
    tokenizer: Tokenizer | None = None,
) -> Corpus:
    """Read, tokenize and split a path, a list of strings, or rows of ids (lists, an array or a tensor).

    The seed chooses only which sequences are held out. A given tokenizer takes the place of one made from the data.
    """
    own = {"validation": options.validation, "test": options.test}
    texts = {"train": read_texts(source, options)}
    texts |= {name: read_texts(path, options) for name, path in own.items() if path is not None}
    return corpus_of(texts, options, seed, tokenizer)


def corpus_of(texts: dict[str, Texts], options: DataOptions, seed: int, tokenizer: Tokenizer | None = None) -> Corpus:
    """From the texts of "train", and perhaps of "validation" and "test"."""
    main = texts["train"]
    name = "space" if (options.format, options.tokenizer) == ("bbc", "auto") else options.tokenizer
    splitter = tokenizer.splitter if tokenizer else choose_splitter(name, options.lowercase, main.texts, main.column)
    counts = sum((part.skipped for part in texts.values()), Counter[str]())
    tokenizer, encoded = encode(list(texts.values()), splitter, options, counts, tokenizer)
    details: dict[str, Any] = {
        "format": main.format,
        "column": main.column,
        "encodings": dict(sum((part.encodings for part in texts.values()), Counter[str]())),
        "max_length": length_limit(options, main.format, splitter),
    }
    splits = dict(zip(texts, encoded, strict=True))
    examples = [tokenizer.decode(row) for row in splits["train"].padded(slice(5))]
    _split(splits, main.name, options.held_out, seed, counts)
    details |= {name: counts[name] for name in _COUNTS} | {"examples": examples}
    return Corpus(splits["train"], splits["validation"], splits.get("test"), tokenizer, details)


def _split(splits: dict[str, Sequences], source: str, share: float, seed: int, counts: Counter[str]) -> None:
    """Move a share of "train" to "validation" unless there is one, and count the rows that repeat."""
    groups: dict[bytes, int] = {}
    group_of_row = np.array([groups.setdefault(key, len(groups)) for key in splits["train"].row_keys()])
    counts["duplicates"] = len(group_of_row) - len(groups)
    in_train = np.ones(len(groups), dtype=bool)
    if "validation" not in splits:
        if len(groups) < 2:
            raise InputError(f"{source} is too small to split: it needs two different sequences, or --data.validation")
        in_train[_hold_out(np.bincount(group_of_row), share, seed)] = False
    for name in splits.keys() - {"train"}:
        shared = [groups[key] for key in splits[name].row_keys() if key in groups]
        counts[f"{name}_also_in_train"] = int(in_train[shared].sum())
    if "validation" not in splits:
        kept = in_train[group_of_row]
        splits |= {"train": splits["train"].select(kept), "validation": splits["train"].select(~kept)}


def _hold_out(copies: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Choose distinct sequences, each with all its copies, that make up the share: at least one, and never all."""
    target = max(round(share * copies.sum()), copies.min())
    order = np.random.default_rng(seed % 2**64).permutation(len(copies))
    order = order[copies[order] <= target]
    return order[np.cumsum(copies[order]) <= target][: len(copies) - 1]
