"""How often samples repeat each other or the training data."""

from seqirl.errors import InputError
from seqirl.metrics.rows import Rows, Token, token_lists


def distinct_share(samples: Rows, *, end_token: Token | None = None) -> float:
    """The number of different samples over the number of samples."""
    rows = _samples(samples, end_token)
    return len(set(rows)) / len(rows)


def copied_share(samples: Rows, training: Rows, *, end_token: Token | None = None) -> float:
    """The share of samples that equal a whole training sequence."""
    rows = _samples(samples, end_token)
    copied = set(rows).intersection(map(tuple, token_lists(training, end_token)))
    return sum(row in copied for row in rows) / len(rows)


def _samples(samples: Rows, end_token: Token | None) -> list[tuple[Token, ...]]:
    if len(samples) == 0:
        raise InputError("there are no samples to measure")
    return [tuple(row) for row in token_lists(samples, end_token)]
