"""What an experiment consists of, and the settings that the paper's two share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seqirl.config import QUICK, Config
from seqirl.data import Corpus
from seqirl.errors import InputError
from seqirl.run.dataset import Dataset
from seqirl.run.directory import Run
from seqirl.run.evaluation import Figures

Changes = Mapping[str, Any]
"""Nested settings, as Config.updated takes them."""


@dataclass(frozen=True)
class Row:
    """One run, and one line of a table."""

    group: str
    changes: Changes
    paper: float | None = None
    fixed: Changes = field(default_factory=dict)
    """Settings that neither --quick nor --config may change."""


@dataclass(frozen=True)
class Experiment:
    name: str
    quality: str
    """The figure that the paper reports."""
    diversity: str
    """The figure that it is plotted against."""
    settings: Config
    rows: Mapping[str, Row]
    load: Callable[[Path | None, Config], str | Path | Corpus]
    """Turns --data into what `train` takes."""
    is_published: Callable[[Dataset], bool]
    """Whether the paper's figures are of this data."""
    measure: Callable[[Run], Figures]
    """What the paper shows of a run, beyond the usual figures."""
    mle_tolerance: float = 0.0
    """How near the paper's figure the MLE row must be."""
    quick: Changes = field(default_factory=lambda: QUICK)
    settings_for: Callable[[Path | None], Changes] = lambda data: {}
    """Changes to `settings` for this --data."""
    usual: Sequence[str] = ()
    """The groups that are run unless others are named. Empty: all."""

    def select(self, names: Sequence[str]) -> list[str]:
        """The rows with these names or in these groups, in the order of the table. No names means all."""
        known = [*dict.fromkeys(row.group for row in self.rows.values()), *self.rows]
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"{self.name} has no row {unknown[0]!r}: choose from {', '.join(known)}")
        return [name for name, row in self.rows.items() if not names or name in names or row.group in names]


_FIXED = {"patience": 0, "keep": "last"}
_PLAIN = _FIXED | {"learning_rate": 0.01, "anneal": False, "weight_decay": 0}
PAPER = Config().updated(
    {
        "model": {"dropout": 0, "frequency_bias": False},
        "mle": _PLAIN,
        "iq": _PLAIN,
        "reward": _FIXED | {"steps": 1_000, "filters": 1, "check_every": 500},
        "policy": {"select": "latest", "patience": 2},
        "evaluation": {"temperatures": []},
    }
)
"""Plain MLE and rewards of the paper's size, each for a fixed number of steps. Policy gradient runs until its steps
are spent or its samples fall below the diversity floor, and keeps its last check above that."""


def iq_rows(schedule: Changes, temperatures: Sequence[float]) -> dict[str, Row]:
    """IQ-Learn in place of MLE and on its budget: offline, and with its own samples mixed in."""
    sweep = {"method": "iq", "evaluation": {"temperatures": temperatures}}
    return {
        name: Row("iq", sweep | {"iq": {**schedule, "agent_share": share}})
        for name, share in (("iq", 0), ("iq_mixed", 0.25))
    }


def constant(windows: Tensor) -> Tensor:
    """A reward that knows nothing."""
    return torch.ones(len(windows))


def adversarial(method: str, policy: Changes) -> Changes:
    """Without a baseline, as the paper writes Eq. 2."""
    reward = {"steps": 500, "learning_rate": 0.001}
    return {"method": method, "reward": reward, "policy": {**policy, "baseline": False}}


def constant_row(policy: Changes) -> Row:
    """The adversarial rows' control. A baseline would cancel its reward exactly."""
    custom = {"function": f"{__name__}:constant", "input": "tokens", "window": 1}
    return Row("controls", {**adversarial("PG_S_exp", policy), "reward": {"windows": []}, "custom": custom})
