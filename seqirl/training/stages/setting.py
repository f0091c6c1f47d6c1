"""What every stage is built from."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from seqirl.config import Config, Schedule
from seqirl.data import Sequences
from seqirl.run.dataset import Dataset
from seqirl.run.evaluation import subset
from seqirl.training.batches import Batches
from seqirl.training.distributed import world_size


@dataclass(frozen=True)
class Setting:
    dataset: Dataset
    config: Config
    device: torch.device

    @functools.cached_property
    def frequencies(self) -> Tensor:
        return self.dataset.corpus.smoothed_counts()

    @functools.cached_property
    def device_frequencies(self) -> Tensor:
        return self.frequencies.to(self.device)

    @functools.cached_property
    def validation(self) -> Sequences:
        return subset(self.dataset.corpus.validation, self.config.evaluation.samples // 2)

    @property
    def own_rows(self) -> int:
        """This process's share of a batch, rounded up."""
        return -(-self.config.batch_size // world_size())

    def batches(self, name: str, margin: int = 0, by_length: bool = False) -> Batches:
        corpus, key = self.dataset.corpus, (self.config.seed, name)
        return Batches(corpus.train, self.own_rows * world_size(), corpus.length, self.device, key, margin, by_length)

    def steps(self, schedule: Schedule) -> int:
        if schedule.steps is not None:
            return schedule.steps
        return max(1_500, 3 * len(self.dataset.corpus.train) // self.config.batch_size)
