"""A user's own function as a reward."""

import importlib
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from seqirl.config import CustomOptions
from seqirl.data import Tokenizer
from seqirl.errors import InputError


@dataclass(frozen=True)
class UserReward:
    """A function or module that takes a batch and returns one score for each item, higher being better.

    The batch is a list of strings, or an int64 tensor padded with the end token. Its items are whole sequences, or
    runs of `window` tokens. Equal items are asked about once.
    """

    function: Callable[[Any], Any]
    input: Literal["text", "tokens"] = "text"
    window: int | None = None
    scale: float = 1.0

    @classmethod
    def from_options(cls, options: CustomOptions) -> "UserReward":
        return cls(_import(options.function or ""), options.input, options.window, options.scale)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def bind(self, tokenizer: Tokenizer, length: int) -> "BoundReward":
        """The form that seqirl.action_values takes, for rows of this length."""
        if self.input not in ("text", "tokens") or (self.window is not None and self.window < 1):
            raise InputError(f"the reward {self.name} needs an input of text or tokens, and a window of at least 1")
        return BoundReward(self, tokenizer, self.window and min(self.window, length))


@dataclass(frozen=True)
class BoundReward:
    reward: UserReward
    tokenizer: Tokenizer
    window: int | None

    @torch.no_grad()
    def score(self, tokens: Tensor) -> Tensor:
        """[rows, windows]"""
        window = self.window or tokens.shape[1]
        items, places = tokens.unfold(1, window, 1).flatten(0, 1).unique(dim=0, return_inverse=True)
        batch = [self.tokenizer.decode(row) for row in items.tolist()] if self.reward.input == "text" else items
        answer = self.reward.function(batch)
        try:
            scores = torch.as_tensor(answer, dtype=torch.float32, device=tokens.device).reshape(len(items))
        except (TypeError, ValueError, RuntimeError):
            problem = f"must return one number for each of the {len(items)} items of its batch, not {answer!r:.60}"
            raise InputError(f"the reward {self.reward.name} {problem}") from None
        if not scores.isfinite().all():
            text = self.tokenizer.decode(items[~scores.isfinite()][0])
            raise InputError(f"the reward {self.reward.name} returned NaN or infinity for {text!r:.80}")
        return scores[places].view(len(tokens), -1)


def _import(name: str) -> Callable[[Any], Any]:
    module, _, attribute = name.rpartition(":")
    if not module or not attribute or (module.startswith(".") and not module.endswith(".py")):
        raise InputError(f"custom.function must be module:function or file.py:function, not {name!r}")
    # As under Python's own command line, modules beside a file, or else in the working directory, can be found.
    home = str(Path(module).resolve().parent if module.endswith(".py") else Path.cwd())
    if home not in sys.path:
        sys.path.append(home)
    try:
        names = runpy.run_path(module) if module.endswith(".py") else vars(importlib.import_module(module))
    except (ImportError, OSError, SyntaxError) as error:
        raise InputError(f"cannot import {module}: {error}") from None
    if not callable(names.get(attribute)):
        raise InputError(f"{module} has no function {attribute}")
    return names[attribute]
