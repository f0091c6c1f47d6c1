"""A fading memory of the generator's own samples, which tells what it overuses."""

import torch
from torch import Tensor, nn

from seqirl.counts import SHAPES, WindowCounts, row_keys, shape_counts, shapes, window_keys
from seqirl.models import Generator

_TOKENS, _ROWS = 50_000, 3_000  # How far back it reaches, for windows and for whole rows.
_SLOTS = 2**21
_HALF = 2.0  # Occurrences, in as many tokens as the data has, that make a window half crowded.
_RECENT = 0.1  # The weight of one batch in the shares of shapes and of copies.


class Crowd(nn.Module):
    """It starts from samples of `generator`. All that changes is in buffers, so that a run can resume."""

    windows: Tensor  # hashed counts
    tokens: Tensor  # how many those counts are of
    rows: Tensor
    shape_shares: Tensor
    copy_share: Tensor
    first_copy_share: Tensor

    def __init__(self, data: WindowCounts, generator: Generator, length: int) -> None:
        super().__init__()
        self.data, self.length = data, length
        sizes = {"windows": [_SLOTS], "tokens": [], "shape_shares": [SHAPES], "copy_share": [], "first_copy_share": []}
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(size, device=generator.device))
        self.register_buffer("rows", torch.zeros(_ROWS, dtype=torch.long, device=generator.device))
        for _ in range(4):  # Three batches fill the rows, and the fourth shows how often they come again.
            tokens = generator.sample(_ROWS // 3, length)
            self.add(tokens, generator.mask(tokens), weight=1.0)
        self.first_copy_share.copy_(self.copy_share)

    def add(self, tokens: Tensor, mask: Tensor, weight: float = _RECENT) -> None:
        keys, count = row_keys(tokens, mask), mask.sum()
        self.copy_share.lerp_(self._is_copy(keys).float().mean(), weight)
        self.shape_shares.lerp_(shape_counts(tokens, mask) / count, weight)
        self.rows.copy_(torch.cat([self.rows, keys])[-_ROWS:])
        slots, fading = _slots(window_keys(tokens)), _TOKENS / (_TOKENS + count)
        self.windows.mul_(fading).index_add_(0, slots.flatten(), mask[..., None].expand_as(slots).flatten().float())
        self.tokens.mul_(fading).add_(count)

    def support_and_crowding(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """How common the windows that end at each token are, in the data and in the samples: each from 0 to 3."""
        keys = window_keys(tokens)
        count = self.windows[_slots(keys)] * (self.data.tokens / self.tokens)
        return self.data.support(keys).sum(2), (count / (count + _HALF)).sum(2)

    def stutter(self, tokens: Tensor) -> Tensor:
        """For each token, the log of how much more the samples repeat tokens in that way than the data does."""
        return ((self.shape_shares + 1e-4) / (self.data.shape_shares + 1e-4)).log()[shapes(tokens)]

    def copying(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """For a row that the data or a recent sample has, the log of how much more common that has become; else 0."""
        growth = ((self.copy_share + 0.005) / (self.first_copy_share + 0.005)).log().clamp(min=0)
        return growth * self._is_copy(row_keys(tokens, mask))

    def _is_copy(self, keys: Tensor) -> Tensor:
        return self.data.holds(keys) | (keys[:, None] == self.rows).any(1)


def _slots(keys: Tensor) -> Tensor:
    return keys >> 40 & _SLOTS - 1  # A product's high bits are the well-mixed ones.
