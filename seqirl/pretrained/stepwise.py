"""Sampling for models that the fused sampler does not know."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqirl.ops.checks import as_tokens, check_count, check_finite, check_temperature
from seqirl.ops.policy import sequence_mask

_ROWS_AT_ONCE = 128

Stepper = Callable[[Tensor, Tensor | None], Tensor]
"""Gives the next logits for the rows still going. It is also told which of its last call's rows those are."""


@torch.no_grad()
def sample_stepwise(
    new_stepper: Callable[[], Stepper], rows: Tensor, temperature: float, prefix: Any, end_token: int, ends: bool
) -> Tensor:
    """Fill `rows`, which hold end tokens, with the prefix and then with samples. Without `ends`, no row ends."""
    check_temperature(temperature)
    prefix = as_tokens([] if prefix is None else prefix, rows.device, "prefix", (1, 2))
    check_count("length", rows.shape[1], first := prefix.shape[-1])
    rows[:, :first] = prefix.masked_fill(~sequence_mask(prefix, end_token), end_token)
    for chunk in rows.split(_ROWS_AT_ONCE):
        step, kept = new_stepper(), None
        going = (chunk[:, :first] != end_token).all(1).nonzero()[:, 0]
        for t in range(first, rows.shape[1]):
            if not len(going):
                break
            logits = step(chunk[going, :t], kept)
            if not ends:
                logits[:, end_token] = -torch.inf
            mass = (logits / temperature).softmax(1).cumsum(1, dtype=torch.float64)
            check_finite("the model's weights", mass[:, -1])
            # From (0, 1], so that a token without mass is never drawn.
            drawn = torch.searchsorted(mass, (1 - torch.rand_like(mass[:, :1])) * mass[:, -1:])[:, 0]
            chunk[going, t] = drawn
            kept = (drawn != end_token).nonzero()[:, 0]
            going = going[kept]
    return rows
