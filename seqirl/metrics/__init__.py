"""Quality and diversity of samples, and likelihoods under a generator."""

from seqirl.metrics.diversity import copied_share, distinct_share
from seqirl.metrics.likelihood import entropy, nll, oracle_nll
from seqirl.metrics.ngrams import bleu, cumulative_weights, self_bleu
from seqirl.metrics.reverse import reverse_nll

__all__ = [
    "bleu",
    "copied_share",
    "cumulative_weights",
    "distinct_share",
    "entropy",
    "nll",
    "oracle_nll",
    "reverse_nll",
    "self_bleu",
]
