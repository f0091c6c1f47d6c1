import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from seqirl.cli.common import parse, print_table
from seqirl.config import QUICK, Config, read_toml


@dataclass(frozen=True)
class Train:
    """Train by MLE, then the rewards, then policy gradient, and compare the result with MLE and the real data."""

    source: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="DATA")]
    """A file, folder or zip; `oracle` for the built-in one; or an oracle's .safetensors or .pkl file."""
    out: Annotated[Path, tyro.conf.arg(metavar="RUN")]
    """The run directory."""
    config: Path | None = None
    """A TOML file of settings. Flags go on top of it."""
    quick: tyro.conf.FlagCreatePairsOff[bool] = False
    """Try every stage in seconds, with tiny models."""
    resume: tyro.conf.FlagCreatePairsOff[bool] = False
    """Continue RUN with its own settings, or start it if it has no checkpoint."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace the run in RUN."""
    reuse: Path | None = None
    """An earlier run. Its MLE and reward settings are the defaults, and its stages are copied where they agree."""
    device: str = "auto"
    """cpu, cuda, cuda:1 and so on. auto is the GPU when there is one."""
    tensorboard: tyro.conf.FlagCreatePairsOff[bool] = False
    """Also log to RUN/tensorboard."""
    settings: Annotated[Config, tyro.conf.arg(name="")] = field(default_factory=Config)


def main(arguments: list[str]) -> None:
    options = parse(Train, arguments)

    from seqirl.run.directory import REPORT
    from seqirl.run.report import results_table
    from seqirl.training import train
    from seqirl.training.workspace import starting_config

    # The first parse tells which settings lie under the flags, and the second puts the flags on top.
    base = starting_config(options.out, options.resume, options.reuse).updated(QUICK if options.quick else {})
    base = base.updated(read_toml(options.config) if options.config else {})
    config = parse(Train, arguments, Train(options.source, options.out, settings=base)).settings
    run = train(
        options.source,
        options.out,
        config,
        resume=options.resume,
        overwrite=options.overwrite,
        reuse=options.reuse,
        device=options.device,
        tensorboard=options.tensorboard,
    )
    if os.environ.get("RANK", "0") == "0":
        print_table(results_table([run]))
        print(f"Curves, the temperature sweep and samples: {run.directory / REPORT}")
