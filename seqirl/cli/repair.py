from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from seqirl.cli.common import Column, encode_texts, open_run, parse, read_samples
from seqirl.config import FALSE_ALARMS


@dataclass(frozen=True)
class Repair:
    """Print each line with its local faults mended. The rest of the line stays as it is."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """The run directory. Its shortest reward finds the faults, or else its generator."""
    file: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="FILE")]
    """One sequence a line, or any other format that `train` reads. Blank lines are skipped."""
    column: Column = None
    """The column of a table, where it is ambiguous."""
    edits: int = 2
    """The most tokens to replace in a line."""
    false_alarms: float = FALSE_ALARMS
    """How strict it is: the share of real held-out sequences in which it would find a fault."""
    seed: int = 0
    """Seeds the proposed tokens."""
    device: str = "auto"
    """auto is the GPU when there is one."""


def main(arguments: list[str]) -> None:
    options = parse(Repair, arguments)

    import torch

    run, texts = open_run(options.run, options.device), read_samples(options.file, options.column)
    encode_texts(run, texts, run.repairer.judge.rewards)  # Names the first line that the run cannot read.
    torch.manual_seed(options.seed % 2**64)
    for text in run.repair(texts.texts, options.edits, options.false_alarms):
        print(text)
