"""Adversarial reward training: SeqGAN (section 2.2 of the paper), for any windows."""

from collections.abc import Sequence

from torch import Tensor
from torch.optim import Optimizer

from seqirl.models import Generator, PartialReward
from seqirl.training.reward import Fakes, reward_step


def generated(generator: Generator) -> Fakes:
    """Fakes that are the generator's samples, anew on each call."""
    return lambda expert: generator.eval().sample(*expert.shape)


def adversarial_step(
    rewards: Sequence[PartialReward], optimizer: Optimizer, expert: Tensor, generator: Generator, l2: float = 0.01
) -> None:
    """The rewards' turn: one update of each, on telling the experts from what the generator makes now."""
    samples = generated(generator)(expert)
    for reward in rewards:
        reward_step(reward, optimizer, expert, lambda _: samples, 0.0, generator.end_token, l2)
