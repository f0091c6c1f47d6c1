"""Per-token figures under a generator, in nats. The end token counts and padding does not."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch

from seqirl.data.sequences import Sequences
from seqirl.errors import InputError

if TYPE_CHECKING:
    from seqirl.models import LanguageModel

Tokens = torch.Tensor | np.ndarray | Sequences

_BATCH_TOKENS = 4096


def nll(generator: "LanguageModel", tokens: Tokens, temperature: float = 1.0) -> float:
    """The negative log-likelihood per token. On held-out data, it rises as the generator loses coverage."""
    return -_mean(generator, tokens, temperature, "log_prob")


def oracle_nll(oracle: "LanguageModel", samples: Tokens) -> float:
    """The oracle's negative log-likelihood per token of another generator's samples."""
    return nll(oracle, samples)


def entropy(generator: "LanguageModel", samples: Tokens, temperature: float = 1.0) -> float:
    """The entropy of the next token, averaged over the states of samples drawn at the same temperature."""
    return _mean(generator, samples, temperature, "entropy")


@torch.no_grad()
def _mean(generator: "LanguageModel", tokens: Tokens, temperature: float, statistic: str) -> float:
    total = torch.zeros((), dtype=torch.float64)
    count = 0
    modes = {module: module.training for module in generator.modules()}
    generator.eval()
    try:
        for batch in _batches(tokens):
            batch = batch.to(generator.device)
            stats = generator.token_stats(batch, temperature=temperature, entropy=statistic == "entropy")
            total += getattr(stats, statistic).cpu().double().sum()
            count += int(generator.mask(batch).sum())
    finally:
        for module, training in modes.items():
            module.training = training
    if count == 0:
        raise InputError("there are no tokens to measure")
    return float(total) / count


def _batches(tokens: Tokens) -> Iterator[torch.Tensor]:
    if isinstance(tokens, Sequences):
        # Longest first, so that each batch is padded only to its own first row.
        lengths, order = tokens.lengths.sort(descending=True, stable=True)
        start = 0
        while start < len(order):
            stop = start + max(1, _BATCH_TOKENS // int(lengths[start]))
            yield tokens.padded(order[start:stop])
            start = stop
        return
    padded = torch.as_tensor(tokens)
    if padded.ndim != 2 or padded.is_floating_point():
        raise InputError(f"expected integer ids of shape [rows, length], not {padded.dtype} {list(padded.shape)}")
    if padded.numel():
        yield from padded.long().split(max(1, _BATCH_TOKENS // padded.shape[1]))
