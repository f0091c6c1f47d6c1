"""Bytes to text, and text to one spelling, so that a file reads the same whichever program saved it."""

import re
import unicodedata

import charset_normalizer

from seqirl.errors import InputError

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\ufeff\u200b\u00ad\ud800-\udfff]")  # terminal colours first
_ODD_SPACE = re.compile(r"[^\S \t]")


def decode(data: bytes, name: str) -> tuple[str, str]:
    """The text of a file, with \\n for every line ending, and the name of its encoding."""
    # No threshold on how natural the text looks, since molecules and ids do not.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=float("inf"), preemptive_behaviour=False
    )
    # Nearly any bytes are valid Windows-1252, so it comes last.
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or _CONTROL.search(text := str(match)):
        raise InputError(f"{name} is binary, or text in another encoding than UTF-8, UTF-16 or Windows-1252")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), match.encoding


def normalize(text: str) -> str:
    """Compose accents, drop invisible characters, and turn no-break spaces and line breaks into spaces."""
    if text.isascii() and text.isprintable():
        return text
    return unicodedata.normalize("NFC", _ODD_SPACE.sub(" ", _INVISIBLE.sub("", text)))
