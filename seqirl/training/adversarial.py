"""Adversarial reward training: SeqGAN (section 2.2 of the paper), for any windows."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from seqirl.models import Generator, PartialReward
from seqirl.training.reward import Fakes, reward_step


def generated(generator: Generator) -> Fakes:
    """Fakes that are the generator's samples, anew on each call."""
    return lambda expert: generator.eval().sample(*expert.shape)


def mixed(usual: Fakes, other: Fakes, share: float) -> Fakes:
    """Fakes of which this share, rounded to whole rows, comes from `other`."""

    def fakes(expert: Tensor) -> Tensor:
        split = len(expert) - round(share * len(expert))
        return usual(expert) if split == len(expert) else torch.cat([usual(expert[:split]), other(expert[split:])])

    return fakes


def adversarial_step(
    rewards: Sequence[PartialReward],
    optimizer: Optimizer,
    expert: Tensor,
    generator: Generator,
    l2: float = 0.01,
    fakes: Fakes | None = None,
) -> None:
    """The rewards' turn: one update of each, to tell the experts from what the generator makes now, or from `fakes`."""
    samples = (fakes or generated(generator))(expert)
    for reward in rewards:
        reward_step(reward, optimizer, expert, lambda _: samples, 0.0, generator.end_token, l2)
