"""Which device to run on."""

import os

import torch

from seqirl.errors import InputError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """auto is the GPU when there is one. Under torchrun, a GPU without a number is this process's own."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # Which one depends on how torch was built.
        raise InputError(f"cannot use the device {name}: {str(error).splitlines()[0]:.120}") from None
    return device
