"""The ways of cutting text into pieces and joining them again. A Tokenizer adds the vocabulary."""

import itertools
import json
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from seqirl.data.text import normalize
from seqirl.errors import InputError


class Splitter:
    """Cuts text into characters. The other kinds override what differs."""

    kind = "character"
    open_ended = False
    """Whether new text is likely to hold new pieces, so that an unknown token is always needed."""
    unknown: str | None = None
    """The piece that split() itself gives for what it does not know, if any."""

    def split(self, text: str) -> list[str]:
        return list(text)

    def join(self, pieces: Sequence[str]) -> str:
        return "".join(pieces)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where each piece starts and stops in the text."""
        found, stop = [], 0
        for piece in self.split(text):
            start = text.index(piece, stop)
            found.append((start, stop := start + len(piece)))
        return found

    def placeholder(self, attempt: int) -> str:
        """A spelling for the unknown token that splits into one piece; later attempts are for when it is taken."""
        return chr(0xE000 + attempt) if attempt else "\ufffd"

    def settings(self) -> dict[str, Any]:
        """The arguments that build this splitter again."""
        return {}


class Smiles(Splitter):
    """Atoms, bracket atoms, ring numbers and bonds."""

    kind = "smiles"
    _PIECE = re.compile(r"\[[^\[\]]+\]|Br|Cl|%\d\d|.")

    def split(self, text: str) -> list[str]:
        return self._PIECE.findall(text)


class Spaces(Splitter):
    """Whatever lies between spaces, for text that came tokenized."""

    kind = "space"

    def split(self, text: str) -> list[str]:
        return text.split()

    def join(self, pieces: Sequence[str]) -> str:
        return " ".join(pieces)


class Ids(Spaces):
    """Whole numbers, between spaces or commas and perhaps in brackets."""

    kind = "ids"
    ROW = re.compile(r"\[?\s*-?[0-9]+(?:[\s,]+-?[0-9]+)*[\s,]*\]?")

    def split(self, text: str) -> list[str]:
        return text.strip().strip("[]").replace(",", " ").split()


# \w leaves out combining marks, which would cut the words of Hindi or Thai apart.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x10000)) if unicodedata.category(c).startswith("M"))


class Words(Splitter):
    """Words, numbers and punctuation marks."""

    kind = "word"
    open_ended = True
    _PIECE = re.compile(
        rf"""(?:[^\W\d_]\.){{2,}}                                                   # u.s.
        | [\w{_MARKS}]+ (?: (?:['’&-] | (?<=\d)[.,:](?=\d)) [\w{_MARKS}]+ )*        # don't, high-speed, 1.5bn
        | </?\w+> | @[-.,]@ | ['’](?:s|t|d|m|re|ve|ll)\b                            # text that came tokenized
        | \.\.\. | \S""",
        re.VERBOSE,
    )
    _OPENING = frozenset("([{$£€¥#“‘¿¡/")
    _CLOSING = frozenset([*".,;:!?%)]}”’…/", "..."])

    def __init__(self, lowercase: bool = True) -> None:
        self.lowercase = lowercase

    def split(self, text: str) -> list[str]:
        return self._PIECE.findall(unicodedata.normalize("NFC", text.lower()) if self.lowercase else text)

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in self._PIECE.finditer(text)]

    def join(self, pieces: Sequence[str]) -> str:
        parts = []
        attach, quoted = True, False
        for i, piece in enumerate(pieces):
            opens, closes = piece in self._OPENING, piece in self._CLOSING
            if piece == '"':
                opens = not quoted and i + 1 < len(pieces)
                closes, quoted = not opens, opens
            parts.append(piece if attach or closes else f" {piece}")
            attach = opens
        text = "".join(parts)
        # Closing up can fuse pieces, as in "a. b." or "...": spaces everywhere never do.
        return text if self.split(text) == list(pieces) else " ".join(pieces)

    def placeholder(self, attempt: int) -> str:
        return f"<unk{attempt + 1}>" if attempt else "<unk>"

    def settings(self) -> dict[str, Any]:
        return {"lowercase": self.lowercase}


class HuggingFace(Splitter):
    """The pieces of a Hugging Face tokenizer, given as the text of its tokenizer.json."""

    kind = "huggingface"
    open_ended = True

    def __init__(self, definition: str) -> None:
        self.definition = definition
        parsed = json.loads(definition) | {"truncation": None, "padding": None}
        backend = _tokenizers().Tokenizer.from_str(json.dumps(parsed))
        self._backend = backend.compile() if hasattr(backend, "compile") else backend  # a step since tokenizers 1.0
        unknown_id = parsed["model"].get("unk_id")
        self.unknown = parsed["model"].get("unk_token") if unknown_id is None else self._backend.id_to_token(unknown_id)

    @classmethod
    def load(cls, name: str) -> "HuggingFace":
        """From a tokenizer.json, a folder that holds one, or a name on the hub."""
        tokenizer, path = _tokenizers(name).Tokenizer, Path(name).expanduser()
        try:
            if path.exists():
                return cls(tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path)).to_str())
            return cls(tokenizer.from_pretrained(name).to_str())
        except Exception as error:  # the library raises plain Exception
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"{_not_built_in(name)}, and did not load as a Hugging Face tokenizer: {reason}") from None

    def split(self, text: str) -> list[str]:
        return list(map(self._backend.id_to_token, self._backend.encode(text, add_special_tokens=False).ids))

    def spans(self, text: str) -> list[tuple[int, int]]:
        return list(self._backend.encode(text, add_special_tokens=False).offsets)

    def join(self, pieces: Sequence[str]) -> str:
        parts = []
        for known, run in itertools.groupby(pieces, lambda piece: self._backend.token_to_id(piece) is not None):
            if known:
                parts.append(self._backend.decode(list(map(self._backend.token_to_id, run)), skip_special_tokens=False))
            else:  # the placeholder, where the tokenizer has no unknown token of its own
                parts.extend(run)
        return normalize("".join(parts))  # sampled bytes can spell a line break

    def placeholder(self, attempt: int) -> str:
        return self.unknown or super().placeholder(attempt)

    def settings(self) -> dict[str, Any]:
        return {"definition": self.definition}


KINDS: dict[str, type[Splitter]] = {cls.kind: cls for cls in (Words, Spaces, Splitter, Smiles, Ids, HuggingFace)}


def choose_splitter(name: str, lowercase: bool, texts: Sequence[str], column: str | None) -> Splitter:
    """The splitter of that name, or for "auto" the one that suits the texts."""
    if name == "auto":
        name = _guess(texts, column)
    if name == "word":
        return Words(lowercase)
    return KINDS[name]() if name in ("space", "character", "smiles", "ids") else HuggingFace.load(name)


def _guess(texts: Sequence[str], column: str | None) -> str:
    if "smiles" in (column or ""):
        return "smiles"
    # Bare numbers, one a line, are strings of digits and not one-token sequences.
    if all(map(Ids.ROW.fullmatch, texts)) and not all(map(str.isdigit, texts)):
        return "ids"
    return "word" if 4 * sum(" " in text or "\t" in text for text in texts) >= len(texts) else "character"


def _not_built_in(name: str) -> str:
    return f"the tokenizer {name!r} is none of word, space, character, smiles and ids"


def _tokenizers(name: str = "huggingface") -> ModuleType:
    try:
        import tokenizers
    except ImportError:
        raise InputError(f"{_not_built_in(name)}; Hugging Face tokenizers need `pip install tokenizers`") from None
    return tokenizers
