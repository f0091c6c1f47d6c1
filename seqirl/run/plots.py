"""The report's plots, as SVG."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from seqirl.run.evaluation import REAL, Figures
from seqirl.run.tables import LINES

STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "seqirl",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


def sweep(columns: Mapping[str, Sequence[Figures]]) -> str:
    """Quality against diversity over the temperatures, with the spread between runs, and the real data's point."""
    synthetic = any("oracle_nll" in row for rows in columns.values() for row in rows)
    x, y = ("entropy", "oracle_nll") if synthetic else ("self_bleu_4", "bleu_4")
    with matplotlib.rc_context(STYLE):
        figure, axes = new_axes(6.4, 4.0)
        for name, rows in columns.items():
            points = defaultdict(list)
            for row in rows:
                if x in row:
                    points[row.get("temperature", 1.0)].append((row[x], row[y]))
            if not points:
                continue
            temperatures = sorted(points)
            mean = np.array([np.mean(points[t], 0) for t in temperatures])
            if name == REAL:
                axes.plot(*mean.T, "k*", markersize=12, label=name)
                continue
            spread = np.array([np.std(points[t], 0, ddof=len(points[t]) > 1) for t in temperatures])
            axes.errorbar(*mean.T, spread[:, 1], spread[:, 0], marker="o", markersize=4, label=name)
            for temperature, point in zip(temperatures, mean, strict=True):
                axes.annotate(f"{temperature:g}", point, xytext=(5, 4), textcoords="offset points", fontsize=7)
        axes.set(xlabel=LINES[x].label, ylabel=LINES[y].label)
        axes.legend(frameon=False)
        return svg(figure)


def curve(title: str, key: str, histories: Sequence[tuple[int, Sequence[Figures], int]]) -> str:
    """One figure through a stage. Each history comes with its colour's number and the step that was kept."""
    with matplotlib.rc_context(STYLE):
        figure, axes = new_axes(3.2, 2.2)
        for colour, history, kept in histories:
            values = {check["step"]: check[key] for check in history if key in check}
            axes.plot(list(values), list(values.values()), color=f"C{colour}")
            if kept in values:
                axes.plot(kept, values[kept], "o", color=f"C{colour}")
        axes.set(title=title, xlabel="step")
        return svg(figure)


def new_axes(width: float, height: float) -> tuple[Figure, Any]:
    # Margins in inches: an automatic layout would draw everything twice.
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.65 / width, 0.45 / height, 1 - 0.2 / width, 1 - 0.3 / height)
    axes = figure.subplots()
    axes.locator_params(nbins=5)
    return figure, axes


def svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
