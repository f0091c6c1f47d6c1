"""Sliding-window reward scoring, of sequences and of their rollouts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqirl.ops import backend
from seqirl.ops.checks import as_tokens
from seqirl.ops.cnn import CNN_SCHEMA, Cnn
from seqirl.ops.logits import window_logits_reference


@torch.no_grad()
def window_scores(cnn: Cnn, tokens: Any) -> Tensor:
    """The sigmoid of every window's logit, [batch, length - window + 1]; no gradient, no dropout."""
    tokens = as_tokens(tokens, cnn.embedding.device)
    cnn.check(tokens.shape[1])
    if backend.fused(tokens, *cnn.tensors()):
        return _scores(tokens, None, None, *cnn)
    return window_scores_reference(cnn, tokens)


def rollout_scores(cnn: Cnn, tokens: Tensor, tails: Tensor, mask: Tensor) -> Tensor:
    """The mean score of the windows that hold token t, when tails[b, t, i] follows it: [batch, length, rollouts].

    It is 0 where `mask` is false. The tails must reach as far as those windows do.
    """
    cnn.check(tokens.shape[1])
    if backend.fused(tokens, *cnn.tensors()):
        return _scores(tokens, tails, mask, *cnn)
    return rollout_scores_reference(lambda rows: window_scores_reference(cnn, rows), cnn.window, tokens, tails, mask)


def window_scores_reference(cnn: Cnn, tokens: Tensor) -> Tensor:
    blocks = tokens.split(512 if tokens.device.type == "cpu" else 16384)
    return torch.cat([window_logits_reference(cnn, block).sigmoid() for block in blocks])


def rollout_scores_reference(
    score: Callable[[Tensor], Tensor], window: int, tokens: Tensor, tails: Tensor, mask: Tensor
) -> Tensor:
    """`rollout_scores` for any function from tokens [rows, span] to scores [rows, span - window + 1]."""
    batch, length, n, _ = tails.shape
    # Elsewhere, leaving rows out would wait for the device.
    skip_ended = tokens.device.type == "cpu" and not torch.compiler.is_compiling()
    columns: list[Tensor] = []
    for t in range(length):
        steps = min(window - 1, length - 1 - t)
        copies = n if steps else 1
        head = tokens[:, None, max(0, t + 1 - window) : t + 1].expand(-1, copies, -1)
        spans = torch.cat([head, tails[:, t, :copies, :steps]], 2)
        if skip_ended:
            spans = spans[mask[:, t]]
        if columns and not len(spans):
            columns.append(torch.zeros_like(columns[0]))
            continue
        means = score(spans.flatten(0, 1)).mean(1).view(-1, copies).expand(-1, n)
        if skip_ended:
            means = means.new_zeros(batch, n).index_put_((mask[:, t],), means)
        columns.append(means * mask[:, t, None])
    return torch.stack(columns, 1)


def _empty_scores(
    tokens: Tensor, tails: Tensor | None, mask: Tensor | None, window: int, embedding: Tensor, *others: Any
) -> Tensor:
    batch, length = tokens.shape
    return embedding.new_empty((batch, length - window + 1) if tails is None else tails.shape[:3])


@backend.define(f"_scores(Tensor tokens, Tensor? tails, Tensor? mask, {CNN_SCHEMA}) -> Tensor", _empty_scores)
def _scores(tokens: Tensor, tails: Tensor | None, mask: Tensor | None, *weights: Any) -> Tensor:
    scores = _empty_scores(tokens, tails, mask, *weights)
    backend.launch("score", scores.device, **Cnn(*weights).fields(tokens, mask, tails), scores=scores)
    return scores
