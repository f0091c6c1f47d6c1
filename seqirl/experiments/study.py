"""The results of one experiment on one data set, over its seeds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from seqirl.errors import InputError
from seqirl.experiments import EXPERIMENTS
from seqirl.experiments.plan import Experiment
from seqirl.experiments.runner import Results
from seqirl.run.directory import RESULTS
from seqirl.run.evaluation import Figures
from seqirl.run.files import damaged, read_json


@dataclass(frozen=True)
class Study:
    experiment: Experiment
    seeds: Sequence[Results]

    @property
    def comparable(self) -> bool:
        """Whether the paper's figures are a fair target."""
        return self.seeds[0]["data"]["published"] and not self.seeds[0]["quick"]

    @property
    def quality(self) -> str:
        return "oracle_nll" if "oracle_nll" in self.seeds[0]["real"] else self.experiment.quality

    @property
    def diversity(self) -> str:
        return "entropy" if self.quality == "oracle_nll" else self.experiment.diversity

    def names(self, *groups: str) -> list[str]:
        """The rows of these groups, or of all, that some seed has finished."""
        return [name for name in self.experiment.select(groups) if self.row(name)]

    def row(self, name: str) -> list[Figures]:
        """Its figures, for each seed that has them."""
        return [results["rows"][name] for results in self.seeds if name in results["rows"]]

    def mean(self, name: str, key: str) -> float:
        return fmean(figures[key] for figures in self.row(name))

    def sweep(self, name: str) -> dict[float, list[Figures]]:
        """The row's figures at each temperature, for each seed."""
        found = defaultdict(list)
        for row in self.row(name):
            for figures in row.get("sweep", [row]):
                found[figures["temperature"]].append(figures)
        return dict(sorted(found.items()))

    def rival(self, name: str, key: str | None = None, seeds: Sequence[Figures] = (), axis: str = "") -> list[float]:
        """For each seed, a figure of its MLE model at the diversity of the row, or of these figures of the row's."""
        curves = [results["rows"].get("MLE", {}).get("sweep") for results in self.seeds if name in results["rows"]]
        axis = axis or self.diversity
        places = [figures[axis] for figures in seeds or self.row(name)]
        return on_curve(curves, axis, places, key or self.quality) if all(curves) else []


def on_curve(curves: Sequence[Sequence[Figures]], x: str, places: Sequence[float], y: str) -> list[float]:
    """Each sweep's y at a place on x, interpolated between temperatures; nothing if one does not reach that far."""
    values = []
    for curve, place in zip(curves, places, strict=True):
        xs, ys = zip(*sorted((figures[x], figures[y]) for figures in curve), strict=True)
        values.append(float(np.interp(place, xs, ys, np.nan, np.nan)))
    return [] if np.isnan(values).any() else values


def find_studies(directories: Iterable[Path]) -> list[Study]:
    """From every experiment's results.json, at any depth. Only those of the same data are averaged."""
    groups: dict[tuple[str, str, bool], dict[int, Results]] = defaultdict(dict)
    for path in sorted({path.resolve() for directory in directories for path in directory.rglob(RESULTS)}):
        results = read_json(path)
        if results.get("experiment") not in EXPERIMENTS or not results.get("rows"):
            continue
        try:
            seeds = groups[results["experiment"], results["data"]["fingerprint"], results["quick"]]
            _check_addition(path, results, seeds)
        except (KeyError, TypeError) as error:
            raise damaged(path, f"{error} is missing or of the wrong type") from None
        seeds[results["seed"]] = results
    return [
        Study(experiment, [seeds[seed] for seed in sorted(seeds)])
        for experiment in EXPERIMENTS.values()
        for key, seeds in groups.items()
        if key[0] == experiment.name
    ]


def _check_addition(path: Path, results: Results, seeds: dict[int, Results]) -> None:
    if results["seed"] in seeds:
        raise InputError(f"{path} repeats seed {results['seed']} of the same experiment: report on one of them")
    for other in seeds.values():
        for name in results["rows"].keys() & other["rows"].keys():
            if results["rows"][name]["settings"] != other["rows"][name]["settings"]:
                raise InputError(
                    f"{path} has other settings for {name} than seed {other['seed']}: report on them apart"
                )
