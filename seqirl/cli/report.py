import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from seqirl.cli.common import parse, print_table
from seqirl.errors import InputError

if TYPE_CHECKING:
    from seqirl.experiments.study import Study


@dataclass(frozen=True)
class Report:
    """Print tables and write a page over runs or experiments, with the mean and spread over their seeds."""

    directories: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="DIR...")]
    """Runs or experiments, or directories that hold them at any depth."""
    out: Path | None = None
    """The page: .md for experiments, or HTML for runs, an experiment's included. Unset: report.md or report.html in
    DIR, or in the working directory if there are several."""


def main(arguments: list[str]) -> None:
    options = parse(Report, arguments)

    from seqirl.experiments.page import PAGE
    from seqirl.experiments.study import find_studies
    from seqirl.run.directory import REPORT

    if not options.directories:
        raise InputError("name at least one directory of runs")
    home = options.directories[0] if len(options.directories) == 1 else Path()
    if options.out is None or options.out.suffix == ".md":
        if studies := find_studies(options.directories):
            return report_experiments(studies, options.out or home / PAGE)
        if options.out is not None:
            raise InputError("a .md page needs results of `seqirl reproduce`; for runs, give --out an .html file")
    return report_runs(options.directories, options.out or home / REPORT)


def report_experiments(studies: Sequence["Study"], out: Path) -> None:
    from seqirl.experiments.page import describe, write_page
    from seqirl.experiments.tables import tables

    write_page(studies, out)
    for study in studies:
        print(f"{study.experiment.name}: {describe(study)}\n")
        for table in tables(study):
            print(table.title)
            print_table(table.lines)
    print(f"Tables and plots: {out}")


def report_runs(directories: Sequence[Path], out: Path) -> None:
    from seqirl.run.directory import MANIFEST, RESULTS, load
    from seqirl.run.files import write_atomically
    from seqirl.run.report import by_data, render, results_table

    found: dict[Path, Path] = {}
    for directory in directories:
        if not (manifests := sorted(directory.rglob(MANIFEST))):
            raise InputError(f"{directory} holds no run")
        for path in manifests:
            if path.with_name(RESULTS).exists():
                found[path.resolve()] = path.parent
            else:
                print(f"seqirl: leaving out {path.parent}, which is unfinished", file=sys.stderr)
    if not found:
        raise InputError("no run is finished: continue them with `seqirl train --resume`")
    if out.exists() and b'<meta name="generator" content="seqirl">' not in out.read_bytes():
        raise InputError(f"{out} exists and is not a seqirl report: choose another --out")
    runs = [load(path) for path in found.values()]
    write_atomically(out, render(runs))
    for group in by_data(runs):
        print(f"{group[0].manifest['source']}: {len(group)} run{'s' * (len(group) > 1)}")
        print_table(results_table(group))
    print(f"Plots and samples: {out}")
