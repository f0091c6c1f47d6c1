"""Data parallelism. Without a process group, each function here does what a single process would.

Every process runs the model on its own rows, gathers the results and computes the loss of the whole batch. Each
then holds the part of the gradient that flows through its rows, and the parts add up to a single process's gradient.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from seqirl.errors import InputError

Result = TypeVar("Result")


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _joined() else 0


def world_size() -> int:
    return dist.get_world_size() if _joined() else 1


@contextlib.contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the group that torchrun describes, if there is one and the caller has not joined already."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or _joined():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def shard(rows: Tensor) -> Tensor:
    """This process's rows of a batch."""
    return rows.chunk(world_size())[rank()]


def gather(rows: Tensor) -> Tensor:
    """The rows of all processes, which must have one shape. Gradients flow to this process's own."""
    if world_size() == 1:
        return rows
    own = rows.detach().contiguous()
    parts = [torch.empty_like(own) for _ in range(world_size())]
    dist.all_gather(parts, own)
    parts[rank()] = rows
    return torch.cat(parts)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    """One update on a loss of gathered rows. Returns the loss, still on its device."""
    optimizer.zero_grad()
    loss.backward()
    if world_size() > 1:
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        for pending in [dist.all_reduce(gradient, async_op=True) for gradient in gradients]:
            pending.wait()
    optimizer.step()
    return loss.detach()


def from_leader(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call the function on rank 0 alone. Every process gets its result, or its error about input or files."""
    if world_size() == 1:
        return function(*arguments)
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = function(*arguments)
        except (InputError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]
