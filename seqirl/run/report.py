"""One self-contained HTML page on a run, or on several with the mean and spread over their seeds."""

import json
from collections import defaultdict
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from seqirl.run import plots
from seqirl.run.directory import Run
from seqirl.run.evaluation import REAL, Figures, subset
from seqirl.run.scoring import unpadded
from seqirl.run.seeding import seeded
from seqirl.run.tables import describe_data, table

_CURVES = ("validation_", "reward", "oracle_nll", "entropy", "distinct")
_SAMPLES = 8


def by_data(runs: Sequence[Run]) -> list[list[Run]]:
    """Only runs on the same data compare."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.manifest["fingerprint"]].append(run)
    return list(groups.values())


def columns(runs: Sequence[Run]) -> dict[str, list[Figures]]:
    """The results of runs on one data set, under a name for each recipe. A stage that runs share counts once."""
    names: dict[str, str] = {}
    result: dict[str, list[Figures]] = defaultdict(list)
    seen = set()
    for run in runs:
        for method, stage_name in run.manifest["generators"].items():
            rows = [row for row in run.results if row["name"] == method]
            stage = run.stages[stage_name]
            recipe = json.dumps(stage.recipe, sort_keys=True)
            name = names.setdefault(recipe, f"{method} ({run.directory})" if method in names.values() else method)
            if (recipe, stage.seed) not in seen:
                seen.add((recipe, stage.seed))
                result[name] += rows
    result[REAL] = [row for row in runs[0].results if row["name"] == REAL]
    # Each run's reward is its own, so that figure does not compare between runs.
    dropped = "reward" if len(runs) > 1 else None
    return {name: [{k: v for k, v in row.items() if k != dropped} for row in rows] for name, rows in result.items()}


def results_table(runs: Sequence[Run]) -> list[list[str]]:
    """At temperature 1."""
    return table({name: [r for r in rows if r.get("temperature", 1) == 1] for name, rows in columns(runs).items()})


def render(runs: Sequence[Run]) -> str:
    sections = [
        {
            "runs": group,
            "data": describe_data(group[0].dataset.corpus.summary()),
            "table": results_table(group),
            "sweep": plots.sweep(columns(group)),
            "curves": _curves(group),
            "samples": _samples(group[0]),
        }
        for group in by_data(runs)
    ]
    template = resources.files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(sections=sections)


def _curves(runs: Sequence[Run]) -> list[str]:
    panels = defaultdict(list)
    for number, run in enumerate(runs):
        for name, stage in run.stages.items():
            for key in stage.history[0]:
                if key.startswith(_CURVES) or (key == "length" and run.tokenizer.end_token is not None):
                    panels[name, key].append((number, stage.history, stage.kept_step))
    return [plots.curve(f"{name}: {key.replace('_', ' ')}", key, lines) for (name, key), lines in panels.items()]


def _samples(run: Run) -> dict[str, list[list[tuple[str, Any]]]]:
    """For each generator and the real data, rows of (piece, its score or None)."""
    sets = {}
    for name, generator in run.generators.items():
        with seeded("report", device=run.device):
            sets[name] = unpadded(generator.sample(_SAMPLES, run.length), run.tokenizer.end_token)
    sets[REAL] = subset(run.dataset.corpus.validation, _SAMPLES).tolist()
    shaded = {}
    for name, rows in sets.items():
        scores: Any = (
            [e.tokens for e in run.scorer.explain(rows)] if run.rewards else [[None] * len(row) for row in rows]
        )
        if run.method == "iq":  # Its reward has no bounds.
            scores = [1 / (1 + np.exp(-rewards)) for rewards in scores]
        shaded[name] = [
            list(zip(run.tokenizer.pieces(row), s, strict=False)) for row, s in zip(rows, scores, strict=True)
        ]
    return shaded
