"""The settings for reading data, shared by flags, config files and Python. Imports nothing heavy."""

from dataclasses import dataclass
from typing import Literal, get_args

from seqirl.errors import InputError

Format = Literal["auto", "lines", "documents", "csv", "tsv", "jsonl", "npy", "bbc"]
Overlong = Literal["auto", "error", "skip", "cut"]


@dataclass(frozen=True)
class DataOptions:
    """How data is read, tokenized and split."""

    format: Format = "auto"
    """What the data holds. auto goes by the file's suffix; a folder or zip holds documents, read as sentences.
    bbc prepares the BBC news corpus as the partial-reward paper does."""
    column: str | None = None
    """The column of a table, or key of JSON Lines, that holds the sequences. Needed only where it is ambiguous."""
    tokenizer: str = "auto"
    """auto, word, space, character, smiles, ids, or a Hugging Face tokenizer's name, folder or tokenizer.json."""
    lowercase: bool = True
    """Whether the word tokenizer lower-cases. The others keep case."""
    max_vocabulary: int = 65_536
    """The largest vocabulary, control tokens included. Rarer tokens become unknown; a larger token id is an error."""
    max_length: int | None = None
    """The longest sequence, end token included. Unset: 1024, or for documents 64 (384 in characters)."""
    overlong: Overlong = "auto"
    """What happens to a longer sequence. auto skips a document's sentence, and otherwise stops with an error."""
    held_out: float = 0.1
    """The share of sequences held out for validation, unless a validation file is given."""
    validation: str | None = None
    """Your own validation data, read like the training data."""
    test: str | None = None
    """Your own test data, read like the training data."""

    def __post_init__(self) -> None:
        for name, choices in (("format", get_args(Format)), ("overlong", get_args(Overlong))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        if self.max_vocabulary < 4:
            raise InputError(f"max_vocabulary must be at least 4, not {self.max_vocabulary}")
        if self.max_length is not None and self.max_length < 2:
            raise InputError(f"max_length must be at least 2, not {self.max_length}")
        if not 0 < self.held_out < 1:
            raise InputError(f"held_out must be a share above 0 and below 1, not {self.held_out}")
