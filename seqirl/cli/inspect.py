from dataclasses import dataclass, field
from typing import Annotated

import tyro

from seqirl.cli.common import parse, print_json
from seqirl.config import Config
from seqirl.data.options import DataOptions


@dataclass(frozen=True)
class Inspect:
    """Show how `train` would read, tokenize and split data, and all that it would skip, cut or make unknown."""

    source: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="DATA")]
    """As for `train`."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print every count as JSON."""
    data_seed: int = 0
    """Seeds the held-out split."""
    data: DataOptions = field(default_factory=DataOptions)


def main(arguments: list[str]) -> None:
    options = parse(Inspect, arguments)

    from seqirl.run.dataset import Dataset
    from seqirl.run.tables import describe_data

    summary = Dataset.from_source(
        options.source, Config(data=options.data, data_seed=options.data_seed)
    ).corpus.summary()
    if options.json:
        print_json(summary)
    else:
        print(describe_data(summary), "Examples:", *(f"  {text}" for text in summary["examples"]), sep="\n")
