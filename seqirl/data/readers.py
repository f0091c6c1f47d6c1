"""Read a file, folder or zip into one text for each sequence."""

import csv
import io
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from seqirl.data import bbc
from seqirl.data.options import DataOptions
from seqirl.data.sentences import sentences
from seqirl.data.tables import read_jsonl, read_table
from seqirl.data.text import decode, normalize
from seqirl.errors import InputError

Source = str | os.PathLike[str] | Iterable[str] | Iterable[Iterable[int]] | np.ndarray | torch.Tensor

_SUFFIXES = {
    "documents": (".txt", ".text", ".md", ".rst"),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "npy": (".npy",),
}


@dataclass
class Texts:
    """The sequences of a source as text, none of them blank. Iterating gives (line number, text)."""

    name: str
    format: str
    texts: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    """Counted from 1. For a sentence of a document, the line on which its paragraph starts."""
    files: list[str] = field(default_factory=list)
    """The file that each text came from."""
    column: str | None = None
    encodings: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        return zip(self.lines, self.texts, strict=True)

    def where(self, index: int) -> str:
        """The place of a text, for an error message."""
        return f"{self.files[index]}, line {self.lines[index]}"

    def extend(self, file: str, numbered: Iterable[tuple[int, str]]) -> None:
        for line, raw in numbered:
            if text := normalize(raw).strip():
                self.texts.append(text)
                self.lines.append(line)
                self.files.append(file)
            else:
                self.skipped["skipped_blank"] += 1


def read_texts(source: Source, options: DataOptions = DataOptions()) -> Texts:  # noqa: B008 (it is frozen)
    """Read a path, or take strings or rows of ids, by options.format and options.column. Ids come back as text."""
    if isinstance(source, str | os.PathLike):
        try:
            texts = _read_path(Path(source).expanduser(), options)
        except OSError as error:
            raise InputError(f"cannot read {error.filename or source}: {error.strerror or error}") from None
        except (zipfile.BadZipFile, zlib.error, csv.Error, RuntimeError) as error:  # the last: a zip with a password
            raise InputError(f"cannot read {source}: {error}") from None
    else:
        texts = Texts("the data", "documents" if options.format == "documents" else "memory")
        for number, text in enumerate(_rows_as_text(source, texts.name), 1):
            parts = [part for _, part in sentences(text)] if texts.format == "documents" else [text]
            texts.extend(texts.name, ((number, part) for part in parts))
    if not texts:
        raise InputError(f"{texts.name} is empty: it holds no sequences")
    return texts


def _read_path(path: Path, options: DataOptions) -> Texts:
    if path.is_dir():
        return _read_collection(str(path), {str(p.relative_to(path)): p for p in path.rglob("*")}, options)
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return _read_collection(str(path), {n: zipfile.Path(archive, n) for n in archive.namelist()}, options)
    by_suffix = next((f for f, suffixes in _SUFFIXES.items() if path.suffix.lower() in suffixes), "documents")
    guess = "lines" if by_suffix == "documents" else by_suffix
    texts = Texts(str(path), guess if options.format == "auto" else options.format)
    _read_file(texts, str(path), path.read_bytes(), options)
    return texts


def _read_collection(name: str, entries: dict[str, Any], options: DataOptions) -> Texts:
    """Read the files of one format from a folder or zip, in the order of their names, and count the others."""
    files = sorted(PurePath(entry).as_posix() for entry, path in entries.items() if path.is_file())
    paths = {PurePath(entry).as_posix(): path for entry, path in entries.items()}
    visible = [file for file in files if not any(part.startswith((".", "__MACOSX")) for part in file.split("/"))]
    by_format = {f: [file for file in visible if file.lower().endswith(ends)] for f, ends in _SUFFIXES.items()}
    format: str = options.format
    if format == "auto":
        format = max(by_format, key=lambda f: len(by_format[f]))
        stems = {PurePath(file).stem.lower() for file in by_format[format]}
        if "train" in stems and stems & {"test", "valid", "validation", "val", "dev"}:
            raise InputError(
                f"{name} holds ready-made splits: give its train file, and --data.validation or --data.test"
            )
    kind = "documents" if format in ("lines", "bbc") else format
    chosen = by_format[kind]
    if format == "bbc":
        chosen = [file for file in chosen if PurePath(file).parent.name in bbc.TOPICS]
        if not chosen:
            raise InputError(f"{name} is not the BBC corpus: it has no articles in {' or '.join(bbc.TOPICS)} folders")
    if not chosen:
        raise InputError(f"{name} holds no files that end in {', '.join(_SUFFIXES[kind])}")
    texts = Texts(name, format, skipped=Counter(skipped_files=len(files) - len(chosen)))
    for file in chosen:
        _read_file(texts, f"{name}/{file}", paths[file].read_bytes(), options)
    return texts


def _read_file(texts: Texts, name: str, data: bytes, options: DataOptions) -> None:
    if options.column is not None and texts.format not in ("csv", "tsv", "jsonl"):
        raise InputError(
            f"{name} is read as {texts.format}, which has no columns: set --data.format, or drop --data.column"
        )
    if texts.format == "npy":
        texts.extend(name, enumerate(_rows_as_text(_load_array(data, name), name), 1))
        return
    text, encoding = decode(data, name)
    texts.encodings[encoding] += 1
    if not text.strip():
        texts.skipped["skipped_files"] += 1
    elif texts.format == "lines":
        texts.extend(name, enumerate(text.removesuffix("\n").split("\n"), 1))
    elif texts.format == "documents":
        texts.extend(name, sentences(text))
    elif texts.format == "bbc":
        texts.extend(name, bbc.passages(text))
    else:
        if texts.format == "jsonl":
            texts.column, cells = read_jsonl(text, name, options.column)
        else:
            texts.column, cells = read_table(text, name, options.column, texts.skipped)
        texts.extend(name, cells)


def _load_array(data: bytes, name: str) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except ValueError:
        raise InputError(f"{name} is not a whole .npy array of token ids (pickled objects are not loaded)") from None


def _rows_as_text(rows: Any, name: str) -> Iterator[str]:
    """Strings as they are, and rows of ids in brackets, which marks even a single id as an id."""
    if not isinstance(rows, Iterable) or getattr(rows, "ndim", 1) == 0:
        raise InputError(f"{name} must be a path, a list of strings or rows of token ids, not {rows!r:.40}")
    for number, row in enumerate(rows, 1):
        tokens = row.tolist() if hasattr(row, "tolist") else row
        if isinstance(tokens, str):
            yield tokens
        elif isinstance(tokens, list | tuple) and all(type(t) is int or isinstance(t, np.integer) for t in tokens):
            yield f"[{' '.join(map(str, tokens))}]" if tokens else ""
        else:
            raise InputError(f"{name}, row {number}: expected a string or a row of integer ids, found {tokens!r:.40}")
