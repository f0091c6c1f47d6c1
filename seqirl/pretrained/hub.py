"""Load from a Hugging Face name or folder, running no code that it names."""

import json
from pathlib import Path
from types import ModuleType
from typing import Any

from seqirl.data import Tokenizer
from seqirl.data.splitters import HuggingFace
from seqirl.errors import InputError


def library() -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise InputError('a pretrained model needs `pip install "seqirl[transformers]"`') from None
    return transformers


def locate(name: str) -> str:
    """A folder's full path, so that a run finds it from anywhere; a name on the hub stays as it is."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def load(kind: str, name: str, **options: Any) -> Any:
    """`kind` is one of the library's Auto classes."""
    transformers = library()
    try:
        return getattr(transformers, kind).from_pretrained(locate(name), trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot load {name}: {reason:.200} Give a model's name on huggingface.co, or a folder that"
            " `hf download NAME --local-dir FOLDER` has filled"
        ) from None


def load_tokenizer(name: str) -> Tokenizer:
    """With the model's own ids, and its own tokens for a sequence's start and end."""
    own = load("AutoTokenizer", name)
    end = next((token for token in (own.eos_token_id, own.sep_token_id) if token is not None), None)
    if end is None or not hasattr(own, "backend_tokenizer"):
        raise InputError(f"{name} needs a tokenizer.json, with an end or a separator token")
    start = next(token for token in (own.bos_token_id, own.cls_token_id, end) if token is not None)
    definition = json.loads(own.backend_tokenizer.to_str())
    # So that no text spells the two.
    definition["added_tokens"] = [token for token in definition["added_tokens"] if token["id"] not in (start, end)]
    vocabulary = own.convert_ids_to_tokens(list(range(len(own))))
    return Tokenizer(HuggingFace(json.dumps(definition)), vocabulary, (start, end))


def check_positions(config: Any, needed: int) -> None:
    if needed > (limit := getattr(config, "max_position_embeddings", None) or needed):
        raise InputError(
            f"a sequence needs {needed} positions and the model has {limit}: lower --data.max-length, and set"
            " --data.overlong to cut or skip"
        )
