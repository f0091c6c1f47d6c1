"""The training algorithms, one short function each, and `train`, which runs them in turn."""

from seqirl.training.adversarial import adversarial_step, generated, mixed
from seqirl.training.anchored import anchored_step
from seqirl.training.crowd import Crowd
from seqirl.training.custom import UserReward
from seqirl.training.iq import iq_step, trainer_loss
from seqirl.training.mle import mle_step
from seqirl.training.pipeline import train
from seqirl.training.policy_gradient import advantages, length_penalty, policy_gradient_step, policy_loss
from seqirl.training.reward import edited_experts, reward_loss, reward_step

__all__ = [
    "Crowd",
    "UserReward",
    "advantages",
    "adversarial_step",
    "anchored_step",
    "edited_experts",
    "generated",
    "iq_step",
    "length_penalty",
    "mixed",
    "mle_step",
    "policy_gradient_step",
    "policy_loss",
    "reward_loss",
    "reward_step",
    "train",
    "trainer_loss",
]
