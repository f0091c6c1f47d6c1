"""What a run trains on: a corpus, or an oracle and its samples. The run keeps a copy."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from seqirl.config import Config, OracleOptions
from seqirl.data import Corpus, Sequences, Tokenizer, load_corpus
from seqirl.data.readers import Source
from seqirl.models import Generator
from seqirl.pretrained import load_tokenizer
from seqirl.run.files import checksum, read_tensors, write_tensors
from seqirl.run.oracles import SUFFIXES, random_oracle, read_oracle
from seqirl.run.seeding import seeded
from seqirl.run.weights import StageFile, describe

_SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Dataset:
    corpus: Corpus
    fingerprint: str
    """Equal for equal data, wherever it lies."""
    oracle: Generator | None = None

    @classmethod
    def from_source(cls, source: Source | Corpus, config: Config) -> "Dataset":
        """From "oracle", an oracle's file, a Corpus, or anything that load_corpus reads."""
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        if name == "oracle" or name.endswith(SUFFIXES):
            with seeded(config.data_seed, "oracle"):
                oracle = random_oracle(config.oracle) if name == "oracle" else read_oracle(Path(name).expanduser())
                return cls.from_oracle(oracle, config.oracle, config.data_seed)
        if isinstance(source, Corpus):
            corpus = source
        else:
            tokenizer = load_tokenizer(config.model.source) if config.model.source else None
            corpus = load_corpus(source, config.data, config.data_seed, tokenizer)
        return cls(corpus, checksum(_tensors(corpus), corpus.tokenizer.vocabulary))

    @classmethod
    def from_oracle(cls, oracle: Generator, options: OracleOptions, seed: int) -> "Dataset":
        tokenizer = Tokenizer.for_ids(oracle.head.out_features)

        def draw(n: int) -> Sequences:
            tokens = oracle.sample(n, options.length).flatten().numpy()
            return Sequences(tokens, np.full(n, options.length), tokenizer.vocab_size, None)

        held_out = max(2, options.sequences // 10)
        with seeded(seed, "sequences"):
            splits = draw(options.sequences), draw(held_out), draw(held_out)
        details = {
            "format": "oracle",
            "tokens": sum(map(len, splits)) * options.length,
            "examples": [tokenizer.decode(row) for row in splits[0].padded(slice(5))],
        }
        # Of the oracle and not of its samples, which differ between the kernels and the reference.
        fingerprint = checksum(oracle.state_dict(), [options.sequences, options.length, seed])
        return cls(Corpus(*splits, tokenizer, details), fingerprint, oracle)

    def write(self, directory: Path) -> None:
        if self.oracle is not None:
            StageFile(describe(self.oracle), self.oracle.state_dict()).write(directory / "oracle.safetensors")
        description = {"fingerprint": self.fingerprint, "details": self.corpus.details, "oracle": bool(self.oracle)}
        write_tensors(directory / "data.safetensors", _tensors(self.corpus), description)

    @classmethod
    def read(cls, directory: Path, tokenizer: Tokenizer) -> "Dataset":
        tensors, description = read_tensors(directory / "data.safetensors")

        def split(name: str) -> Sequences:
            tokens, lengths = tensors[f"{name}.tokens"].numpy(), tensors[f"{name}.lengths"].numpy()
            return Sequences(tokens, lengths, tokenizer.vocab_size, tokenizer.end_token)

        test = split("test") if "test.tokens" in tensors else None
        corpus = Corpus(split("train"), split("validation"), test, tokenizer, description["details"])
        oracle = StageFile.read(directory / "oracle.safetensors").build() if description["oracle"] else None
        return cls(corpus, description["fingerprint"], oracle)

    def to(self, device: torch.device) -> "Dataset":
        return dataclasses.replace(self, oracle=self.oracle and self.oracle.to(device))


def _tensors(corpus: Corpus) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    for name in _SPLITS:
        if (split := getattr(corpus, name)) is not None:
            tokens = torch.frombuffer(bytearray().join(split.row_keys()), dtype=torch.int32)
            tensors |= {f"{name}.tokens": tokens, f"{name}.lengths": split.lengths}
    return tensors
