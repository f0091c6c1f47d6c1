"""What the commands share: parsing, opening a run and printing."""

import contextlib
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import tyro
from rich import box
from rich.console import Console
from rich.table import Table

from seqirl.errors import InputError

if TYPE_CHECKING:
    from seqirl.data import Texts
    from seqirl.run.directory import Run

Arguments = TypeVar("Arguments")
Column = Annotated[str | None, tyro.conf.arg(aliases=["--data.column"])]  # as the readers' messages spell it


def parse(kind: type[Arguments], arguments: Sequence[str], default: Arguments | None = None) -> Arguments:
    """Fill a dataclass that is named after its command."""
    given: dict[str, Any] = {} if default is None else {"default": default}
    try:
        with contextlib.redirect_stderr(io.StringIO()) as complaint:
            return tyro.cli(kind, args=arguments, prog=f"seqirl {kind.__name__.lower()}", **given)
    except SystemExit as exit:
        # tyro draws a box round a dataclass's own InputError, which reads better as the one line that it is.
        cause: BaseException | None = exit
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__context__
        if cause is not None:
            raise cause from None
        sys.stderr.write(complaint.getvalue())
        raise


def open_run(directory: Path, device: str) -> "Run":
    from seqirl.run.directory import load

    run = load(directory, device)
    if not run.finished:
        print(f"seqirl: {directory} is unfinished; using its best weights so far", file=sys.stderr)
    return run


def read_samples(path: Path, column: str | None = None) -> "Texts":
    from seqirl.data import DataOptions, read_texts

    texts = read_texts(path, DataOptions(column=column))
    if blank := texts.skipped["skipped_blank"]:
        print(f"seqirl: blank lines skipped in {path}: {blank:,}", file=sys.stderr)
    return texts


def encode_texts(run: "Run", texts: "Texts", rewards: Sequence[Any] = ()) -> list[list[int]]:
    """Each text's ids, with the place of the first that these rewards, or else the run's, cannot read."""
    rows = []
    shortest = (
        max((reward.window for reward in rewards or run.rewards), default=1) if run.tokenizer.end_token is None else 1
    )
    for i, text in enumerate(texts.texts):
        try:
            rows.append(run.encode(text))
            if len(rows[-1]) < shortest:
                raise InputError(f"{len(rows[-1])} tokens are fewer than the reward's window of {shortest}")
        except InputError as error:
            raise InputError(f"{texts.where(i)}: {error}") from None
    if unknown := sum(token == run.tokenizer.unknown_token for row in rows for token in row):
        print(f"seqirl: tokens of {texts.name} that the run reads as unknown: {unknown:,}", file=sys.stderr)
    return rows


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


def print_table(lines: Sequence[Sequence[str]]) -> None:
    """The first line is the header, and the first two columns are labels."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for i, title in enumerate(lines[0]):
        table.add_column(title, justify="left" if i < 2 else "right", style="bold" if i == 0 else None, overflow="fold")
    for line in lines[1:]:
        table.add_row(*line)
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 500)
    with console.capture() as captured:
        console.print(table)
    print(captured.get(), end="")
