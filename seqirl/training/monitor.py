"""Where training reports: progress bars, metrics.jsonl and TensorBoard."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from seqirl.errors import InputError
from seqirl.run.directory import METRICS, TENSORBOARD
from seqirl.run.files import write_atomically

_SHOWN = ("validation_nll", "validation_loss", "reward", "entropy", "distinct", "length")


def tensorboard_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError("logging to TensorBoard needs `pip install tensorboard`") from None
    return SummaryWriter


class Monitor:
    """The stages' files hold the history. These logs follow them, so a resumed run repeats no check and misses none."""

    def __init__(self, directory: Path, progress: bool, tensorboard: bool) -> None:
        self.directory, self.tensorboard = directory, tensorboard
        self.console = Console(stderr=True, quiet=not progress, markup=False, highlight=False, emoji=False)
        self.checks: list[dict[str, Any]] = []
        self.status = ""

    def note(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    def restore(self, checks: Sequence[dict[str, Any]]) -> None:
        """Take over checks made before this process started."""
        self._write(checks)

    def log(self, check: dict[str, Any]) -> None:
        self._write([check])
        self.status = "  ".join(f"{name.replace('_', ' ')} {check[name]:.3f}" for name in _SHOWN if name in check)
        if not self.console.is_terminal:
            self.note(f"{check['stage']} {check['step']:>6}  {self.status}")

    @contextlib.contextmanager
    def stage(self, name: str, steps: int, done: int) -> Iterator[Callable[[], None]]:
        """Show a bar, and give the function that advances it."""
        columns = f"{name:<12}", BarColumn(16), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True)
        status = TextColumn("{task.description}", markup=False)
        with Progress(*columns, status, console=self.console, disable=not self.console.is_terminal) as bar:
            task = bar.add_task("", total=steps, completed=done)
            yield lambda: bar.update(task, advance=1, description=self.status)
            bar.update(task, total=bar.tasks[0].completed, description=self.status)

    def _write(self, checks: Sequence[dict[str, Any]]) -> None:
        self.checks += checks
        write_atomically(self.directory / METRICS, "".join(json.dumps(check) + "\n" for check in self.checks))
        if self.tensorboard:
            first = checks[0]
            with tensorboard_writer()(
                self.directory / TENSORBOARD / first["stage"], purge_step=first["step"]
            ) as writer:
                for check in checks:
                    for name in check.keys() - {"stage", "step"}:
                        writer.add_scalar(name, check[name], check["step"])
