"""Open a run directory. docs/runs.md defines its format."""

import functools
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqirl.counts import WindowCounts
from seqirl.data import Tokenizer
from seqirl.errors import InputError
from seqirl.models import PartialReward, RecoveredReward
from seqirl.run.dataset import Dataset
from seqirl.run.devices import choose_device
from seqirl.run.files import damaged, read_json
from seqirl.run.repair import repair
from seqirl.run.scoring import Row, Scorer, unpadded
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
        return [self.tokenizer.decode(row) for row in self.repair_rows(rows, repair, kept=len(start))]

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

    def repair(self, texts: Iterable[str], edits: int = 2, threshold: float | None = None) -> list[str]:
        """Each text with up to `edits` faulty tokens replaced; follows torch.manual_seed."""
        texts = [texts] if isinstance(texts, str) else list(texts)
        rows, tokenizer, repaired = [self.encode(text) for text in texts], self.tokenizer, []
        for text, old, new in zip(texts, rows, self.repair_rows(rows, edits, threshold), strict=True):
            # The text's own pieces, so that an unknown word stays as it was written.
            changes = zip(tokenizer.split(text), tokenizer.pieces(new), old, new, strict=False)
            pieces = [written if before == after else proposed for written, proposed, before, after in changes]
            repaired.append(text if old == new else tokenizer.splitter.join(pieces))
        return repaired

    def repair_rows(
        self, rows: list[list[int]], edits: int = 2, threshold: float | None = None, kept: int = 0
    ) -> list[list[int]]:
        """The same for ids. The judge is the shortest partial reward, or without one the counts of the data."""
        if edits < 0:
            raise InputError(f"the number of edits must be at least 0, not {edits}")
        if not edits:
            return rows
        reward = self._fault_finder
        if threshold is None:
            threshold = 0.01 if isinstance(reward, WindowCounts) else 0.5
        judge = Scorer([reward], [1.0], self.length, self.tokenizer.end_token, self.device)
        barred = self.tokenizer.end_token, self.tokenizer.unknown_token
        blocks = (rows[first : first + 256] for first in range(0, len(rows), 256))
        return [row for block in blocks for row in repair(block, self.generator, judge, edits, threshold, barred, kept)]

    @functools.cached_property
    def _fault_finder(self) -> PartialReward | WindowCounts:
        short = [r for r in self.rewards if isinstance(r, PartialReward) and r.window < self.length]
        return min(short, key=lambda r: r.window) if short else WindowCounts(self.dataset.corpus.train, self.device)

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
