"""The output layer with its loss, in memory that does not grow as batch × length × vocabulary."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from seqirl.ops import backend
from seqirl.ops.checks import as_tokens, check_finite, check_ids, check_shape, check_temperature
from seqirl.ops.policy import head_bias

Layer = tuple[Tensor, Tensor, Tensor]  # hidden [rows, width], weight [vocabulary, width], bias [vocabulary]

# How many softmax terms the CPU keeps for the backward pass, which makes the rest again: 64 MiB.
_KEPT_BUDGET = 2**24


class TokenStats(NamedTuple):
    """Figures of softmax(logits / temperature) at each position: differentiable, and 0 where masked."""

    log_prob: Tensor  # of the given token; its logit over the temperature is log_prob + logsumexp
    logsumexp: Tensor
    entropy: Tensor | None  # None unless asked for
    kl: Tensor | None  # KL(this model || the frozen one), if one was given


def token_stats(
    hidden: Tensor,
    head: nn.Linear,
    tokens: Any,
    temperature: float = 1.0,
    *,
    mask: Tensor | None = None,
    entropy: bool = False,
    frozen: tuple[Tensor, nn.Linear] | None = None,
    excluded_token: int | None = None,
) -> TokenStats:
    """Apply `head` to `hidden` [..., width] and score `tokens` [...].

    Masked positions cost nothing, and may hold any id. `frozen` is another model's (hidden, head), which gets no
    gradient. `excluded_token` is left out of both softmaxes.
    """
    tokens = as_tokens(tokens, hidden.device, dims=None)
    check_temperature(temperature)
    check_shape("mask", mask, *tokens.shape)
    vocab = len(head.weight)
    layer = _layer(hidden, head, tokens, vocab, excluded_token)
    other: tuple[Any, Any, Any] = (None, None, None)
    if frozen is not None:
        other = tuple(part.detach() for part in _layer(*frozen, tokens, vocab, excluded_token))  # type: ignore[assignment]
    targets, keep = tokens.flatten(), None if mask is None else mask.flatten().bool()
    if backend.fused(*layer, *other, targets, keep):
        plain = not entropy and frozen is None and hidden.device.type == "cpu"
        needed = plain and torch.is_grad_enabled() and any(part.requires_grad for part in layer)
        room = _room(len(targets), vocab) if needed else (0, 0)
        stats = _TokenStats.apply(*layer, *other, targets, keep, temperature, entropy, room).unbind()
    else:
        stats = token_stats_reference(layer, None if frozen is None else other, targets, keep, temperature, entropy)
    log_prob, logsumexp, spread, kl = (figure.view(tokens.shape) for figure in stats)
    return TokenStats(log_prob, logsumexp, spread if entropy else None, None if frozen is None else kl)


def _layer(hidden: Tensor, head: nn.Linear, tokens: Tensor, vocab: int, excluded_token: int | None) -> Layer:
    width = head.weight.shape[1]
    check_shape("hidden", hidden, *tokens.shape, width)
    check_shape("head.weight", head.weight, vocab, width)
    check_shape("head.bias", head.bias, vocab)
    return hidden.reshape(tokens.numel(), width), head.weight, head_bias(head, excluded_token)


def _room(rows: int, vocab: int) -> tuple[int, int]:
    """The shape of what the kernel keeps: tiles of 64 rows, with a line of peaks for each 48 tokens."""
    tile = 64 * 49 * max(1, (vocab + 47) // 48)
    return min(_KEPT_BUDGET // tile, (rows + 63) // 64), tile


def token_stats_reference(
    layer: Layer, frozen: Layer | None, tokens: Tensor, mask: Tensor | None, temperature: float, entropy: bool
) -> list[Tensor]:
    def scaled_logits(layer: Layer) -> Tensor:
        logits = F.linear(*layer)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return logits if temperature == 1.0 else logits / temperature

    tokens = tokens if mask is None else tokens * mask
    check_ids(tokens, len(layer[1]))
    logits = scaled_logits(layer)
    log_p = logits.log_softmax(1)
    log_prob = -F.nll_loss(log_p, tokens, reduction="none")
    logsumexp = _Logsumexp.apply(logits, log_p.detach(), layer[2].argmax())
    check_finite("the hidden states or the output layer's weights", logsumexp)
    spread = kl = torch.zeros_like(log_prob)
    if entropy or frozen is not None:
        p, impossible = log_p.exp(), log_p.isneginf()
        if entropy:
            spread = -(p * log_p.masked_fill(impossible, 0)).sum(1)
        if frozen is not None:
            log_q = scaled_logits(frozen).log_softmax(1)
            check_finite("the frozen model's hidden states or weights", log_q.amax(1))
            kl = (p * (log_p - log_q).masked_fill(impossible, 0)).sum(1)
    stats = [log_prob, logsumexp, spread, kl]
    return stats if mask is None else [figure.masked_fill(~mask, 0) for figure in stats]


class _Logsumexp(torch.autograd.Function):
    """The logsumexp read off one possible token's logit and log-probability, so that it is free where unused."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, log_p: Tensor, token: Tensor) -> Tensor:
        ctx.save_for_backward(log_p)
        return (logits.index_select(1, token.view(1)) - log_p.index_select(1, token.view(1)))[:, 0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0].exp() * grad[:, None], None, None


