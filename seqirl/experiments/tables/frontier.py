"""The frontier's tables: each row beside the MLE model at the same diversity."""

from collections.abc import Iterator, Sequence

from seqirl.experiments.study import Study, on_curve
from seqirl.experiments.tables.common import Table, cells
from seqirl.run.evaluation import Figures
from seqirl.run.tables import LINES, cell

_ENTROPY = 3.4  # A tuned MLE model matches the partial-reward paper's best oracle NLL here.


def frontier(study: Study) -> Iterator[Table]:
    sweeps = [
        (name, f"{name}, T = {t:g}", seeds) for name in study.names("best") for t, seeds in study.sweep(name).items()
    ]
    yield Table("The recipe, and in brackets MLE at equal diversity", _beside_mle(study, sweeps))
    if study.quality == "oracle_nll":
        lines = [["Row", LINES["oracle_nll"].label, LINES["distinct"].label]]
        for name in study.names("main"):
            curves = [row.get("sweep", [row]) for row in study.row(name)]
            found = {
                key: on_curve(curves, "entropy", [_ENTROPY] * len(curves), key) for key in ("oracle_nll", "distinct")
            }
            lines.append([name, *(cell(values, LINES[key].format) for key, values in found.items())])
        yield Table(f"At an entropy of {_ENTROPY} per token", lines)
    keys = (study.quality, study.diversity, "held_out_nll", "reverse_nll", "copied", "distinct")
    rival = [[f"{t:g}", *cells(seeds, *keys)] for t, seeds in study.sweep("MLE").items()]
    yield Table("The rival", [["Temperature", *(LINES[key].label for key in keys)], *rival])
    for title, group in (("The paper's proposals", "proposals"), ("Ablations", "ablations")):
        yield Table(title, _beside_mle(study, [(name, name, study.row(name)) for name in study.names(group)]))
    later = [
        (name, f"{name}, {how}", [row["afterwards"][how] for row in study.row(name)])
        for name in study.names("main", "PG_S_exp")
        for how in study.row(name)[0]["afterwards"]
    ]
    yield Table("After sampling at temperature 1", _beside_mle(study, later, "self_bleu_4"))  # They have no entropy.
    if study.quality != "oracle_nll":
        samples = [[name, text] for name in study.names("main") for text in study.row(name)[0]["free_samples"]]
        yield Table("The first samples at temperature 1", [["Row", "Sample"], *samples])


def _beside_mle(study: Study, rows: Sequence[tuple[str, str, Sequence[Figures]]], axis: str = "") -> list[list[str]]:
    """Each is a row's name, its label, and its figures for each seed that has that row."""
    axis = axis or study.diversity
    compared = (study.quality, "reverse_nll", "copied", "distinct")
    lines = [["Row", "Seeds", LINES[axis].label, "Gain", *(LINES[key].label for key in compared)]]
    for name, label, seeds in rows:
        theirs = {key: study.rival(name, key, seeds, axis) if key in seeds[0] else [] for key in compared}
        pairs = zip((figures[study.quality] for figures in seeds), theirs[study.quality], strict=False)
        if study.quality == "oracle_nll":
            gain = cell([rival - ours for ours, rival in pairs], ".2f")
        else:
            gain = cell([ours / rival - 1 for ours, rival in pairs if rival], ".1%")
        both = [
            ours + f" ({sum(rival) / len(rival):{LINES[key].format}})" if rival else ours
            for ours, (key, rival) in zip(cells(seeds, *compared), theirs.items(), strict=True)
        ]
        lines.append([label, str(len(seeds)), *cells(seeds, axis), gain, *both])
    return lines
