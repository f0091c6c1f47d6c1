"""The tables of the partial-reward paper."""

from collections.abc import Iterator, Mapping, Sequence

from seqirl.experiments.oracle import TABLE_2
from seqirl.experiments.study import Study
from seqirl.experiments.tables.common import Table, cells
from seqirl.run.evaluation import REAL
from seqirl.run.tables import LINES, cell

_DIVERSITY = {
    "held_out_nll": "Held-out NLL",
    "entropy": "Entropy",
    "distinct": "Distinct",
    "self_bleu_4": "Self-BLEU-4",
    "copied": "Copied",
}


def oracle(study: Study) -> Iterator[Table]:
    yield Table("Table 1: the oracle test", _results(study, study.names("table1", "iq", "controls"), real=True))
    yield Table("Table 2: the mean score of a window, with y₅ changed in Y′", _wrong_token(study))
    swept = study.names("table3")
    # Table 1 has one τ for each reward, which is shown for the sweep's own seeds.
    own = Study(study.experiment, [results for results in study.seeds if results["rows"].keys() & swept])
    taus = {
        name: (figures["method"], figures["taus"][0])
        for name in own.names("PG_S_exp", "PG_L_exp", "table3")
        for figures in own.row(name)
    }
    labels = {name: f"{taus[name][0]}, τ = {taus[name][1]:g}" for name in sorted(taus, key=taus.__getitem__)}
    yield Table("Table 3: the τ sweep", _results(own, list(labels), labels=labels))


def bbc(study: Study) -> Iterator[Table]:
    yield Table("Table 4: text generation", _results(study, study.names(), real=True, also=("bleu_3",)))
    for title, key in (
        ("Table 4: samples from “according”", "prompted_samples"),
        ("Table 5: free samples", "free_samples"),
    ):
        samples = [[name, text] for name in study.names("table4") for text in study.row(name)[0][key]]
        yield Table(title, [["Row", "Sample"], *samples])


def _results(
    study: Study,
    names: Sequence[str],
    real: bool = False,
    also: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
) -> list[list[str]]:
    quality, keys = study.experiment.quality, (*also, *_DIVERSITY)
    form = LINES[quality].format

    header = ["Row", "Seeds", "Paper", LINES[quality].label, "Target", "MLE at equal diversity"]
    lines = [[*header, *(LINES[key].label for key in also), *_DIVERSITY.values()]]
    for name in names:
        rows, paper = study.row(name), study.experiment.rows[name].paper
        start = [(labels or {}).get(name, name), str(len(rows)), cell([] if paper is None else [paper], form)]
        rival = cell([] if name == "MLE" else study.rival(name), form)
        lines.append([*start, *cells(rows, quality), _verdict(study, name), rival, *cells(rows, *keys)])
    if real and names:
        rows = [study.seeds[0]["real"]]
        lines.append([REAL, "–", "–", *cells(rows, quality), "–", "–", *cells(rows, *keys)])
    return lines


def _verdict(study: Study, name: str) -> str:
    """MLE must be near the paper's figure, and every other row at least as good."""
    experiment = study.experiment
    if not study.comparable or (paper := experiment.rows[name].paper) is None:
        return "–"
    gain = (study.mean(name, experiment.quality) - paper) * (-1 if experiment.quality == "oracle_nll" else 1)
    return "met" if (abs(gain) <= experiment.mle_tolerance if name == "MLE" else gain >= 0) else "missed"


def _wrong_token(study: Study) -> list[list[str]]:
    lines = [["Reward", "Window", "Paper", "Training rows", "The same, unchanged", "Test rows", "The same, unchanged"]]
    for (name, copy, start), paper in TABLE_2.items():
        rows = [figures["window_scores"] for figures in study.row(name) if "window_scores" in figures]
        if rows and start <= (windows := len(rows[0]["train"]["Y"])):
            scores = [
                cell([row[split][version][start - 1] for row in rows], ".3f")
                for split in ("train", "test")
                for version in (copy, "Y")
            ]
            stop = study.seeds[0]["data"]["length"] - windows + start
            lines.append(["Long" if windows == 1 else "Short", f"{copy} {start}:{stop}", f"{paper:.3f}", *scores])
    return lines
