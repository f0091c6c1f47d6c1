"""Train sequence generators by inverse reinforcement learning."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# Python started in a checkout finds this folder first, while the compiled module lies in the installed copy.
__path__ = pkgutil.extend_path(__path__, __name__)

if TYPE_CHECKING:
    from seqirl import data as data
    from seqirl import metrics as metrics
    from seqirl import ops as ops
    from seqirl import training as training
    from seqirl.config import Config as Config
    from seqirl.errors import InputError as InputError
    from seqirl.models import Generator as Generator
    from seqirl.models import PartialReward as PartialReward
    from seqirl.models import action_values as action_values
    from seqirl.ops import iq_loss as iq_loss
    from seqirl.run.directory import Run as Run
    from seqirl.run.directory import load as load
    from seqirl.run.evaluation import evaluate as evaluate
    from seqirl.training import UserReward as UserReward
    from seqirl.training import train as train

# Names load on first use, so that `seqirl --help` does not wait for torch.
_SUBMODULES = ("data", "metrics", "ops", "training")
_HOMES = {
    "InputError": "errors",
    "Generator": "models",
    "PartialReward": "models",
    "action_values": "models",
    "iq_loss": "ops",
    "Config": "config",
    "Run": "run.directory",
    "load": "run.directory",
    "evaluate": "run.evaluation",
    "UserReward": "training",
    "train": "training",
}
__all__ = [*_SUBMODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"seqirl.{name}")
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(f"seqirl.{_HOMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module 'seqirl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
