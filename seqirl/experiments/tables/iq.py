"""The tables of IQ-Learn on WikiText-2."""

from collections.abc import Iterator

from seqirl.experiments.study import Study
from seqirl.experiments.tables.common import Table, cells
from seqirl.experiments.wikitext import POSTER, row_name
from seqirl.run.evaluation import REAL
from seqirl.run.tables import LINES, cell

_BESIDE = ("perplexity", "bleu_4", "entropy", "distinct", "self_bleu_4", "copied")


def wikitext(study: Study) -> Iterator[Table]:
    lines = [["Temperature", "Memory", "BC, poster", "BC", "IQ-Learn, poster", "IQ-Learn", "Unigram", "Bigram"]]
    counts = [f"{study.row(study.names()[0])[0][f'{order}_perplexity']:,.1f}" for order in ("unigram", "bigram")]
    for (temperature, memory), published in POSTER.items():
        line = [str(temperature), f"{memory:,}"]
        for method, figure in zip(("BC", "IQ"), published, strict=True):
            rows = study.row(row_name(method, temperature, memory))
            untrained = " (untrained)" * any(row["kept_step"] == 0 for row in rows)
            line += [f"{figure:,}", cells(rows, "perplexity")[0] + untrained]
        lines.append(line + counts)
    yield Table("The poster's table: test perplexity", lines)
    yield _every_row(study)
    samples = [[name, study.row(name)[0]["free_samples"][0]] for name in study.names()]
    yield Table("The first sample of each row", [["Row", "Sample"], *samples])


def finetune(study: Study) -> Iterator[Table]:
    yield _every_row(study)
    first = study.row(study.names()[0])[0]
    sets = [(name, key) for key in first["long"] if key != REAL for name in study.names()] + [(study.names()[0], REAL)]
    lines = [
        ["Row", "Temperature", "Repeated, early", "Repeated, late", "Known trigrams, early", "Known trigrams, late"]
    ]
    samples = [["Row", "Temperature", "Sample"]]
    for name, key in sets:
        labels = [REAL, "–"] if key == REAL else [name, key]
        figures = [
            cell([row["long"][key][figure][part] for row in study.row(name)], ".1%")
            for figure in ("repeated", "trigram_precision")
            for part in (0, 1)
        ]
        lines.append(labels + figures)
        if key == "0.7":
            samples.append([*labels, study.row(name)[0]["long_samples"][key]])
    yield Table("Repetition and drift in {} samples of {} tokens".format(*first["long_shape"]), lines)
    yield Table("The start of the first long sample", samples)


def _every_row(study: Study) -> Table:
    lines = [[name, *cells(study.row(name), *_BESIDE)] for name in study.names()]
    tokens = study.row(study.names()[0])[0]["test_tokens"]
    return Table(
        f"Quality and diversity, on {tokens:,} test tokens",
        [["Row", *(LINES[key].label for key in _BESIDE)], *lines, [REAL, *cells([study.seeds[0]["real"]], *_BESIDE)]],
    )
