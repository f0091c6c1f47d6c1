"""The reverse language-model score: how well a model that has seen only the samples predicts real sequences."""

import numpy as np

from seqirl.errors import InputError
from seqirl.metrics.rows import Rows, token_lists

_ORDER, _DISCOUNT = 3, 0.75


def reverse_nll(samples: Rows, real: Rows, vocab_size: int, *, end_token: int | None = None) -> float:
    """The NLL per token of `real` under an interpolated Kneser-Ney trigram model of `samples`. Rows are of ids.

    It rises both with samples that are wrong and with real patterns that they lack. Given `end_token`, each row's end
    counts as a token.
    """
    if not 0 < vocab_size < 2**20:
        raise InputError(f"vocab_size must be from 1 to {2**20 - 1}, not {vocab_size}")
    base = vocab_size + 1
    seen, asked = (_trigrams(rows, vocab_size, end_token) for rows in (samples, real))
    tables = []
    for order in range(_ORDER, 0, -1):  # A lower order counts the different contexts that its n-gram has followed.
        seen, counts = np.unique(seen % base**order, return_counts=True)
        tables.append((order, seen, counts))
    probability = np.full(len(asked), 1 / vocab_size)
    for order, grams, counts in reversed(tables):
        gram = asked % base**order
        context, running = gram // base * base, np.concatenate([[0], counts.cumsum()])
        first, last, at, after = np.searchsorted(grams, [context, context + base, gram, gram + 1])
        total, count = running[last] - running[first], running[after] - running[at]
        mass = np.maximum(count - _DISCOUNT, 0) + _DISCOUNT * (last - first) * probability
        probability = np.where(total > 0, mass / np.maximum(total, 1), probability)
    return float(-np.log(probability).mean())


def _trigrams(rows: Rows, vocab_size: int, end_token: int | None) -> np.ndarray:
    """Each token with the two before it, as one number. The id `vocab_size` stands before a row's start."""
    ending, start = [] if end_token is None else [end_token], [vocab_size] * (_ORDER - 1)
    lists = [[*row, *ending] for row in token_lists(rows, end_token)]
    if not any(lists):
        raise InputError("there are no tokens to measure")
    if not all(isinstance(token, int | np.integer) and 0 <= token < vocab_size for row in lists for token in row):
        raise InputError(f"the reverse score needs token ids from 0 to {vocab_size - 1}")
    windows = np.lib.stride_tricks.sliding_window_view(np.concatenate([start + row for row in lists]), _ORDER)
    return windows[windows[:, -1] < vocab_size] @ (vocab_size + 1) ** np.arange(_ORDER)[::-1]
