"""BLEU and self-BLEU, equal to NLTK's sentence_bleu with smoothing method 1, from one sort for each n-gram order."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from seqirl.errors import InputError
from seqirl.metrics.rows import Rows, Token, token_lists

Weights = Sequence[float] | Sequence[Sequence[float]]
# Takes the n-gram, row and count of each entry; gives the most that any of that row's references holds of it.
Ceiling = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_EPSILON = 0.1  # smoothing method 1 puts this in place of no matches


def cumulative_weights(order: int) -> tuple[float, ...]:
    """The weights of the usual BLEU-n: 1/n for each order up to n."""
    return (1 / order,) * order


def bleu(
    samples: Rows, references: Rows, weights: Weights = (0.25,) * 4, *, end_token: Token | None = None
) -> np.ndarray:
    """The BLEU of each sample against all references, as float64 [samples].

    Given a list of weightings, the result is [weightings, samples], from one pass over the data.
    """
    hypotheses, targets = token_lists(samples, end_token), token_lists(references, end_token)
    if not targets:
        raise InputError("BLEU needs at least one reference")
    if len({isinstance(row[0], str) for rows in (hypotheses, targets) for row in rows if row}) > 1:
        raise InputError("samples and references must both be strings or both be ids")
    tokens, lengths = _flatten(hypotheses + targets)
    n = len(hypotheses)

    def ceiling(gram: np.ndarray, row: np.ndarray, count: np.ndarray) -> np.ndarray:
        return _largest(gram, count * (row >= n))

    closest = _closest(lengths[:n], np.unique(lengths[n:]), skip_equal=False)
    return _scores(tokens, lengths, closest, ceiling, weights)


def self_bleu(samples: Rows, weights: Weights = (0.25,) * 4, *, end_token: Token | None = None) -> np.ndarray:
    """The BLEU of each sample against all the others. Higher is less diverse. Shapes are as for bleu."""
    if len(samples) < 2:
        raise InputError("self-BLEU needs at least two samples")
    tokens, lengths = _flatten(token_lists(samples, end_token))

    def ceiling(gram: np.ndarray, row: np.ndarray, count: np.ndarray) -> np.ndarray:
        # A row that alone holds the most of an n-gram is clipped by the runner-up.
        most = _largest(gram, count)
        leads = count == most
        alone = leads & (np.bincount(gram, leads)[gram] == 1)
        return np.where(alone, _largest(gram, count * ~leads), most)

    closest = _closest(lengths, np.unique(lengths), skip_equal=np.bincount(lengths)[lengths] == 1)
    return _scores(tokens, lengths, closest, ceiling, weights)


def _scores(
    tokens: np.ndarray, lengths: np.ndarray, closest: np.ndarray, ceiling: Ceiling, weights: Weights
) -> np.ndarray:
    """Score the first len(closest) rows, given the closest reference length of each."""
    table, several = _weight_table(weights)
    n, orders = len(closest), table.shape[1]
    matches = np.zeros((orders, n))
    for order, (gram, row, count) in zip(range(orders), _count_ngrams(tokens, lengths), strict=False):
        matches[order] = np.bincount(row, np.minimum(count, ceiling(gram, row, count)), minlength=n)[:n]
    totals = np.maximum(lengths[:n] - np.arange(orders)[:, None], 1)
    log_precision = np.log(np.maximum(matches, _EPSILON) / totals)
    brevity = np.exp(np.minimum(1 - closest / totals[0], 0))
    scores = brevity * np.exp(table @ log_precision) * (matches[0] > 0)
    return scores if several else scores[0]


def _count_ngrams(tokens: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For n = 1, 2, ...: an entry (n-gram id, row, count) for each n-gram of each row, sorted by id.

    An n-gram that only one row holds matches nothing, so its extensions are left out.
    """
    row_of = np.repeat(np.arange(len(lengths)), lengths)
    row_ends = np.cumsum(lengths)
    vocabulary = int(tokens.max(initial=0)) + 1
    last, key = np.arange(len(tokens)), tokens  # the position of each n-gram's last token, and its identity
    while len(last):
        key, last = _sort_pairs(key, last)
        row = row_of[last]
        new_gram = np.diff(key, prepend=-1) != 0
        gram = np.cumsum(new_gram) - 1
        firsts = np.flatnonzero(new_gram | (np.diff(row, prepend=-1) != 0))
        yield gram[firsts], row[firsts], np.diff(firsts, append=len(row))
        extend = (np.bincount(gram[firsts])[gram] > 1) & (last + 1 < row_ends[row])
        last = last[extend] + 1
        key = gram[extend] * vocabulary + tokens[last]


def _sort_pairs(major: np.ndarray, minor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bits = int(minor.max()).bit_length()
    if int(major.max()).bit_length() + bits < 64:  # sorting one packed integer is several times faster
        packed = np.sort(major << bits | minor)
        return packed >> bits, packed & ((1 << bits) - 1)
    order = np.lexsort((minor, major))
    return major[order], minor[order]


def _largest(gram: np.ndarray, count: np.ndarray) -> np.ndarray:
    """For each entry, the largest count among the entries of its n-gram."""
    most = np.zeros(gram[-1] + 1, dtype=count.dtype)
    np.maximum.at(most, gram, count)
    return most[gram]


def _closest(lengths: np.ndarray, options: np.ndarray, skip_equal: np.ndarray | bool) -> np.ndarray:
    """The nearest of the sorted options to each length, and the shorter on a tie."""
    bounded = np.concatenate([[-np.inf], options, [np.inf]])
    index = np.searchsorted(bounded, lengths)
    below, above = bounded[index - 1], bounded[index + skip_equal]
    return np.where(lengths - below <= above - lengths, below, above)


def _flatten(rows: Sequence[Sequence[Token]]) -> tuple[np.ndarray, np.ndarray]:
    """All tokens end to end, numbered from 0, and the length of each row."""
    ids: dict[Token, int] = defaultdict(itertools.count().__next__)
    tokens = np.fromiter(map(ids.__getitem__, itertools.chain.from_iterable(rows)), np.int64)
    return tokens, np.fromiter(map(len, rows), np.int64)


def _weight_table(weights: Weights) -> tuple[np.ndarray, bool]:
    """The weights as [weightings, orders], and whether they were a list of weightings."""
    several = np.iterable(weights) and len(weights) > 0 and np.iterable(weights[0])
    rows = [np.asarray(row, dtype=np.float64) for row in (weights if several else [weights])]
    if not all(row.ndim == 1 and len(row) and np.isfinite(row).all() and (row >= 0).all() for row in rows):
        raise InputError(f"BLEU needs a weight from 0 for each n-gram order, such as (0.5, 0.5), not {weights!r:.60}")
    orders = max(map(len, rows))
    return np.stack([np.pad(row, (0, orders - len(row))) for row in rows]), bool(several)
