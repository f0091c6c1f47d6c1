"""The reward's logits, differentiable: what reward training calls."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqirl.ops import backend, precision
from seqirl.ops.checks import as_tokens, check_finite, check_ids, check_shape
from seqirl.ops.cnn import CNN_SCHEMA, Cnn


def window_logits(cnn: Cnn, tokens: Any, dropout: float = 0.0, mask: Tensor | None = None) -> Tensor:
    """The logit of every window, [batch, length - window + 1], with dropout before the output layer.

    Where `mask`, of that shape, is false, the logit is 0 and on the CPU costs nothing.
    """
    tokens = as_tokens(tokens, cnn.embedding.device)
    cnn.check(tokens.shape[1])
    check_shape("mask", mask, len(tokens), tokens.shape[1] - cnn.window + 1)
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must be from 0 to 1, got {dropout}")
    mask = None if mask is None else mask.bool()
    if backend.fused_on_cpu(tokens, mask, *cnn.tensors()):
        seed = backend.draw_seed(tokens.device) if dropout else None
        return _Logits.apply(tokens, mask, seed, dropout, cnn.window, *cnn.tensors())
    logits = window_logits_reference(cnn, tokens, dropout)
    return logits if mask is None else logits.masked_fill(~mask, 0)


def window_logits_reference(cnn: Cnn, tokens: Tensor, dropout: float = 0.0) -> Tensor:
    check_ids(tokens, len(cnn.embedding))
    embedded = F.embedding(tokens, cnn.embedding).transpose(1, 2)
    pooled = [
        F.max_pool1d(precision.conv1d(embedded, bank, bias), cnn.window - bank.shape[2] + 1, 1)
        for bank, bias in zip(cnn.filters, cnn.biases, strict=True)
    ]
    features = torch.cat(pooled, 1).transpose(1, 2).relu()
    gate, transform = F.linear(features, cnn.highway_weight, cnn.highway_bias).chunk(2, -1)
    mixed = torch.lerp(features, transform.relu(), gate.sigmoid())
    logits = F.linear(F.dropout(mixed, dropout, dropout > 0), cnn.out_weight, cnn.out_bias)[..., 0]
    check_finite("the reward's weights", logits)
    return logits


class _Logits(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        tokens: Tensor,
        mask: Tensor | None,
        seed: Tensor | None,
        dropout: float,
        window: int,
        *weights: Tensor,
    ) -> Tensor:
        logits, *saved = _forward(tokens, mask, seed, dropout, *Cnn.of(window, weights))
        ctx.save_for_backward(*saved, tokens, mask, seed, *weights)
        ctx.dropout, ctx.window = dropout, window
        return logits

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        return *[None] * 5, *_backward(grad, *saved[:6], ctx.dropout, *Cnn.of(ctx.window, saved[6:]))


_ARGUMENTS = f"Tensor tokens, Tensor? mask, Tensor? seed, float dropout, {CNN_SCHEMA}"


def _fields(saved: tuple[Tensor, ...], arguments: tuple[Any, ...]) -> dict[str, Any]:
    tokens, mask, seed, dropout, *weights = arguments
    fields = dict(zip(("features", "winners", "highway"), saved, strict=True))
    return fields | Cnn(*weights).fields(tokens, mask) | {"seed": seed, "dropout": dropout}


def _empty_results(tokens: Tensor, mask: Any, seed: Any, dropout: float, *weights: Any) -> tuple[Tensor, ...]:
    cnn = Cnn(*weights)
    batch, windows, features = tokens.shape[0], tokens.shape[1] - cnn.window + 1, cnn.out_weight.shape[1]
    rows, padded = (batch * windows + 63) // 64 * 64, (features + 15) // 16 * 16
    zeros = cnn.embedding.new_zeros  # The kernel writes no padding, and an op's results must be defined throughout.
    return zeros(batch, windows), zeros(rows, padded), zeros(rows, padded, dtype=torch.int32), zeros(rows, 2 * features)


@backend.define(f"_logits({_ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor)", _empty_results)
def _forward(*arguments: Any) -> tuple[Tensor, ...]:
    results = _empty_results(*arguments)
    backend.launch("logits_forward", results[0].device, **_fields(results[1:], arguments), scores=results[0])
    return results


def _empty_gradients(*arguments: Any) -> list[Tensor]:
    return [weight.new_empty(weight.shape) for weight in Cnn(*arguments[8:]).tensors()]


@backend.define(
    f"_logits_backward(Tensor grad, Tensor features, Tensor winners, Tensor highway, {_ARGUMENTS}) -> Tensor[]",
    _empty_gradients,
)
def _backward(*arguments: Any) -> list[Tensor]:
    grad, gradients = arguments[0], _empty_gradients(*arguments)
    fields = _fields(arguments[1:4], arguments[4:])
    backend.launch(
        "logits_backward", grad.device, **fields, scores=None, grad_logits=grad, grads=Cnn.of(0, gradients)._asdict()
    )
    return gradients
