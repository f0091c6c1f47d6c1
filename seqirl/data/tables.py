"""Pick the one column that holds the sequences out of CSV, TSV or JSON Lines."""

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from seqirl.data.text import normalize
from seqirl.errors import InputError

Cells = list[tuple[int, str]]  # line number, text

_USUAL_COLUMNS = {"text", "sentence", "caption", "sequence", "smiles", "canonical_smiles", "tokens", "input_ids"}
_DELIMITERS = ",;\t|"
_HEAD = 20  # rows searched for the header
_NUMBER = re.compile(r"[-+]?[\d.,]*(?:[eE][-+]?\d+)?")


def read_table(text: str, name: str, column: str | None, skipped: Counter[str]) -> tuple[str | None, Cells]:
    """The chosen column's name and cells. Rows that repeat the header or stand above it are counted in skipped."""
    delimiter, header_line, named = _find_header(text, column)
    rows = _parse(text, name, delimiter)
    header = next(row for line, row in rows if line == header_line)
    not_data = (header, ["```"])  # the second closes a table that was copied from Markdown
    body = [(line, row) for line, row in rows if line > header_line and row not in not_data]
    if not header:
        return None, []
    skipped["skipped_header_rows"] += sum(bool(row) for _, row in rows) - sum(bool(row) for _, row in body) - 1
    if named and len(header) == 1:  # with a single column, a comma is part of the text
        body = [(line, [delimiter.join(row)]) for line, row in body]
    for line, row in body:
        if len(row) > len(header):
            raise InputError(
                f"{name}, line {line} has {len(row)} cells under a header of {len(header)}: "
                f"quote text that holds {delimiter!r}, or name the column with --data.column"
            )
    index = _choose_column(header, [row for _, row in body], name, column)
    return _key(header[index]), [(line, row[index] if index < len(row) else "") for line, row in body]


def read_jsonl(text: str, name: str, column: str | None) -> tuple[str | None, Cells]:
    """The chosen key, if the lines are objects, and its values. A list of ids comes back as text."""
    records = [(number, _load(line, name, number)) for number, line in enumerate(text.rstrip().split("\n"), 1)]
    objects = list(itertools.islice((record for _, record in records if isinstance(record, dict)), _HEAD))
    key = None
    if objects:
        keys = list({_key(k): None for record in objects for k in record})
        rows = [[str(_get(record, k) or "") for k in keys] for record in objects]
        key = keys[_choose_column(keys, rows, name, column)]
    cells = []
    for number, record in records:
        value = _get(record, key) if isinstance(record, dict) else record
        if isinstance(value, list) and all(type(token) in (int, str) for token in value):
            value = " ".join(map(str, value))
        if not isinstance(value, str | None):
            raise InputError(f"{name}, line {number}: expected text or a list of tokens, found {value!r:.40}")
        cells.append((number, value or ""))
    return key, cells


def _load(line: str, name: str, number: int) -> Any:
    try:
        return json.loads(line.strip() or "null", strict=False)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {number} is not a JSON value on one line: {error.msg}") from None


def _get(record: dict[str, Any], key: str | None) -> Any:
    return next((value for k, value in record.items() if _key(k) == key), None)


def _key(heading: str) -> str:
    return normalize(heading).strip().casefold()


def _wanted(column: str | None) -> set[str]:
    return _USUAL_COLUMNS if column is None else {_key(column)}


def _rows(text: str, delimiter: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line on which it starts, less the empty cells that spreadsheets leave at its end."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, **dialect)
    line = 1
    try:
        for row in reader:
            while row and not row[-1].strip():
                row.pop()
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from None


def _parse(text: str, name: str, delimiter: str) -> list[tuple[int, list[str]]]:
    try:
        # Strict, or one unclosed quote would swallow the rest of the file.
        rows = list(_rows(text, delimiter, strict=True))
        if delimiter == "\t" and any("\t" in cell and "\n" in cell for _, row in rows for cell in row):
            raise csv.Error("two stray quotes enclose whole rows")
        return rows
    except csv.Error as error:
        if delimiter != "\t":
            raise InputError(f"{name}, {error}: check the quotes in that row") from None
        return list(_rows(text, delimiter, quoting=csv.QUOTE_NONE))  # many TSV files do not quote at all


def _find_header(text: str, column: str | None) -> tuple[str, int, bool]:
    """The delimiter, the header's line, and whether it names a wanted column. If no row does, it is the first."""
    head = text[:65_536]
    candidates = [
        (_wanted(column).isdisjoint(map(_key, row)), line, -len(row), rank)
        for rank, delimiter in enumerate(_DELIMITERS)
        for line, row in itertools.islice(((line, row) for line, row in _rows(head, delimiter) if row), _HEAD)
        if any(cell.strip(_DELIMITERS) for cell in row)
    ]
    unnamed, line, _, rank = min(candidates, default=(True, 1, 0, 0))
    return _DELIMITERS[rank], line, not unnamed


def _choose_column(header: Sequence[str], rows: Sequence[Sequence[str]], name: str, column: str | None) -> int:
    """The column asked for, or else the only one with a usual name, or else the only one that is not numbers."""
    found = [i for i, heading in enumerate(header) if _key(heading) in _wanted(column)]
    if not found and column is None:
        found = list({i for row in rows[:1000] for i, cell in enumerate(row) if not _NUMBER.fullmatch(cell.strip())})
        found = [0] if len(header) == 1 else found
    if len(found) == 1:
        return found[0]
    columns = f"{', '.join(map(repr, header)):.200}"
    if column is None:
        raise InputError(f"{name} has the columns {columns}: choose one with --data.column")
    raise InputError(f"{name} has {'more than one' if found else 'no'} column {column!r}, among {columns}")
