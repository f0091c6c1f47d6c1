"""An experiment's plots, as SVG."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from seqirl.experiments.study import Study
from seqirl.run.evaluation import REAL, Figures
from seqirl.run.plots import STYLE, svg
from seqirl.run.tables import LINES

_MARKERS = "os^Dv<>P"


def plots(study: Study) -> dict[str, tuple[str, str]]:
    """The title and the SVG of each plot that suits the study, by a word for its file's name."""
    if study.experiment.quality == "perplexity":
        return {"perplexity": ("Validation perplexity through training", _perplexity(study))}
    found = {"tradeoff": ("Quality against diversity", _tradeoff(study))}
    if study.experiment.name != "frontier" and _trained_on_rewards(study):
        found["training"] = "Through training, as in Figure 4", _training(study)
    return found


def _tradeoff(study: Study) -> str:
    """Every method with its spread over the seeds. A line joins one row's temperatures."""
    x, y = study.diversity, study.quality
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8.6, 4.6), layout="constrained")
        axes: Any = figure.subplots()
        for i, name in enumerate(study.names()):
            sweep = study.sweep(name)
            points = [np.array([[figures[x], figures[y]] for figures in seeds]) for seeds in sweep.values()]
            mean = np.array([seeds.mean(0) for seeds in points])
            spread = np.array([seeds.std(0, ddof=len(seeds) > 1) for seeds in points])
            style = {"marker": _MARKERS[i % len(_MARKERS)], "linestyle": "", "elinewidth": 0.8, "label": name}
            if len(sweep) > 1:
                style |= {"marker": ".", "linestyle": "-", "linewidth": 1, "label": f"{name}, by temperature"}
            if study.experiment.rows[name].group == "table3":
                style |= {"markerfacecolor": "none", "color": "grey"}
            if name == "MLE":
                style["color"] = "black"
                for temperature, point in zip(sweep, mean, strict=True):
                    axes.annotate(f"{temperature:g}", point, xytext=(4, -9), textcoords="offset points", fontsize=7)
            axes.errorbar(*mean.T, spread[:, 1], spread[:, 0], **style)
        real = study.seeds[0]["real"]
        axes.plot(real[x], real[y], "k*", markersize=12, label=REAL)
        axes.set(xlabel=LINES[x].label, ylabel=LINES[y].label)
        figure.legend(loc="outside right center", frameon=False, fontsize=8)
        return svg(figure)


def _trained_on_rewards(study: Study) -> list[str]:
    names = [name for name in study.names() if study.experiment.rows[name].group != "table3"]
    return [name for name in names if "reward" in study.row(name)[0].get("curves", ())]


def _training(study: Study) -> str:
    """Figure 4 for every method, with entropy beside it, from the first seed. A dot marks the kept step."""
    keys = ("reward", study.experiment.quality, "entropy")
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9.6, 3.2), layout="constrained")
        for axes, key in zip(figure.subplots(1, len(keys)), keys, strict=True):
            for name in _trained_on_rewards(study):
                figures = study.row(name)[0]
                _curve(axes, figures, figures["curves"][key], label=name)
            axes.set(title=LINES[key].label + " (validation)" * (key == "trigram_precision"), xlabel="step")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize=8)
        return svg(figure)


def _perplexity(study: Study) -> str:
    """From the first seed. Behavioural cloning is dashed, in the colour of IQ-Learn's row with its settings."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8.6, 4.2), layout="constrained")
        axes: Any = figure.subplots()
        colours: dict[str, str] = {}
        for name in study.names():
            figures = study.row(name)[0]
            colour = colours.setdefault(name.removeprefix("BC").removeprefix("IQ"), f"C{len(colours)}")
            style = {"color": colour, "linestyle": "--" if name.startswith("BC") else "-", "label": name}
            _curve(axes, figures, np.exp(figures["curves"]["validation_nll"]), **style)
        axes.set(xlabel="step", ylabel=LINES["perplexity"].label)
        figure.legend(loc="outside right center", frameon=False, fontsize=8)
        return svg(figure)


def _curve(axes: Any, figures: Figures, values: Any, **style: Any) -> None:
    steps = figures["curves"]["step"]
    axes.plot(steps, values, marker="o", markevery=[steps.index(figures["kept_step"])], linewidth=1.2, **style)
