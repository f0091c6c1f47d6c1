"""A stage's file: a model, how to build it again and how it was trained."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from seqirl.models import Generator, LanguageModel, PartialReward
from seqirl.pretrained import CausalModel, QAgent
from seqirl.run.files import damaged, read_tensors, write_tensors

_RESUME = "resume/"
_KINDS = {kind.__name__: kind for kind in (Generator, PartialReward, CausalModel, QAgent)}


@dataclass
class StageFile:
    """The kept weights lie under their state_dict names, so any safetensors reader can use them."""

    model: dict[str, Any]
    """What `describe` gives."""
    weights: dict[str, Tensor]
    recipe: dict[str, Any] = field(default_factory=dict)
    """The data and settings that decide the weights, besides the seed."""
    seed: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    """The figures of each check."""
    kept_step: int = 0
    finished: bool = True
    resume: dict[str, Tensor] = field(default_factory=dict)
    """The latest weights and the optimiser's state, until the stage is finished."""

    def write(self, path: Path) -> None:
        description = {name: value for name, value in vars(self).items() if name not in ("weights", "resume")}
        write_tensors(path, self.weights | {_RESUME + name: value for name, value in self.resume.items()}, description)

    @classmethod
    def read(cls, path: Path) -> "StageFile":
        tensors, description = read_tensors(path)
        resume = {name.removeprefix(_RESUME): tensors.pop(name) for name in list(tensors) if name.startswith(_RESUME)}
        if "model" not in description:
            raise damaged(path, "it holds no model")
        known = {name: value for name, value in description.items() if name in cls.__dataclass_fields__}
        return cls(weights=tensors, resume=resume, **known)

    def build(self) -> Any:
        """The model, in evaluation mode. Torch's random state is left as it was."""
        arguments = dict(self.model)
        kind = _KINDS[arguments.pop("kind")]
        if "filters" in arguments:
            arguments["filters"] = dict(arguments["filters"])
        with torch.random.fork_rng(devices=[]):
            model = kind(**arguments)
        model.load_state_dict(self.weights)
        return model.eval()


def describe(model: nn.Module) -> dict[str, Any]:
    """A model's kind and its constructor's arguments, as JSON values."""
    assert isinstance(model, LanguageModel | PartialReward)
    return {"kind": type(model).__name__} | model.arguments()
