"""Turn files, strings and token ids into training splits and a tokenizer."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqirl.data.corpus import Corpus as Corpus
    from seqirl.data.corpus import load_corpus as load_corpus
    from seqirl.data.options import DataOptions as DataOptions
    from seqirl.data.readers import Texts as Texts
    from seqirl.data.readers import read_texts as read_texts
    from seqirl.data.sequences import Sequences as Sequences
    from seqirl.data.tokenizer import Tokenizer as Tokenizer

# Names load on first use, so that the command line reads DataOptions without importing torch or NumPy.
_HOMES = {
    "Corpus": "corpus",
    "load_corpus": "corpus",
    "DataOptions": "options",
    "Texts": "readers",
    "read_texts": "readers",
    "Sequences": "sequences",
    "Tokenizer": "tokenizer",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
