"""Training batches as a function of the step, so that a resumed run sees the same ones."""

import functools

import torch
from torch import Tensor

from seqirl.data import Sequences
from seqirl.run.seeding import permutation
from seqirl.training.distributed import shard

_POOL = 16  # Batches that are sorted by length together.


class Batches:
    """Shuffled passes over a split. The last batch of a pass is filled from its first rows.

    Rows are padded `margin` past the batch's longest, but not past `length`. With `by_length`, a batch holds rows of
    like length, for models that pay for padding.
    """

    def __init__(
        self,
        split: Sequences,
        size: int,
        length: int,
        device: torch.device,
        key: object,
        margin: int = 0,
        by_length: bool = False,
    ) -> None:
        self.split, self.size, self.length, self.device = split, size, length, device
        self.key, self.margin, self.by_length = key, margin, by_length
        self.per_epoch = -(-len(split) // size)
        self._epoch = functools.lru_cache(maxsize=1)(self._order)

    def __getitem__(self, step: int) -> Tensor:
        """This process's share of the step's batch."""
        epoch, index = divmod(step, self.per_epoch)
        rows = self._epoch(epoch)[index]
        width = min(self.length, int(self.split.lengths[rows].max()) + self.margin)
        batch = self.split.padded(shard(rows), width)
        # From pinned memory, the copy does not wait for the device.
        return (batch.pin_memory() if self.device.type == "cuda" else batch).to(self.device, non_blocking=True)

    def _order(self, epoch: int) -> Tensor:
        order = permutation(len(self.split), self.key, epoch)[
            torch.arange(self.per_epoch * self.size) % len(self.split)
        ]
        if self.by_length:
            order = torch.cat(
                [pool[self.split.lengths[pool].argsort(stable=True)] for pool in order.split(_POOL * self.size)]
            )
        return order.view(-1, self.size)[permutation(self.per_epoch, self.key, epoch, "batches")]
