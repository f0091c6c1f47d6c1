"""Chooses between a fused kernel and its reference, and calls the compiled module."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

import seqirl._C as _C

Function = TypeVar("Function", bound=Callable[..., Any])

_reference_only = os.environ.get("SEQIRL_REFERENCE", "0") not in ("", "0")
_cuda_verdicts: dict[int, bool] = {}
_HAS_CPU_KERNELS = hasattr(_C, "logits_forward")  # The tests' CUDA shim is a module without them.


@contextlib.contextmanager
def reference(enabled: bool = True) -> Iterator[None]:
    """Run every op as plain PyTorch inside the block, in all threads. SEQIRL_REFERENCE=1 does so throughout."""
    global _reference_only
    before, _reference_only = _reference_only, enabled
    try:
        yield
    finally:
        _reference_only = before


def fused(*tensors: Tensor | None) -> bool:
    """Whether the kernels serve these tensors, which must share a device."""
    given = [tensor for tensor in tensors if tensor is not None]
    device = given[0].device
    served = not _reference_only
    for tensor in given:
        if tensor.device != device:
            raise ValueError(f"all tensors must be on one device, got {device} and {tensor.device}")
        served = served and (tensor.dtype == torch.float32 or not tensor.is_floating_point())
    return served and (device.type == "cpu" or (device.type == "cuda" and _kernels_run_on(device.index)))


def fused_on_cpu(first: Tensor, *others: Tensor | None) -> bool:
    """The same for the kernels of csrc/cpu/args.h."""
    return fused(first, *others) and first.device.type == "cpu" and _HAS_CPU_KERNELS


def avoids_cudnn(tensor: Tensor) -> bool:
    """Whether precision.py serves this tensor. Under `reference`, plain PyTorch keeps cuDNN and its settings."""
    return (tensor.is_cuda or not _HAS_CPU_KERNELS) and tensor.dtype == torch.float32 and not _reference_only


def _kernels_run_on(index: int) -> bool:
    """Whether the module has kernels that this CUDA device can run. If not, says why, once."""
    if index not in _cuda_verdicts:
        obstacle = _cuda_obstacle(index)
        _cuda_verdicts[index] = not obstacle
        if obstacle:
            warnings.warn(f"seqirl runs plain PyTorch on cuda:{index}, not its kernels: {obstacle}", stacklevel=4)
    return _cuda_verdicts[index]


# All that torch.compiler.assume_constant_result does, without the seconds it takes to import the compiler.
_kernels_run_on._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _cuda_obstacle(index: int) -> str:
    if torch.version.hip:
        return "this torch is built for ROCm"
    with torch.cuda.device(index):
        return _C.cuda_obstacle(index)


def info() -> dict[str, Any]:
    """What was built, and what runs on this machine."""
    return {
        "simd": _C.simd,
        "simd_available": _C.simd_available,
        "threads": torch.get_num_threads(),
        "cuda_architectures": _C.cuda_architectures.split(),
        "cuda_build": _C.cuda_build,
        "cuda_devices": [
            f"{torch.cuda.get_device_name(index)}: {_cuda_obstacle(index) or 'runs the kernels'}"
            for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
        ],
    }


def launch(kernel: str, device: torch.device, **arguments: Any) -> None:
    """Run a kernel on the fields of its struct in csrc/common/args.h. Outputs must be contiguous."""

    def allocate(size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=device)

    run = getattr(_C, kernel)
    if device.type == "cpu":
        run(arguments, allocate, torch.get_num_threads(), -1, 0)
    else:
        with torch.cuda.device(device.index):
            run(arguments, allocate, 1, device.index, torch.cuda.current_stream(device.index).cuda_stream)


def define(schema: str, outputs: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register a raw op, private and without autograd. `outputs` allocates its results, which also serves tracing."""
    name = schema.partition("(")[0]

    def register(implementation: Function) -> Function:
        torch.library.define(f"seqirl::{name}", schema.removeprefix(name))
        torch.library.impl(f"seqirl::{name}", ("cpu", "cuda"), implementation)
        torch.library.register_fake(f"seqirl::{name}", outputs)
        return getattr(torch.ops.seqirl, name).default

    return register


def draw_seed(device: torch.device) -> Tensor:
    """A Philox key from torch's generator. It stays on the device, so a CUDA graph draws a new one on each replay."""
    return torch.randint(2**62, (1,), device=device)
