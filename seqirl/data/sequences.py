"""Rows of token ids, stored end to end so that one long row costs only its own length."""

from collections.abc import Sequence

import numpy as np
import torch

from seqirl.errors import InputError

Indices = Sequence[int] | np.ndarray | torch.Tensor | slice


class Sequences:
    """Ragged rows. Each closes with the end token, unless there is none or the row was cut by length."""

    def __init__(self, tokens: np.ndarray, lengths: np.ndarray, vocab_size: int, end_token: int | None) -> None:
        self.vocab_size = vocab_size
        self.end_token = end_token
        self._tokens = tokens.astype(np.int32, copy=False)
        self._lengths = lengths.astype(np.int64, copy=False)
        self._starts = np.cumsum(self._lengths) - self._lengths

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def lengths(self) -> torch.Tensor:
        """int64 [rows]: the tokens in each row, its end token included."""
        return torch.from_numpy(self._lengths)

    def token_counts(self) -> torch.Tensor:
        """int64 [vocab_size]: how often each token occurs. End tokens count and padding does not."""
        return torch.from_numpy(np.bincount(self._tokens, minlength=self.vocab_size))

    def padded(self, indices: Indices | None = None, length: int | None = None) -> torch.Tensor:
        """int64 [rows, length], padded with the end token or cut. By default all rows, as long as the longest."""
        rows = _as_index(indices)
        starts, lengths = self._starts[rows], self._lengths[rows]
        steps = np.arange(lengths.max(initial=0) if length is None else length)
        inside = steps < lengths[:, None]
        if self.end_token is None and not inside.all():
            raise InputError(f"rows without an end token cannot be padded to length {len(steps)}")
        batch = np.full(inside.shape, self.end_token or 0, dtype=np.int64)
        batch[inside] = self._tokens[(starts[:, None] + steps)[inside]]
        return torch.from_numpy(batch)

    def select(self, indices: Indices) -> "Sequences":
        """The given rows, in the given order."""
        rows = _as_index(indices)
        lengths = self._lengths[rows]
        positions = np.repeat(self._starts[rows] - (np.cumsum(lengths) - lengths), lengths)
        positions += np.arange(len(positions))
        return Sequences(self._tokens[positions], lengths, self.vocab_size, self.end_token)

    def tolist(self) -> list[list[int]]:
        """Each row as a list, its end token included."""
        tokens = self._tokens.tolist()
        bounds = zip(self._starts.tolist(), self._lengths.tolist(), strict=True)
        return [tokens[start : start + length] for start, length in bounds]

    def row_keys(self) -> list[bytes]:
        """A hashable value for each row, equal exactly where the rows are."""
        data, size = self._tokens.tobytes(), self._tokens.itemsize
        bounds = zip((self._starts * size).tolist(), (self._lengths * size).tolist(), strict=True)
        return [data[start : start + length] for start, length in bounds]

    def __repr__(self) -> str:
        return f"Sequences(rows={len(self)}, tokens={len(self._tokens)})"


def _as_index(indices: Indices | None) -> np.ndarray | slice:
    if indices is None or isinstance(indices, slice):
        return indices or slice(None)
    return np.asarray(indices.cpu() if isinstance(indices, torch.Tensor) else indices, None if len(indices) else int)
