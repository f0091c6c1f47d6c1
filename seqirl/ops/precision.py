"""The LSTM layer and the convolution in full float32 on CUDA.

By default cuDNN rounds float32 to TF32, which is good to about 1e-3, and only a global setting stops it. So these
avoid cuDNN. Their matrix products are torch's, which round only if the user asks.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqirl.ops import backend


def conv1d(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """F.conv1d, as one matrix product where cuDNN would round."""
    if not backend.avoids_cudnn(inputs):
        return F.conv1d(inputs, weight, bias)
    spans = inputs.unfold(2, weight.shape[2], 1).transpose(1, 2).flatten(2)
    return F.linear(spans, weight.flatten(1), bias).transpose(1, 2)


def lstm_layer(inputs: Tensor, weight_ih: Tensor, weight_hh: Tensor, bias: Tensor) -> Tensor:
    """One layer's h [batch, length, hidden] from a zero state."""
    if not backend.fused(inputs, weight_ih, weight_hh, bias):
        return lstm_layer_reference(inputs, weight_ih, weight_hh, bias)
    return _Cells.apply(F.linear(inputs, weight_ih, bias).float(), weight_hh)  # Autocast narrows the product.


def lstm_layer_reference(inputs: Tensor, weight_ih: Tensor, weight_hh: Tensor, bias: Tensor) -> Tensor:
    h = c = inputs.new_zeros(len(inputs), weight_hh.shape[1])
    outputs, no_bias = [], torch.zeros_like(bias)  # CUDA's cell takes two biases or none.
    for step in inputs.unbind(1):
        h, c = torch.lstm_cell(step, (h, c), weight_ih, weight_hh, bias, no_bias)
        outputs.append(h)
    return torch.stack(outputs, 1)


class _Cells(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sums: Tensor, weight_hh: Tensor) -> Tensor:
        outputs, saved = _forward(sums, weight_hh)
        ctx.save_for_backward(weight_hh, saved, outputs)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        weight_hh, saved, outputs = ctx.saved_tensors
        grad_sums = _backward(weight_hh, saved, grad)
        before = F.pad(outputs, (0, 0, 1, -1))
        return grad_sums, grad_sums.flatten(0, 1).T @ before.flatten(0, 1)


def _sizes(outputs: Tensor) -> dict[str, int]:
    return dict(zip(("batch", "length", "hidden"), outputs.shape, strict=True))


def _empty_outputs(sums: Tensor, weight_hh: Tensor) -> tuple[Tensor, Tensor]:
    (batch, length, _), hidden = sums.shape, weight_hh.shape[1]
    return sums.new_empty(batch, length, hidden), sums.new_empty(batch, length, 5, hidden)


@backend.define("_cells(Tensor sums, Tensor weight_hh) -> (Tensor, Tensor)", _empty_outputs)
def _forward(sums: Tensor, weight_hh: Tensor) -> tuple[Tensor, Tensor]:
    outputs, saved = _empty_outputs(sums, weight_hh)
    backend.launch(
        "cells_forward", sums.device, **_sizes(outputs), sums=sums, weight_hh=weight_hh, outputs=outputs, saved=saved
    )
    return outputs, saved


def _empty_gradient(weight_hh: Tensor, saved: Tensor, grad: Tensor) -> Tensor:
    return grad.new_empty(grad.shape[0], grad.shape[1], weight_hh.shape[0])


@backend.define("_cells_backward(Tensor weight_hh, Tensor saved, Tensor grad) -> Tensor", _empty_gradient)
def _backward(weight_hh: Tensor, saved: Tensor, grad: Tensor) -> Tensor:
    grad_sums = _empty_gradient(weight_hh, saved, grad)
    fields = {"transposed": weight_hh.T, "saved": saved, "grad_outputs": grad, "grad_sums": grad_sums}
    backend.launch("cells_backward", grad.device, **_sizes(grad), **fields)
    return grad_sums
