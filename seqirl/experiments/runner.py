"""Run an experiment's rows into one directory, and gather their figures in its results.json."""

import dataclasses
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from seqirl.config import Config
from seqirl.errors import InputError
from seqirl.experiments.plan import Changes, Experiment
from seqirl.run.directory import MANIFEST, RESULTS, Run
from seqirl.run.evaluation import Figures
from seqirl.run.files import PARTIAL, read_json, write_json
from seqirl.run.seeding import seeded
from seqirl.training import train
from seqirl.training.workspace import exclusive

Results = dict[str, Any]
"""The content of an experiment's results.json. docs/reproduction.md lists its keys."""

_CURVES = ("step", "validation_nll", "reward", "oracle_nll", "trigram_precision", "entropy", "distinct")
_DATA = ("sequences", "vocabulary", "length", "train", "validation", "test", "test_also_in_train")


def reproduce(
    experiment: Experiment,
    out: str | os.PathLike[str],
    data: Path | None = None,
    *,
    seed: int = 0,
    rows: Sequence[str] = (),
    quick: bool = False,
    changes: Changes | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Results:
    """Train each row as out/NAME, from wherever it stopped, and with every stage that another row has finished."""
    out = Path(out).expanduser()
    names = experiment.select(rows or experiment.usual)
    configs = {name: _config(experiment, name, data, seed, quick, changes or {}) for name in names}
    source = experiment.load(data, next(iter(configs.values())))
    header: Results = {"experiment": experiment.name, "seed": seed, "quick": quick}
    _refuse_to_mix(out, header)
    with exclusive(out):
        results = read_json(out / RESULTS) if (out / RESULTS).exists() else header | {"rows": {}, "cpu_seconds": {}}
        write_json(out / RESULTS, results)
        for name, config in configs.items():
            others = [out / row for row in experiment.rows if row != name and (out / row / MANIFEST).exists()]
            if not (out / name).exists():  # Deleting a row's run asks for it again.
                results["rows"].pop(name, None)
                results["cpu_seconds"].pop(name, None)
            started, was_finished = time.process_time(), name in results["rows"]
            try:
                run = train(source, out / name, config, resume=True, reuse=others, device=device, progress=progress)
                results |= {"data": _describe_data(experiment, run), "machine": _describe_machine(run)}
                if experiment.name == "frontier":  # The others' names say what their data is.
                    results["source"] = data.name if data else "oracle"
                results["rows"][name] = _row(experiment, name, run, config)
                results["real"] = {key: value for key, value in run.results[-1].items() if key != "reward"}
            finally:
                if not was_finished and (out / name).exists():
                    spent = results["cpu_seconds"].get(name, 0) + time.process_time() - started
                    results["cpu_seconds"][name] = round(spent, 1)
                write_json(out / RESULTS, results)
    return results


def _config(experiment: Experiment, name: str, data: Path | None, seed: int, quick: bool, changes: Changes) -> Config:
    row = experiment.rows[name]
    config = experiment.settings.updated(experiment.settings_for(data)).updated(row.changes)
    config = config.updated(experiment.quick if quick else {}).updated(changes)
    config = dataclasses.replace(config.updated(row.fixed), seed=seed)
    config.check()
    return config.completed()


def _refuse_to_mix(out: Path, header: Results) -> None:
    if (out / RESULTS).exists() and "experiment" in (saved := read_json(out / RESULTS)):
        for key, value in header.items():
            if saved.get(key) != value:
                raise InputError(f"{out} was started with {key} = {saved.get(key)}, not {value}: choose another --out")
    elif out.exists() and (not out.is_dir() or any(path.suffix != PARTIAL for path in out.iterdir())):
        raise InputError(f"{out} exists and is not an experiment's: choose a new or empty directory")


def _row(experiment: Experiment, name: str, run: Run, config: Config) -> Figures:
    figures = next(row for row in run.results if (row["name"], row.get("temperature")) == (run.method, 1))
    with seeded(config.seed, "experiment", device=run.device):
        figures = figures | experiment.measure(run)
    last = list(run.stages.values())[-1]
    curves = {key: [round(check[key], 4) for check in last.history] for key in _CURVES if key in last.history[0]}
    figures |= {"kept_step": last.kept_step, "curves": curves, "taus": [tau for *_, tau in config.learned_rewards()]}
    if len(sweep := [row for row in run.results if row["name"] == run.method]) > 1:
        figures.setdefault("sweep", sweep)
    defaults = Config(method="PG_S_exp", seed=config.seed).completed().flat()  # Stored results differ from these.
    settings = {key: value for key, value in config.flat().items() if value != defaults[key]}
    return figures | {"name": name, "method": run.method, "paper": experiment.rows[name].paper, "settings": settings}


def _describe_data(experiment: Experiment, run: Run) -> Figures:
    summary = run.dataset.corpus.summary()
    identity = {"fingerprint": run.dataset.fingerprint, "published": experiment.is_published(run.dataset)}
    return identity | {key: summary[key] for key in _DATA if key in summary}


def _describe_machine(run: Run) -> Figures:
    return {"device": run.device.type, "threads": torch.get_num_threads(), "torch": str(torch.__version__)}
