"""A small LSTM over given inputs, differentiable. Up to a point, most of torch's own time here is overhead."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqirl.ops import backend

# Past this width the recurrent weights leave the L2 cache, and torch's LSTM is as fast.
_WIDEST = 128


def lstm_outputs(inputs: Tensor, weights: list[Tensor], dropout: float, training: bool) -> Tensor:
    """The top layer's h [batch, length, hidden] from a zero state. `weights` holds four tensors for each layer."""
    hidden = weights[1].shape[1]
    if inputs.numel() == 0:
        return inputs @ weights[0][:hidden].T
    small = hidden <= _WIDEST and not torch.is_autocast_enabled("cpu")
    if not (backend.fused_on_cpu(inputs, *weights) and small):
        return lstm_outputs_reference(inputs, weights, dropout, training)
    for first in range(0, len(weights), 4):
        weight_ih, weight_hh, bias_ih, bias_hh = weights[first : first + 4]
        inputs = F.dropout(inputs, dropout, training and first > 0)
        inputs = _Recurrence.apply(F.linear(inputs, weight_ih, bias_ih + bias_hh), weight_hh)
    return inputs


def lstm_outputs_reference(inputs: Tensor, weights: list[Tensor], dropout: float, training: bool) -> Tensor:
    layers = len(weights) // 4
    zeros = inputs.new_zeros(layers, len(inputs), weights[1].shape[1])
    # cuDNN keeps what a backward pass needs only in training mode.
    train = training or torch.is_grad_enabled()
    return torch.lstm(inputs, (zeros, zeros), weights, True, layers, dropout * training, train, False, True)[0]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        outputs, saved = _forward(inputs, weight)
        ctx.save_for_backward(weight, saved, F.pad(outputs[:, :-1], (0, 0, 1, 0)))
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        weight, saved, previous = ctx.saved_tensors
        grad_inputs = _backward(grad, weight, saved)
        return grad_inputs, grad_inputs.flatten(0, 1).T @ previous.flatten(0, 1)


def _fields(weight: Tensor, saved: Tensor) -> dict[str, Any]:
    batch, length, _, hidden = saved.shape
    return {"weight": weight, "saved": saved, "batch": batch, "length": length, "hidden": hidden}


def _empty_outputs(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    (batch, length, _), hidden = inputs.shape, weight.shape[1]
    return inputs.new_empty(batch, length, hidden), inputs.new_empty(batch, length, 5, hidden)


@backend.define("_recurrence(Tensor inputs, Tensor weight) -> (Tensor, Tensor)", _empty_outputs)
def _forward(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    outputs, saved = _empty_outputs(inputs, weight)
    backend.launch("recurrence_forward", inputs.device, **_fields(weight, saved), inputs=inputs, outputs=outputs)
    return outputs, saved


def _empty_gradient(grad: Tensor, weight: Tensor, saved: Tensor) -> Tensor:
    return grad.new_empty(*grad.shape[:2], weight.shape[0])


@backend.define("_recurrence_backward(Tensor grad, Tensor weight, Tensor saved) -> Tensor", _empty_gradient)
def _backward(grad: Tensor, weight: Tensor, saved: Tensor) -> Tensor:
    grad_inputs = _empty_gradient(grad, weight, saved)
    fields = _fields(weight, saved) | {"inputs": None, "outputs": None}
    backend.launch("recurrence_backward", grad.device, **fields, grad_outputs=grad, grad_inputs=grad_inputs)
    return grad_inputs
