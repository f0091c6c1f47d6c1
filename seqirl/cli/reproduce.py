from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from seqirl.cli.common import parse
from seqirl.cli.report import report_experiments
from seqirl.config import read_toml
from seqirl.errors import InputError


@dataclass(frozen=True)
class Reproduce:
    """Run an experiment for one seed: a run for each row, and results.json. Repeat it to resume."""

    experiment: tyro.conf.Positional[Literal["oracle", "bbc", "wikitext", "finetune", "frontier"]]
    """oracle: Tables 1 to 3 and Figure 4. bbc: Tables 4 and 5. wikitext: the IQ-Learn poster's table. finetune:
    IQ-Learn against MLE for a GPT-style model. frontier: the default recipe against tuned MLE, on any data."""
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")]
    """The directory of the runs."""
    data: Path | None = None
    """oracle: the published one as .safetensors or .pkl; unset, a seeded one. bbc: the corpus's zip or folder.
    wikitext and finetune: WikiText-2's folder. frontier: an oracle, a corpus, or a folder with train.txt and
    test.txt."""
    model: str | None = None
    """A Hugging Face name or folder, in place of wikitext's google-bert/bert-base-uncased or finetune's
    distilbert/distilgpt2."""
    seed: int = 0
    """Seeds the training. The data stays the same."""
    rows: tuple[str, ...] = ()
    """Only these rows, such as PG_S_exp, or groups: table1, table3, table4, iq, controls, BC, IQ. frontier runs
    MLE and best, and on request proposals or ablations."""
    quick: tyro.conf.FlagCreatePairsOff[bool] = False
    """Try every row, with few steps and small networks."""
    config: Path | None = None
    """A TOML file of `train` settings, which go on top of every row's."""
    device: str = "auto"
    """cpu, cuda, cuda:1 and so on. auto is the GPU when there is one."""


def main(arguments: list[str]) -> None:
    options = parse(Reproduce, arguments)

    from seqirl.experiments import EXPERIMENTS, reproduce
    from seqirl.experiments.page import PAGE
    from seqirl.experiments.study import find_studies

    changes = read_toml(options.config) if options.config else {}
    if options.model:
        if not (key := {"wikitext": "encoder", "finetune": "pretrained"}.get(options.experiment)):
            raise InputError("--model is for the experiments wikitext and finetune")
        changes["model"] = changes.get("model", {}) | {key: options.model}
    reproduce(
        EXPERIMENTS[options.experiment],
        options.out,
        options.data,
        seed=options.seed,
        rows=options.rows,
        quick=options.quick,
        changes=changes,
        device=options.device,
    )
    report_experiments(find_studies([options.out.expanduser()]), options.out.expanduser() / PAGE)
