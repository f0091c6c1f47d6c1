"""Text to token ids and back."""

import json
from collections.abc import Iterable, Sequence

from seqirl.data.splitters import KINDS, Ids, Splitter
from seqirl.data.text import normalize
from seqirl.errors import InputError


class Tokenizer:
    """A splitter and a vocabulary.

    The vocabulary's pieces take the first ids. The start, end and unknown tokens follow, and no text spells the
    first two. With ends=False there are none of them, and the start token is the ordinary token 0. A pretrained
    model's vocabulary holds its own, so there `ends` is the ids of the first two.
    """

    def __init__(
        self,
        splitter: Splitter,
        vocabulary: Sequence[str],
        ends: bool | Sequence[int] = True,
        unknown: str | None = None,
    ) -> None:
        self.splitter = splitter
        self.vocabulary = list(vocabulary)
        self._ids = {piece: i for i, piece in enumerate(vocabulary)}
        self._pieces = [*vocabulary, *(["<s>", "</s>"] if ends is True else []), *([unknown] if unknown else [])]
        self._ends, self._unknown, self.vocab_size = ends, unknown, len(self._pieces)
        self.end_token: int | None
        if isinstance(ends, bool):
            self.start_token, self.end_token = (len(vocabulary), len(vocabulary) + 1) if ends else (0, None)
            self.unknown_token = self.vocab_size - 1 if unknown else None
        else:
            self.start_token, self.end_token = ends
            self.unknown_token = self._ids.pop(splitter.unknown, None) if splitter.unknown else None

    @classmethod
    def for_ids(cls, count: int, ends: bool = False) -> "Tokenizer":
        """The tokenizer that writes the ids 0 to count - 1 as numbers."""
        return cls(Ids(), [str(i) for i in range(count)], ends)

    @property
    def kind(self) -> str:
        """word, character, smiles, ids or huggingface."""
        return self.splitter.kind

    def split(self, text: str) -> list[str]:
        """The pieces of a text, whether or not the vocabulary has them."""
        return self.splitter.split(normalize(text))

    def encode(self, text: str, strict: bool = False) -> list[int]:
        """The ids of a text, with no end token. An unknown piece is an error if strict or if no token stands for it."""
        return self.ids(self.split(text), strict)

    def ids(self, pieces: Iterable[str], strict: bool = False) -> list[int]:
        ids = []
        for piece in pieces:
            token = self._ids.get(piece, None if strict else self.unknown_token)
            if token is None:
                raise InputError(f"{piece!r} is not in the vocabulary")
            ids.append(token)
        return ids

    def pieces(self, ids: Iterable[int]) -> list[str]:
        """The piece of each id before the end token. Takes a list, or one row of an array or tensor."""
        pieces = []
        for token in ids.tolist() if hasattr(ids, "tolist") else ids:
            if token == self.end_token:
                break
            if not 0 <= token < self.vocab_size:
                raise InputError(f"token id {token} is outside the vocabulary of {self.vocab_size}")
            pieces.append(self._pieces[token])
        return pieces

    def decode(self, ids: Iterable[int]) -> str:
        """The text of the ids before the end token."""
        return self.splitter.join(self.pieces(ids))

    def replace(self, text: str, position: int, token: int) -> str:
        """The text with this token at this position, and the rest as written. It stays as it is if no spelling does
        that, as for one byte of a character."""
        ids, clean = self.encode(text), normalize(text)
        ids[position] = token
        word = self.decode([token])
        for start, stop in self.splitter.spans(clean)[position : position + 1]:
            for spelling in (word.strip().removeprefix("##"), word, f" {word}", f"{word} ", f" {word} "):
                edited = clean[:start] + spelling + clean[stop:]
                if [self._ids.get(piece, self.unknown_token) for piece in self.split(edited)] == ids:
                    return edited
        return text

    def to_json(self) -> str:
        """Everything that from_json needs, a Hugging Face tokenizer's definition included."""
        return json.dumps(
            {
                "kind": self.kind,
                "settings": self.splitter.settings(),
                "ends": self._ends,
                "unknown": self._unknown,
                "vocabulary": self.vocabulary,
            }
        )

    @classmethod
    def from_json(cls, text: str) -> "Tokenizer":
        try:
            saved = json.loads(text)
            return cls(KINDS[saved["kind"]](**saved["settings"]), saved["vocabulary"], saved["ends"], saved["unknown"])
        except InputError:
            raise
        except Exception as error:  # Hugging Face's parser raises plain Exception
            raise InputError(f"the saved tokenizer is damaged: {error!r:.200}") from None

    def __repr__(self) -> str:
        return f"Tokenizer(kind={self.kind!r}, vocab_size={self.vocab_size})"
