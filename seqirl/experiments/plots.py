"""An experiment's plots, as SVG."""

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from seqirl.experiments.study import Study
from seqirl.run.evaluation import REAL
from seqirl.run.plots import STYLE, new_axes, svg
from seqirl.run.tables import LINES

_MARKERS = "os^Dv<>P"


def tradeoff(study: Study) -> str:
    """Every method against the MLE model's temperature sweep."""
    x, y = study.experiment.diversity, study.experiment.quality
    with matplotlib.rc_context(STYLE):
        figure, axes = new_axes(7.2, 4.6)
        xs, ys = study.sweep(x), study.sweep(y)
        axes.plot(xs.values(), ys.values(), "k.-", label="MLE, by temperature")
        for temperature in xs:
            point = xs[temperature], ys[temperature]
            axes.annotate(f"{temperature:g}", point, xytext=(4, -9), textcoords="offset points", fontsize=7)
        for i, name in enumerate(name for name in study.names() if name != "MLE"):
            points = np.array([[figures[x], figures[y]] for figures in study.row(name)])
            spread = points.std(0, ddof=len(points) > 1)
            style = {"marker": _MARKERS[i % len(_MARKERS)], "linestyle": "", "elinewidth": 0.8, "label": name}
            if study.experiment.rows[name].group == "table3":
                style |= {"markerfacecolor": "none", "color": "grey"}
            axes.errorbar(*points.mean(0), spread[1], spread[0], **style)
        real = study.seeds[0]["real"]
        axes.plot(real[x], real[y], "k*", markersize=12, label=REAL)
        axes.set(xlabel=LINES[x].label, ylabel=LINES[y].label)
        axes.legend(frameon=False, fontsize=8, ncols=2)
        return svg(figure)


def training(study: Study) -> str:
    """Figure 4 for every method, with entropy beside it, from the first seed. A dot marks the kept step."""
    keys = ("reward", study.experiment.quality, "entropy")
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9.6, 3.2), layout="constrained")
        for axes, key in zip(figure.subplots(1, len(keys)), keys, strict=True):
            for name in study.names():
                figures = study.row(name)[0]
                if "curves" in figures and study.experiment.rows[name].group != "table3":
                    steps = figures["curves"]["step"]
                    kept = [steps.index(figures["kept_step"])]
                    axes.plot(steps, figures["curves"][key], "o-", markevery=kept, linewidth=1.2, label=name)
            axes.set(title=LINES[key].label + " (validation)" * (key == "trigram_precision"), xlabel="step")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize=8)
        return svg(figure)
