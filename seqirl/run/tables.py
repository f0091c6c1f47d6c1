"""Figures as text, for the terminal and the report."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Line(NamedTuple):
    kind: str
    label: str
    format: str


LINES = {
    "oracle_nll": Line("Quality", "Oracle NLL ↓", ".2f"),
    "perplexity": Line("Quality", "Perplexity ↓", ",.1f"),
    "trigram_precision": Line("Quality", "Trigram precision ↑", ".3f"),
    "bleu_3": Line("Quality", "Cumulative BLEU-3 ↑", ".3f"),
    "bleu_4": Line("Quality", "Cumulative BLEU-4 ↑", ".3f"),
    "reward": Line("Quality", "Learned reward ↑", ".3f"),
    "held_out_nll": Line("Diversity", "Held-out NLL ↓", ".2f"),
    "entropy": Line("Diversity", "Entropy per token ↑", ".2f"),
    "distinct": Line("Diversity", "Distinct samples ↑", ".1%"),
    "self_bleu_4": Line("Diversity", "Self-BLEU-4 ↓", ".3f"),
    "reverse_nll": Line("Diversity", "Reverse NLL ↓", ".3f"),
    "copied": Line("Diversity", "Copied from training ↓", ".1%"),
    "length": Line("Length", "Mean", ".1f"),
    "length_sd": Line("Length", "Standard deviation", ".1f"),
}


def table(columns: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[list[str]]:
    """A header, then a line for each figure. A column of several runs shows their mean ± standard deviation."""
    lines, kind = [["", "", *columns]], ""
    for key, line in LINES.items():
        values = [[row[key] for row in rows if key in row] for rows in columns.values()]
        if any(values):
            lines.append([line.kind * (line.kind != kind), line.label, *(cell(v, line.format) for v in values)])
            kind = line.kind
    return lines


def describe_data(summary: Mapping[str, Any]) -> str:
    """A corpus's summary in a few lines: what was read, and every count that is not 0 of what was changed."""
    column = f" (column {summary['column']})" if summary.get("column") else ""
    lines = [
        "Read {sequences:,} sequences, {tokens:,} tokens, as {format}".format_map(summary) + column,
        "Tokenizer: {tokenizer}, vocabulary {vocabulary:,}".format_map(summary),
        "Length: median {median_length}, longest {length}".format_map(summary),
        "Splits: {train:,} train, {validation:,} validation, {test:,} test".format_map(summary),
    ]
    notable = ("duplicates", "skipped_", "cut_", "unknown_", "validation_also", "test_also")
    counts = [
        f"{key.replace('_', ' ')} {count:,}" for key, count in summary.items() if key.startswith(notable) and count
    ]
    counts += [f"files read as {name} {n:,}" for name, n in summary.get("encodings", {}).items() if name == "cp1252"]
    return "\n".join(lines + [f"Counted: {', '.join(counts)}"] * bool(counts))


def cell(values: Sequence[float], format: str) -> str:
    if not values:
        return "–"
    spread = f" ± {statistics.stdev(values):{format}}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):{format}}{spread}"
