"""Open a run directory. docs/runs.md defines its format."""

import functools
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqirl.config import FALSE_ALARMS
from seqirl.data import Tokenizer
from seqirl.errors import InputError
from seqirl.models import PartialReward, RecoveredReward
from seqirl.run.dataset import Dataset
from seqirl.run.devices import choose_device
from seqirl.run.files import damaged, read_json
from seqirl.run.repair import Likelihood, Repairer
from seqirl.run.scoring import Row, Scorer, unpadded
from seqirl.run.seeding import permutation
from seqirl.run.weights import StageFile

FORMAT = 1
MANIFEST, CONFIG, TOKENIZER = "run.json", "config.toml", "tokenizer.json"
METRICS, RESULTS, REPORT, TENSORBOARD = "metrics.jsonl", "results.json", "report.html", "tensorboard"

_MANIFEST_TYPES = {
    "method": str,
    "source": str,
    "fingerprint": str,
    "tokenizer_sha256": str,
    "length": int,
    "generators": dict,
    "rewards": dict,
}


def stage_path(directory: Path, stage: str) -> Path:
    return directory / f"{stage}.safetensors"


def stage_names(manifest: dict[str, Any]) -> list[str]:
    """In the order of training."""
    first, *later = manifest["generators"].values()
    return [first, *manifest["rewards"], *later]


def read_manifest(directory: Path) -> dict[str, Any]:
    path = directory / MANIFEST
    if not path.exists():
        raise InputError(
            f"{directory} is not a run: " + (f"it has no {MANIFEST}" if directory.exists() else "not found")
        )
    manifest = read_json(path)
    if not isinstance(version := manifest.get("format"), int):
        raise damaged(path, "it names no format")
    if version > FORMAT:
        raise InputError(f"{directory} has format {version}, newer than this release's {FORMAT}: upgrade seqirl")
    for key, kind in _MANIFEST_TYPES.items():
        if not isinstance(manifest.get(key), kind):
            raise damaged(path, f"{key!r} is missing or of the wrong type")
    if not manifest["generators"] or not all(str(name).replace("-", "").isalnum() for name in stage_names(manifest)):
        raise damaged(path, "its stages are not plain names")
    if manifest["length"] < 1 or not all(isinstance(scale, int | float) for scale in manifest["rewards"].values()):
        raise damaged(path, "its length or a reward's scale is impossible")
    return manifest


