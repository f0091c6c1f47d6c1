from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from seqirl.cli.common import open_run, parse

_DRAWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Sample:
    """Print samples from a run, one a line."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """The run directory."""
    number: Annotated[int, tyro.conf.arg(aliases=["-n"])] = 10
    """How many."""
    prefix: str = ""
    """The text that each begins with."""
    temperature: float = 1.0
    """Lower is safer and less varied."""
    best_of: int = 1
    """Draw this many for each sample, and print the one that the learned reward scores highest."""
    repair: int = 0
    """Replace up to this many faulty tokens in each sample, as `seqirl repair` does."""
    seed: int | None = None
    """Unset: other samples each time."""
    device: str = "auto"
    """auto is the GPU when there is one."""


def main(arguments: list[str]) -> None:
    options = parse(Sample, arguments)

    import torch

    run = open_run(options.run, options.device)
    torch.manual_seed(torch.seed() if options.seed is None else options.seed % 2**64)
    chunk = max(1, _DRAWS_AT_ONCE // max(1, options.best_of))
    for done in range(0, max(1, options.number), chunk):
        count = min(chunk, options.number - done)
        for text in run.sample(count, options.temperature, options.prefix, options.best_of, options.repair):
            print(text)
