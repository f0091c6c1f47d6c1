"""A Markdown page of experiments' tables and plots."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from seqirl.errors import InputError
from seqirl.experiments.plots import plots
from seqirl.experiments.study import Study
from seqirl.experiments.tables import tables
from seqirl.experiments.tables.common import Table
from seqirl.run.files import write_atomically

PAGE = "report.md"
_START, _END = "<!-- seqirl report writes from here -->\n", "<!-- to here -->\n"


def write_page(studies: Sequence[Study], path: Path) -> None:
    """The plots go in a folder of the page's name. An existing page keeps all that lies outside its two marks."""
    old = path.read_text(encoding="utf-8", errors="surrogateescape") if path.exists() else _START + _END
    before, _, rest = old.partition(_START)
    _, marked, after = rest.partition(_END)
    if not marked:
        raise InputError(f"{path} exists and is not a seqirl report: choose another --out")
    folder = path.with_suffix("")
    folder.mkdir(parents=True, exist_ok=True)
    blocks = [block for number, study in enumerate(studies, 1) for block in _section(study, folder, number)]
    page = before + _START + "".join(f"\n{block}\n" for block in blocks) + "\n" + _END + after
    write_atomically(path, page.encode(errors="surrogateescape"))


def describe(study: Study) -> str:
    """The data and seeds, and any reason why the paper's figures are no target."""
    first = study.seeds[0]
    data = first["data"]
    text = "{train:,} training, {validation:,} validation and {test:,} test sequences; vocabulary {vocabulary:,}."
    parts = [text.format_map(data), f"Seeds: {', '.join(str(results['seed']) for results in study.seeds)}."]
    if study.experiment.name == "bbc" and (leaked := data.get("test_also_in_train")):
        parts.append(f"{leaked / data['test']:.0%} of the test sequences are also training sequences.")
    settings = study.row(study.names()[0])[0]["settings"]
    if model := settings.get("model.encoder") or settings.get("model.pretrained"):
        parts.append(f"Model: {model}.")
    if study.experiment.name == "frontier":
        return " ".join(parts + ["These are --quick runs."] * first["quick"])
    if not study.comparable:
        reason = "These are --quick runs" if first["quick"] else "This is not the paper's data"
        parts.append(f"{reason}, so the paper's figures do not compare.")
    if missing := [name for name in study.experiment.rows if not study.row(name)]:
        parts.append(f"Not run: {', '.join(missing)}.")
    return " ".join(parts)


def _section(study: Study, folder: Path, number: int) -> Iterator[str]:
    source = study.seeds[0].get("source")
    yield f"## Results: {study.experiment.name}" + (f", {_escaped(source)}" if source else "")
    yield describe(study)
    main, *others = map(_markdown, tables(study))
    yield main
    for kind, (title, picture) in plots(study).items():
        name = f"{number}-{study.experiment.name}-{kind}.svg"
        write_atomically(folder / name, picture)
        yield f"### {title}\n\n![{title}]({quote(folder.name)}/{name})"
    yield from others


def _escaped(text: str) -> str:
    return re.sub(r"([|<*`$\[\\])", r"\\\1", text)


def _markdown(table: Table) -> str:
    header, *body = (list(map(_escaped, line)) for line in table.lines)
    lines = [f"| {' | '.join(line)} |" for line in (header, *body)]
    return "\n".join([f"### {table.title}\n", lines[0], "|---" * len(header) + "|", *lines[1:]])
