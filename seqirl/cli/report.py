import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from seqirl.cli.common import parse, print_table
from seqirl.errors import InputError


@dataclass(frozen=True)
class Report:
    """Print a table and write an HTML page over runs. Those that differ only in their seed give a mean and spread."""

    directories: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="DIR...")]
    """Runs, or directories that hold runs at any depth."""
    out: Path | None = None
    """The page. Unset: report.html in DIR, or in the working directory if there are several."""


def main(arguments: list[str]) -> None:
    options = parse(Report, arguments)

    from seqirl.run.directory import MANIFEST, REPORT, RESULTS, load
    from seqirl.run.files import write_atomically
    from seqirl.run.report import by_data, render, results_table

    if not options.directories:
        raise InputError("name at least one directory of runs")
    found: dict[Path, Path] = {}
    for directory in options.directories:
        if not (manifests := sorted(directory.rglob(MANIFEST))):
            raise InputError(f"{directory} holds no run")
        for path in manifests:
            if path.with_name(RESULTS).exists():
                found[path.resolve()] = path.parent
            else:
                print(f"seqirl: leaving out {path.parent}, which is unfinished", file=sys.stderr)
    if not found:
        raise InputError("no run is finished: continue them with `seqirl train --resume`")
    out = options.out or (options.directories[0] if len(options.directories) == 1 else Path()) / REPORT
    if out.exists() and b'<meta name="generator" content="seqirl">' not in out.read_bytes():
        raise InputError(f"{out} exists and is not a seqirl report: choose another --out")
    runs = [load(path) for path in found.values()]
    write_atomically(out, render(runs))
    for group in by_data(runs):
        print(f"{group[0].manifest['source']}: {len(group)} run{'s' * (len(group) > 1)}")
        print_table(results_table(group))
    print(f"Plots and samples: {out}")
