"""What the experiments' tables share."""

from collections.abc import Sequence
from typing import NamedTuple

from seqirl.experiments.study import Study
from seqirl.run.evaluation import Figures
from seqirl.run.tables import LINES, cell


class Table(NamedTuple):
    title: str
    lines: list[list[str]]
    """The first is the header."""


def cells(rows: Sequence[Figures], *keys: str) -> list[str]:
    """Each figure's mean and spread over the rows."""
    return [cell([row[key] for row in rows if key in row], LINES[key].format) for key in keys]


def times(study: Study) -> Table:
    lines = [["Row", "Kept step", "CPU seconds"]]
    for name in study.names():
        steps = [str(figures.get("kept_step", "–")) for figures in study.row(name)]
        seconds = [f"{results['cpu_seconds'][name]:.0f}" for results in study.seeds if name in results["rows"]]
        lines.append([name, ", ".join(steps), ", ".join(seconds)])
    lines.append(["All", "", ", ".join(f"{sum(results['cpu_seconds'].values()):.0f}" for results in study.seeds)])
    machines = sorted({"{device}, threads: {threads}".format_map(results["machine"]) for results in study.seeds})
    return Table(f"Steps and times for each seed ({'; '.join(machines)})", lines)
