"""Atomic writes, and tensor files that carry a description and a checksum."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from seqirl.errors import InputError

PARTIAL = ".partial"
"""The suffix of a file that is still being written."""


def write_atomically(path: Path, content: str | bytes) -> None:
    """Whenever the process dies or the disk fills, `path` holds either its old content or all of the new."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None
    if not isinstance(value, dict):
        raise damaged(path, "it holds no JSON object")
    return value


def write_tensors(path: Path, tensors: Mapping[str, Tensor], description: Any) -> None:
    """Write a safetensors file whose metadata holds the description as JSON, and a checksum of both."""
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    entry = json.dumps({"description": description, "sha256": checksum(copies, description)})
    write_atomically(path, safetensors.torch.save(copies, {"seqirl": entry}))


def read_tensors(path: Path, foreign: bool = False) -> tuple[dict[str, Tensor], Any]:
    """The tensors and their description. A `foreign` file, written by another program, need not have one."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            # Copied, since the file is mapped and training replaces it.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
            metadata = file.metadata() or {}
        if foreign and "seqirl" not in metadata:
            return tensors, None
        entry = json.loads(metadata["seqirl"])
        intact = checksum(tensors, entry["description"]) == entry["sha256"]
    except (OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from None
    if not intact:
        raise damaged(path, "its checksum does not match")
    return tensors, entry["description"]


def checksum(tensors: Mapping[str, Tensor], description: Any = None) -> str:
    """SHA-256 of the description, then of each tensor's name, shape and bytes, in the order of the names."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def damaged(path: Path, cause: object) -> InputError:
    if not path.exists():
        return InputError(f"{path} is missing")
    return InputError(f"{path} is damaged: {' '.join(str(cause).split()):.200}")
