"""The edit sampler, which makes fakes out of expert sequences."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from seqirl.ops import backend
from seqirl.ops.checks import as_tokens, can_read, check_count, check_ids, check_shape, check_token
from seqirl.ops.policy import sequence_mask


@torch.no_grad()
def edit_tokens(
    tokens: Any, vocab_size: int, rate: float, frequencies: Any = None, end_token: int | None = None
) -> Tensor:
    """Change each token, with probability `rate`, to another one: uniformly, or by `frequencies` [vocab_size].

    With `end_token` set, a copy is padded from its own first end token on. So an edit that writes that token ends
    the copy too early, and one that overwrites it ends the copy too late.
    """
    tokens = as_tokens(tokens, tokens.device if isinstance(tokens, Tensor) else torch.device("cpu"))
    check_count("vocab_size", vocab_size, 2)
    check_token("end_token", end_token, vocab_size)
    if not 0 <= rate <= 1:
        raise ValueError(f"rate must be from 0 to 1, got {rate}")
    cumulative = None
    if frequencies is not None:
        frequencies = torch.as_tensor(frequencies, dtype=torch.float64, device=tokens.device)
        check_shape("frequencies", frequencies, vocab_size)
        # In whole numbers, stepping over a token's own share is exact, and a parallel running sum never falls.
        shares = (frequencies * (2.0**52 / frequencies.sum())).long()
        cumulative = F.pad(shares.cumsum(0), (1, 0))
        if can_read(shares) and not (frequencies.min() >= 0 and 0 < shares.max() < cumulative[-1]):
            raise ValueError("frequencies must be finite and not negative, with at least two above 0")
    if backend.fused(tokens, cumulative):
        return _edit_tokens(tokens, vocab_size, rate, cumulative, end_token, backend.draw_seed(tokens.device))
    return edit_tokens_reference(tokens, vocab_size, rate, cumulative, end_token)


def edit_tokens_reference(
    tokens: Tensor, vocab_size: int, rate: float, cumulative: Tensor | None, end_token: int | None
) -> Tensor:
    check_ids(tokens, vocab_size)
    if cumulative is None:
        others = torch.randint_like(tokens, vocab_size - 1)
        others += others >= tokens
    else:
        below = cumulative[tokens]
        own = cumulative[tokens + 1] - below
        mass = (torch.rand(tokens.shape, dtype=torch.float64, device=tokens.device) * (cumulative[-1] - own)).long()
        others = torch.searchsorted(cumulative, (mass + own * (mass >= below)).contiguous(), right=True) - 1
    edited = torch.where(torch.rand(tokens.shape, device=tokens.device) < rate, others, tokens)
    return edited if end_token is None else edited.masked_fill(~sequence_mask(edited, end_token), end_token)


def _empty_copy(tokens: Tensor, *others: Any) -> Tensor:
    return tokens.new_empty(tokens.shape)


@backend.define(
    "_edit_tokens(Tensor tokens, SymInt vocab_size, float rate, Tensor? cumulative, int? end_token, Tensor seed)"
    " -> Tensor",
    _empty_copy,
)
def _edit_tokens(
    tokens: Tensor, vocab_size: int, rate: float, cumulative: Tensor | None, end_token: int | None, seed: Tensor
) -> Tensor:
    edited = _empty_copy(tokens)
    backend.launch(
        "edit",
        edited.device,
        tokens=tokens,
        batch=tokens.shape[0],
        length=tokens.shape[1],
        vocab=vocab_size,
        rate=rate,
        cumulative=cumulative,
        end_token=-1 if end_token is None else end_token,
        seed=seed,
        edited=edited,
    )
    return edited
