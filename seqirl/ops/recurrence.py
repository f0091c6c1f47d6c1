"""A small LSTM over given inputs, differentiable. Up to a point, most of torch's own time here is overhead."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqirl.ops import backend, precision

# Past this width the weights leave the cache between steps, and torch's LSTM is as fast.
_WIDEST = 224


def lstm_outputs(inputs: Tensor, weights: list[Tensor], dropout: float, training: bool) -> Tensor:
    """The top layer's h [batch, length, hidden] from a zero state. `weights` holds four tensors for each layer."""
    hidden = weights[1].shape[1]
    if inputs.numel() == 0:
        return inputs @ weights[0][:hidden].T
    small = max(inputs.shape[2], hidden) <= _WIDEST
    if backend.avoids_cudnn(inputs):
        layer = precision.lstm_layer
    elif backend.fused_on_cpu(inputs, *weights) and small:
        layer = _Recurrence.apply
    else:
        return lstm_outputs_reference(inputs, weights, dropout, training)
    for first in range(0, len(weights), 4):
        weight_ih, weight_hh, bias_ih, bias_hh = weights[first : first + 4]
        inputs = F.dropout(inputs, dropout, training and first > 0)
        inputs = layer(inputs, weight_ih, weight_hh, bias_ih + bias_hh)
    return inputs


def lstm_outputs_reference(inputs: Tensor, weights: list[Tensor], dropout: float, training: bool) -> Tensor:
    layers = len(weights) // 4
    zeros = inputs.new_zeros(layers, len(inputs), weights[1].shape[1])
    # cuDNN keeps what a backward pass needs only in training mode.
    train = training or torch.is_grad_enabled()
    return torch.lstm(inputs, (zeros, zeros), weights, True, layers, dropout * training, train, False, True)[0]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *layer: Tensor) -> Tensor:
        outputs, saved = _forward(*layer)
        ctx.save_for_backward(*layer, outputs, saved)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return tuple(_backward(*ctx.saved_tensors, grad))


_LAYER = "Tensor inputs, Tensor weight_ih, Tensor weight_hh, Tensor bias"


def _fields(*tensors: Tensor) -> dict[str, Any]:
    (batch, length, width), hidden = tensors[0].shape, tensors[2].shape[1]
    fields = dict(zip(("inputs", "weight_ih", "weight_hh", "bias", "outputs", "saved"), tensors, strict=True))
    return fields | {"batch": batch, "length": length, "width": width, "hidden": hidden}


def _empty_outputs(inputs: Tensor, weight_ih: Tensor, weight_hh: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    (batch, length, _), hidden = inputs.shape, weight_hh.shape[1]
    return inputs.new_empty(batch, length, hidden), inputs.new_empty(batch, length, 5, hidden)


@backend.define(f"_recurrence({_LAYER}) -> (Tensor, Tensor)", _empty_outputs)
def _forward(*layer: Tensor) -> tuple[Tensor, Tensor]:
    results = _empty_outputs(*layer)
    backend.launch("recurrence_forward", layer[0].device, **_fields(*layer, *results))
    return results


def _empty_gradients(*tensors: Tensor) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in tensors[:4]]


@backend.define(
    f"_recurrence_backward({_LAYER}, Tensor outputs, Tensor saved, Tensor grad) -> Tensor[]", _empty_gradients
)
def _backward(*tensors: Tensor) -> list[Tensor]:
    grad, gradients = tensors[6], _empty_gradients(*tensors)
    backend.launch("recurrence_backward", grad.device, **_fields(*tensors[:6]), grad_outputs=grad, grads=gradients)
    return gradients
