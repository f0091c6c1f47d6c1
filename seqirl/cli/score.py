import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from seqirl.cli.common import Column, encode_texts, open_run, parse, read_samples


@dataclass(frozen=True)
class Score:
    """Print, for each line: its learned metric, its text and the spans that score low, between tabs.

    For an IQ-Learn run, the last field has every token with its recovered reward.
    """

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """The run directory."""
    file: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="FILE")]
    """One sequence a line, or any other format that `train` reads. Blank lines are skipped."""
    column: Column = None
    """The column of a table, where it is ambiguous."""
    threshold: float | None = None
    """Show spans that score below this. Unset: 0.5, or for IQ-Learn every token."""
    sort: tyro.conf.FlagCreatePairsOff[bool] = False
    """Rerank: the best line first."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print JSON Lines, with line numbers and each token's score."""
    device: str = "auto"
    """auto is the GPU when there is one."""


def main(arguments: list[str]) -> None:
    options = parse(Score, arguments)
    run = open_run(options.run, options.device)
    scorer, texts = run.scorer, read_samples(options.file, options.column)
    rows = encode_texts(run, texts)
    usual = math.inf if run.method == "iq" else 0.5
    scored = scorer.explain(rows, usual if options.threshold is None else options.threshold)
    order = sorted(range(len(rows)), key=lambda i: -scored[i].score) if options.sort else range(len(rows))
    for i in order:
        # The line's own pieces, so that an unknown word is shown as it was written.
        pieces, join = run.tokenizer.split(texts.texts[i]), run.tokenizer.splitter.join
        spans = [
            {
                "start": start,
                "stop": stop,
                "score": score,
                "text": (join(pieces[start:stop]) + " </s>" * (stop > len(pieces))).strip(),
            }
            for start, stop, score in scored[i].disliked
        ]
        if options.json:
            tokens = list(zip(pieces, scored[i].tokens.tolist(), strict=False))
            line = {"line": texts.lines[i], "score": scored[i].score, "text": texts.texts[i]}
            print(json.dumps(line | {"disliked": spans, "tokens": tokens}))
        else:
            shown = " ".join(f"[{span['text']}] {span['score']:.2f}" for span in spans)
            print(f"{scored[i].score:.4f}", texts.texts[i].replace("\t", " "), shown, sep="\t")
