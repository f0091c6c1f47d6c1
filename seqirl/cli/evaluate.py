import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from seqirl.cli.common import Column, encode_texts, open_run, parse, print_json, print_table, read_samples
from seqirl.data.options import DataOptions
from seqirl.errors import InputError


@dataclass(frozen=True)
class Evaluate:
    """Measure quality beside diversity, for a run or for a file of samples from any tool."""

    path: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN|FILE")]
    """A run directory, or a file with one sample a line."""
    samples: Path | None = None
    """With a run: measure this file's samples, on the run's data and rewards."""
    number: Annotated[int, tyro.conf.arg(aliases=["-n"])] = 1_000
    """With a run: how many samples to draw."""
    temperature: float = 1.0
    """With a run: for the samples and the likelihoods alike."""
    seed: int = 0
    """With a run: seeds the samples."""
    references: Path | None = None
    """With a file: held-out data, for BLEU."""
    training: Path | None = None
    """With a file: the training data, for the share copied."""
    tokenizer: str = "auto"
    """With a file: as for `train`, but auto cuts ready-tokenized text at its spaces, as published figures do."""
    column: Column = None
    """The column of a table, where it is ambiguous."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print every figure as JSON."""
    device: str = "auto"
    """auto is the GPU when there is one."""


def main(arguments: list[str]) -> None:
    options = parse(Evaluate, arguments)

    from seqirl.run.tables import table

    rows = _of_run(options) if options.path.is_dir() else _of_file(options)
    if options.json:
        print_json({"rows": rows})
    else:
        print_table(table({row["name"]: [row] for row in rows}))


def _of_run(options: Evaluate) -> list[dict[str, Any]]:
    from seqirl.run.evaluation import Evaluator, evaluate

    if options.references or options.training or options.tokenizer != "auto":
        raise InputError(
            "a run has its own data and tokenizer: --references, --training and --tokenizer are for a file"
        )
    run = open_run(options.path, options.device)
    if options.samples is None:
        return evaluate(run, options.number, [options.temperature], options.seed)
    rows = encode_texts(run, read_samples(options.samples, options.column))
    evaluator = Evaluator(run, max(2, len(rows)))
    return [{"name": options.samples.name} | evaluator.rows(rows), evaluator.real()]


def _of_file(options: Evaluate) -> list[dict[str, Any]]:
    from seqirl.data.splitters import choose_splitter
    from seqirl.run.evaluation import real_figures, sample_figures

    if options.samples is not None:
        raise InputError(f"--samples goes with a run directory, which {options.path} is not")
    paths = options.path, options.references, options.training
    texts = [
        None if path is None else read_samples(path, options.column if path.suffix == options.path.suffix else None)
        for path in paths
    ]
    guide = next(text for text in reversed(texts) if text)  # Real data tells best which tokenizer suits.
    splitter = choose_splitter(options.tokenizer, DataOptions().lowercase, guide.texts, guide.column)
    ready = options.tokenizer == "auto" and splitter.kind == "word" and not any(_is_prose(t.texts) for t in texts if t)
    split = str.split if ready else splitter.split
    samples, references, training = ([split(line) for line in text.texts] if text else None for text in texts)
    assert samples
    rows = [{"name": options.path.name} | sample_figures(samples, references, training)]
    if references:
        rows.append(real_figures(len(samples), references, training))
    return rows


def _is_prose(lines: list[str]) -> bool:
    """Whether most lines have punctuation on the end of a word, which tokenized text would set apart."""
    return 2 * sum(bool(re.search(r"\w[.,!?](\s|$)", line)) for line in lines) > len(lines)
