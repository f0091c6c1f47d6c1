"""Oracles: seeded, from a safetensors file, or from SeqGAN's original pickle."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqirl.config import OracleOptions
from seqirl.errors import InputError
from seqirl.models import Generator
from seqirl.run.files import read_tensors

SUFFIXES = (".safetensors", ".pkl")


def random_oracle(options: OracleOptions) -> Generator:
    """SeqGAN's kind of oracle: an LSTM whose weights are all N(0, 1), with one bias a gate."""
    oracle = Generator(options.vocab_size, options.width, options.width)
    for name, weight in oracle.named_parameters():
        torch.nn.init.normal_(weight, std=0.0 if "bias_hh" in name else 1.0)
    return oracle.eval()


def read_oracle(path: Path) -> Generator:
    """From a safetensors file with the keys of Generator.state_dict(), or from SeqGAN's target_params.pkl."""
    weights = _read_pickle(path) if path.suffix == ".pkl" else read_tensors(path, foreign=True)[0]
    try:
        layers = sum(name.startswith("lstm.weight_ih") for name in weights)
        vocab_size, embed_dim = weights["embedding.weight"].shape
        oracle = Generator(vocab_size, embed_dim, weights["head.weight"].shape[1], layers)
        oracle.load_state_dict(weights)
    except (KeyError, IndexError, ValueError, RuntimeError):
        raise InputError(f"{path} is not an oracle: it must hold the tensors of Generator.state_dict()") from None
    if not all(weight.isfinite().all() for weight in oracle.parameters()):
        raise InputError(f"{path} holds weights that are not finite")
    return oracle.eval()


def _read_pickle(path: Path) -> dict[str, Tensor]:
    """15 arrays: the embedding; W, U and b of the input, forget, output and candidate gates; the head and its bias."""
    try:
        with path.open("rb") as file:
            embedding, *gates, head, bias = map(_tensor, _InertUnpickler(file, encoding="latin1").load())
        if len(gates) != 12:
            raise ValueError(f"it holds {len(gates) + 3} arrays")
        # Torch puts the candidate gate before the output gate.
        w, u, b = (torch.cat([gates[3 * gate + part] for gate in (0, 1, 3, 2)], -1) for part in range(3))
        lstm = {"weight_ih_l0": w.t(), "weight_hh_l0": u.t(), "bias_ih_l0": b, "bias_hh_l0": torch.zeros_like(b)}
        outer = {"embedding.weight": embedding, "head.weight": head.t(), "head.bias": bias}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path} is not SeqGAN's oracle, a pickled list of 15 arrays: {error!s:.100}") from None
    return outer | {f"lstm.{name}": weight for name, weight in lstm.items()}


class _Record:
    """Takes the place of whatever a pickle names, and only notes what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    """Imports and calls nothing that the file names, not even NumPy."""

    def find_class(self, module: str, name: str) -> Any:
        if name not in ("_reconstruct", "ndarray", "dtype", "encode"):
            raise ValueError(f"it asks for {module}.{name}")
        return type(name, (_Record,), {})  # A class of its own, since a pickle can set attributes on what it gets.


def _tensor(array: _Record) -> Tensor:
    _, shape, dtype, fortran, data = array.state
    if isinstance(data, _Record):  # Python 3 writes bytes in the old protocols as a call that encodes a string.
        data = data.arguments[0]
    kind = {"<f4": np.float32, "<f8": np.float64}[dtype.state[1] + dtype.arguments[0]]
    values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, kind)
    return torch.tensor(values.reshape(shape, order="F" if fortran else "C"), dtype=torch.float32)
