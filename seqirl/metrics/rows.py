"""The forms in which the metrics take sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from seqirl.data.sequences import Sequences
from seqirl.errors import InputError

Token = str | int
Rows = Sequence[Sequence[Token]] | np.ndarray | torch.Tensor | Sequences


def token_lists(rows: Rows, end_token: Token | None) -> list[Sequence[Token]]:
    """Each row as plain tokens, up to its end token. A split of a corpus knows its own."""
    if isinstance(rows, Sequences):
        end_token = rows.end_token
    lists: list[Any] = [_plain(row) for row in _plain(rows)]
    for row in lists:
        if not isinstance(row, list | tuple) or (row and not isinstance(row[0], str | int | np.integer)):
            raise InputError(f"expected a list of tokens (strings or integer ids) for each sequence, not {row!r:.40}")
    if end_token is None:
        return lists
    return [row[: row.index(end_token)] if end_token in row else row for row in lists]


def _plain(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values