class _TokenStats(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        kept = arguments[0].new_empty(arguments[10])
        stats, softmax = _forward(*arguments[:10], kept)
        ctx.save_for_backward(*arguments[:8], kept, stats, softmax)
        ctx.options = arguments[8:10]
        return stats

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, kept, stats, softmax = ctx.saved_tensors
        return *_backward(*inputs, *ctx.options, kept, stats, softmax, grad), *[None] * 8


_ARGUMENTS = (
    "Tensor hidden, Tensor weight, Tensor bias, Tensor? frozen_hidden, Tensor? frozen_weight, Tensor? frozen_bias,"
    " Tensor tokens, Tensor? mask, float temperature, bool entropy"
)


def _fields(arguments: tuple[Any, ...]) -> dict[str, Any]:
    hidden, weight, bias, frozen_hidden, frozen_weight, frozen_bias, tokens, mask = arguments[:8]
    temperature, entropy, kept = arguments[8:]
    return {
        "model": (hidden, weight, bias, weight.shape[1]),
        "frozen": (frozen_hidden, frozen_weight, frozen_bias, 0 if frozen_weight is None else frozen_weight.shape[1]),
        "tokens": tokens,
        "mask": mask,
        "rows": len(hidden),
        "vocab": len(weight),
        "temperature": temperature,
        "entropy": entropy,
        "kept": kept,
        "kept_tiles": len(kept),
    }


def _empty_stats(hidden: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return hidden.new_empty(4, hidden.shape[0]), hidden.new_empty(4, hidden.shape[0])


@backend.define(f"_token_stats({_ARGUMENTS}, Tensor(a!) kept) -> (Tensor, Tensor)", _empty_stats)
def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    stats, softmax = _empty_stats(*arguments)
    backend.launch("head_forward", stats.device, **_fields(arguments), stats=stats, softmax=softmax)
    return stats, softmax


def _empty_gradients(hidden: Tensor, weight: Tensor, bias: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    return hidden.new_empty(hidden.shape), weight.new_empty(weight.shape), bias.new_empty(bias.shape)


@backend.define(
    f"_token_stats_backward({_ARGUMENTS}, Tensor kept, Tensor stats, Tensor softmax, Tensor grad)"
    " -> (Tensor, Tensor, Tensor)",
    _empty_gradients,
)
def _backward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    stats, softmax, grad = arguments[11:]
    grad_hidden, grad_weight, grad_bias = _empty_gradients(*arguments)
    backend.launch(
        "head_backward",
        grad.device,
        **_fields(arguments[:11]),
        stats=stats,
        softmax=softmax,
        grad_stats=grad,
        grad_hidden=grad_hidden,
        grad_weight=grad_weight,
        grad_bias=grad_bias,
    )
    return grad_hidden, grad_weight, grad_bias
