"""The loop that every stage shares: update, check, keep the best weights, save, and resume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from seqirl.config import Schedule
from seqirl.errors import InputError
from seqirl.run.directory import stage_path
from seqirl.run.seeding import seeded
from seqirl.run.weights import StageFile, describe
from seqirl.training.distributed import from_leader, rank
from seqirl.training.monitor import Monitor

Check = dict[str, Any]


@dataclass(frozen=True)
class Stage:
    """What differs between stages."""

    name: str
    model: nn.Module
    schedule: Schedule
    steps: int
    update: Callable[[Optimizer, int], Tensor]
    """Takes the step with that number, and returns its loss."""
    check: Callable[[], Check]
    """Measures the model; called on rank 0 only."""
    merit: Callable[[Check, Check], float | None]
    """How good a check is, given the one at step 0; None if it is below the floor and must not be kept."""
    companions: Sequence[nn.Module] = ()
    """Modules that `update` changes beside `model`. They are saved for resuming, but not kept."""
    companions_learning_rate: float = 0.0
    epsilon: float = 1e-8
    note: str = ""
    """What the user should know before it starts."""


def fit(stage: Stage, directory: Path, recipe: dict[str, Any], seed: int, monitor: Monitor) -> None:
    """Train from wherever the stage's file left off, and leave the kept weights in the model."""
    model, schedule, path = stage.model, stage.schedule, stage_path(directory, stage.name)
    device = next(model.parameters()).device
    assert schedule.learning_rate is not None
    optimizer = torch.optim.AdamW(model.parameters(), eps=stage.epsilon, weight_decay=schedule.weight_decay, fused=True)
    for companion in stage.companions:  # One optimiser serves all, since it passes over weights without a gradient.
        optimizer.add_param_group({"params": companion.parameters(), "lr": stage.companions_learning_rate})
    trained = nn.ModuleList([model, *stage.companions])

    def check_and_save(state: StageFile, step: int, loss: float | None) -> StageFile:
        # The same samples' randomness at every check, so that checks differ by their weights alone.
        with seeded(seed, stage.name, "check", device=device):
            check = {"stage": stage.name, "step": step} | ({} if loss is None else {"loss": loss}) | stage.check()
        figures_finite = all(math.isfinite(value) for value in check.values() if isinstance(value, float))
        if not (figures_finite and all(weight.isfinite().all() for weight in trained.parameters())):
            raise _diverged(stage, path)
        _record(state, stage, check)
        state.resume = {} if state.finished else _training_state(trained, optimizer)
        state.write(path)
        monitor.log(check)
        return state

    def start() -> StageFile:
        if not path.exists():
            return check_and_save(StageFile(describe(model), {}, recipe, seed, finished=False), 0, None)
        state = StageFile.read(path)
        if (state.recipe, state.seed) != (recipe, seed):
            raise InputError(f"{path} was trained with other settings: to change one, train a new run with --reuse")
        monitor.restore(state.history)
        return state

    state = from_leader(start)
    if not state.finished:
        if stage.note:
            monitor.note(f"{stage.name}: {stage.note}")
        _restore(trained, optimizer, state.resume)
    with monitor.stage(stage.name, stage.steps, state.history[-1]["step"]) as advance:
        while not state.finished:
            first = state.history[-1]["step"]
            steps, total = range(first, min(first + schedule.check_every, stage.steps)), torch.zeros((), device=device)
            try:
                with seeded(seed, stage.name, first, rank(), device=device):
                    for step in steps:
                        annealing = min(1.0, 2 * (1 - step / stage.steps)) if schedule.anneal else 1.0
                        optimizer.param_groups[0]["lr"] = schedule.learning_rate * annealing
                        total += stage.update(optimizer, step)
                        advance()
                state = from_leader(check_and_save, state, steps.stop, total.item() / len(steps))
            except ValueError as error:
                # On the CPU, the ops refuse a NaN before it reaches the loss.
                if isinstance(error, InputError) or "NaN" not in str(error):
                    raise
                raise _diverged(stage, path) from None
    model.load_state_dict(state.weights)
    monitor.note(f"{stage.name}: kept step {state.kept_step} of {state.history[-1]['step']}")


def _record(state: StageFile, stage: Stage, check: Check) -> None:
    """Add a check, keep the weights if they are the best so far, and decide whether the stage is over."""
    state.history.append(check)
    merits = [stage.merit(each, state.history[0]) for each in state.history]
    eligible = [(merit, -i) for i, merit in enumerate(merits) if merit is not None] or [(0.0, 0)]
    best = -max(eligible)[1]
    since_best = len(merits) - 1 - best
    if since_best == 0 or (stage.schedule.keep == "last" and merits[-1] is not None):
        state.weights = {name: weight.cpu().clone() for name, weight in stage.model.state_dict().items()}
        state.kept_step = check["step"]
    state.finished = check["step"] >= stage.steps or 0 < stage.schedule.patience <= since_best


def _training_state(model: nn.Module, optimizer: Optimizer) -> dict[str, Tensor]:
    state = {f"model/{name}": weight for name, weight in model.state_dict().items()}
    for index, moments in optimizer.state_dict()["state"].items():
        state |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
    return {name: tensor.cpu().clone() for name, tensor in state.items()}


def _restore(model: nn.Module, optimizer: Optimizer, state: dict[str, Tensor]) -> None:
    model.load_state_dict({name: state[f"model/{name}"] for name in model.state_dict()})
    moments: dict[int, dict[str, Tensor]] = {}
    for key, value in state.items():
        if key.startswith("optimizer/"):
            _, index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


def _diverged(stage: Stage, path: Path) -> InputError:
    return InputError(
        f"the {stage.name} stage's loss is not finite, and {path} keeps its last good checkpoint;"
        f" try a learning rate below {stage.schedule.learning_rate:g}"
    )