class Run:
    """A trained run. If it was interrupted, its models are the best so far."""

    def __init__(self, directory: str | os.PathLike[str], device: str | torch.device = "cpu") -> None:
        self.directory = Path(directory).expanduser()
        self.manifest = read_manifest(self.directory)
        self.device = choose_device(device)
        self.method: str = self.manifest["method"]
        self.length: int = self.manifest["length"]
        self.tokenizer = read_tokenizer(self.directory, self.manifest)
        names = stage_names(self.manifest)
        paths = {name: stage_path(self.directory, name) for name in names}
        # Only an unfinished run may lack a stage, and only its last ones.
        while paths and not paths[names[len(paths) - 1]].exists() and not (self.directory / RESULTS).exists():
            paths.popitem()
        if not paths:
            raise InputError(f"{directory} has no weights yet: continue it with `seqirl train --resume`")
        self.stages = {name: StageFile.read(path) for name, path in paths.items()}
        self.finished = len(paths) == len(names) and all(stage.finished for stage in self.stages.values())
        models = {name: stage.build().to(self.device) for name, stage in self.stages.items()}
        self.generators: dict[str, Any] = {
            label: models[name] for label, name in self.manifest["generators"].items() if name in models
        }
        """By method: the MLE model, then what was trained from it."""
        self.generator = list(self.generators.values())[-1]
        self.rewards: list[Any] = [models[name] for name in self.manifest["rewards"] if name in models]
        self.scales: list[float] = list(self.manifest["rewards"].values())[: len(self.rewards)]
        if "iq" in self.stages:
            self.rewards, self.scales = [RecoveredReward(self.generator, self.stages["iq"].recipe["gamma"])], [1.0]

    @functools.cached_property
    def dataset(self) -> Dataset:
        """The run's own copy of its data."""
        return read_dataset(self.directory).to(self.device)

    @property
    def results(self) -> list[dict[str, Any]]:
        """The final figures: a row for each generator and temperature, and one for the real data."""
        path = self.directory / RESULTS
        if not path.exists():
            raise InputError(f"{self.directory} is not finished: continue it with `seqirl train --resume`")
        if not isinstance(rows := read_json(path).get("rows"), list):
            raise damaged(path, "it has no rows")
        return rows

    @property
    def scorer(self) -> Scorer:
        if not self.rewards:
            raise InputError(f"{self.directory} has no learned reward: it needs a method such as anchored or iq")
        return Scorer(self.rewards, self.scales, self.length, self.tokenizer.end_token, self.device)

    def encode(self, text: str) -> list[int]:
        """A whole sequence's ids, with the end token if the run has one."""
        end = self.tokenizer.end_token
        return self.tokenizer.encode(text) + ([] if end is None else [end])

    def sample(
        self, n: int = 1, temperature: float = 1.0, prefix: str = "", best_of: int = 1, repair: int = 0
    ) -> list[str]:
        """Texts from the generator; follows torch.manual_seed.

        Each is the reward's choice among `best_of` draws, with up to `repair` tokens after the prefix then replaced.
        """
        start = self.tokenizer.encode(prefix, strict=True)
        rows = self.draw(n, temperature, start, best_of)
        if repair:
            rows = self.repairer(rows, repair, FALSE_ALARMS, kept=len(start))
        return [self.tokenizer.decode(row) for row in rows]

    def draw(self, n: int, temperature: float = 1.0, prefix: Row = (), best_of: int = 1) -> list[list[int]]:
        """Samples as ids, each with its end token."""
        if n < 0 or best_of < 1:
            raise InputError(f"n must be at least 0 and best_of at least 1, not {n} and {best_of}")
        check_temperature(temperature)
        if len(prefix) > self.length:
            raise InputError(
                f"the prefix has {len(prefix)} tokens, but this run's sequences have at most {self.length}"
            )
        tokens = self.generator.sample(n * best_of, self.length, temperature, list(prefix) or None)
        rows = unpadded(tokens, self.tokenizer.end_token)
        if best_of > 1:
            winners = self.scorer.sequences(rows).reshape(n, best_of).argmax(1)
            rows = [rows[i * best_of + winner] for i, winner in enumerate(winners)]
        return rows

    def repair(self, texts: Iterable[str], edits: int = 2, false_alarms: float = FALSE_ALARMS) -> list[str]:
        """Each text with up to `edits` faulty tokens replaced, and the rest as written; follows torch.manual_seed.

        `false_alarms` is the share of real held-out sequences in which it would find a fault.
        """
        texts = [texts] if isinstance(texts, str) else list(texts)
        rows = [self.encode(text) for text in texts]
        for i, new in enumerate(self.repairer(rows, edits, false_alarms)):
            for position in np.flatnonzero(np.not_equal(rows[i], new)).tolist():
                texts[i] = self.tokenizer.replace(texts[i], position, new[position])
        return texts

    @functools.cached_property
    def repairer(self) -> Repairer:
        """The first stage's generator proposes. The shortest partial reward judges, or else that generator."""
        generator, tokenizer = next(iter(self.generators.values())), self.tokenizer
        short = [r for r in self.rewards if isinstance(r, PartialReward) and r.window < self.length]
        reward = min(short, key=lambda r: r.window) if short else Likelihood(generator, min(2, self.length))
        validation = self.dataset.corpus.validation
        real = validation.select(permutation(len(validation), "subset")[:500]).tolist()
        judge = Scorer([reward], [1.0], self.length, tokenizer.end_token, self.device)
        return Repairer(generator, judge, real, (tokenizer.end_token, tokenizer.unknown_token))

    def score(self, texts: Iterable[str]) -> np.ndarray:
        """The learned metric of each text: from 0 to 1, or for IQ-Learn its mean reward per token."""
        return self.scorer.sequences([self.encode(text) for text in ([texts] if isinstance(texts, str) else texts)])

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r}, method={self.method!r}, finished={self.finished})"


def load(directory: str | os.PathLike[str], device: str | torch.device = "cpu") -> Run:
    """Open a run: `.generator`, `.rewards` and `.tokenizer`. No pickle is read, and no code that the run names."""
    return Run(directory, device)


def check_temperature(temperature: float) -> None:
    if not 1e-6 <= temperature <= 1e6:
        raise InputError(f"temperature must be from 1e-6 to 1e6, not {temperature}")


def text_checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def read_tokenizer(directory: Path, manifest: dict[str, Any]) -> Tokenizer:
    path = directory / TOKENIZER
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        raise damaged(path, error) from None
    if text_checksum(text) != manifest["tokenizer_sha256"]:
        raise damaged(path, "its checksum does not match")
    return Tokenizer.from_json(text)


def read_dataset(directory: Path) -> Dataset:
    return Dataset.read(directory, read_tokenizer(directory, read_manifest(directory)))
