"""Randomness that depends only on where it is used, so that no generator state needs saving."""

import contextlib
import hashlib
from collections.abc import Iterator

import torch


def derive_seed(*key: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])


@contextlib.contextmanager
def seeded(*key: object, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch from the key inside the block, and give the caller's random state back after it."""
    device = device or torch.device("cpu")
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.manual_seed(derive_seed(*key))
        yield


def permutation(n: int, *key: object) -> torch.Tensor:
    return torch.randperm(n, generator=torch.Generator().manual_seed(derive_seed(*key)))
