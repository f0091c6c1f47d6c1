"""The fused ops. Each file holds one op: its checks, dispatch, autograd and plain-PyTorch reference."""

from seqirl.ops.backend import info, reference
from seqirl.ops.bce import hamming_bce, window_edits
from seqirl.ops.cnn import Cnn
from seqirl.ops.edit import edit_tokens
from seqirl.ops.head import TokenStats, token_stats
from seqirl.ops.iq import iq_loss
from seqirl.ops.logits import window_logits
from seqirl.ops.policy import Policy, sequence_mask
from seqirl.ops.sample import rollouts, sample
from seqirl.ops.score import window_scores
from seqirl.ops.values import CustomReward, action_values

__all__ = [
    "Cnn",
    "CustomReward",
    "Policy",
    "TokenStats",
    "action_values",
    "edit_tokens",
    "hamming_bce",
    "info",
    "iq_loss",
    "reference",
    "rollouts",
    "sample",
    "sequence_mask",
    "token_stats",
    "window_edits",
    "window_logits",
    "window_scores",
]
