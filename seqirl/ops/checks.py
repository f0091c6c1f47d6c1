"""Argument checks. Shapes are checked for both paths; kernels check values themselves, as they read them."""

import math
from typing import Any

import torch
from torch import Tensor


def as_tokens(tokens: Any, device: torch.device, name: str = "tokens", dims: tuple[int, ...] | None = (2,)) -> Tensor:
    """Token ids as int64. Lists and NumPy arrays are moved to the device; a tensor must be there already."""
    if not isinstance(tokens, Tensor):
        tokens = torch.tensor(tokens.copy() if hasattr(tokens, "strides") else tokens, device=device)
    if tokens.dtype != torch.int64:
        if tokens.numel() and (tokens.is_floating_point() or tokens.is_complex() or tokens.dtype == torch.bool):
            raise TypeError(f"{name} must hold integer ids, got {tokens.dtype}")
        tokens = tokens.long()
    if dims is not None and tokens.dim() not in dims:
        raise ValueError(f"{name} must have shape [batch, length], got {list(tokens.shape)}")
    return tokens


def check_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(tensor.shape)}")


def check_count(name: str, value: int, least: int = 0) -> None:
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")


def check_token(name: str, token: int | None, vocab_size: int) -> None:
    if token is not None and not 0 <= token < vocab_size:
        raise ValueError(f"{name} {token} is out of range for a vocabulary of {vocab_size}")


def check_temperature(temperature: float) -> None:
    # The bounds keep logits over temperature inside float32.
    if not 1e-20 <= temperature <= 1e20:
        raise ValueError(f"temperature must be positive and finite (1e-20 to 1e20), got {temperature}")


def can_read(tensor: Tensor) -> bool:
    """Whether looking at a tensor's values costs neither a device synchronisation nor a graph break."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling() and tensor.numel() > 0


def check_ids(tokens: Tensor, vocab_size: int) -> None:
    if can_read(tokens):
        for extreme in tokens.aminmax():
            check_token("token", int(extreme), vocab_size)


def check_finite(name: str, tensor: Tensor) -> None:
    if can_read(tensor) and not math.isfinite(tensor.detach().sum(dtype=torch.float64)):
        raise ValueError(f"NaN or infinity in {name}")
