"""Rewards as a metric: the scores of whole sequences, their windows and their tokens."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from seqirl.errors import InputError
from seqirl.ops import sequence_mask

Row = Sequence[int]
"""A sequence's ids without padding, but with its end token if it has one."""


def unpadded(tokens: torch.Tensor, end_token: int | None) -> list[list[int]]:
    lengths = sequence_mask(tokens, end_token).sum(1).tolist()
    return [row[:length] for row, length in zip(tokens.tolist(), lengths, strict=True)]


class Explanation(NamedTuple):
    score: float
    tokens: np.ndarray  # for each token, the mean score of the windows that hold it
    disliked: list[
        tuple[int, int, float]
    ]  # (start, stop, score): the shortest reward's worst windows, none overlapping


@dataclass(frozen=True)
class Scorer:
    """Scores rows as training saw them. Each reward has `.score(tokens)` and `.window`, None for whole rows."""

    rewards: Sequence[Any]
    scales: Sequence[float]
    length: int
    end_token: int | None
    device: torch.device

    def windows(self, reward: Any, rows: Sequence[Row]) -> list[np.ndarray]:
        """For each row, the scores of the windows that start inside it."""
        window = reward.window or self.length
        by_width = defaultdict(list)  # Rows of one width go together, so that no other window is scored.
        for i, row in enumerate(rows):
            padding = 0 if self.end_token is None else min(window - 1, max(0, self.length - len(row)))
            if len(row) + padding < window:
                raise InputError(f"a sequence of {len(row)} tokens is shorter than the reward's window of {window}")
            by_width[len(row) + padding].append(i)
        scores: dict[int, np.ndarray] = {}
        for width, members in by_width.items():
            padded = [[*rows[i], *[self.end_token] * (width - len(rows[i]))] for i in members]
            scored = reward.score(torch.tensor(padded, device=self.device))
            scores.update(zip(members, scored.view(len(members), -1).cpu().numpy(), strict=True))
        return [scores[i] for i in range(len(rows))]

    def each(self, rows: Sequence[Row]) -> np.ndarray:
        """[rewards, rows]: the mean score of each row's windows."""
        means = [[scores.mean() for scores in self.windows(reward, rows)] for reward in self.rewards]
        return np.array(means, dtype=np.float64).reshape(len(self.rewards), len(rows))

    def mix(self, scores: np.ndarray) -> np.ndarray:
        """The mean over the first axis, which runs over the rewards, weighted by their scales."""
        return np.asarray(self.scales) @ scores / (np.abs(self.scales).sum() or 1)

    def sequences(self, rows: Sequence[Row]) -> np.ndarray:
        """One score for each row."""
        return self.mix(self.each(rows))

    def explain(self, rows: Sequence[Row], threshold: float = 0.5) -> list[Explanation]:
        """Each row's score, with where it comes from."""
        sizes = [reward.window or self.length for reward in self.rewards]
        shortest, result = sizes.index(min(sizes)), []
        for row, *scores in zip(rows, *(self.windows(reward, rows) for reward in self.rewards), strict=True):
            score = self.mix(np.array([windows.mean() for windows in scores], dtype=np.float64))
            tokens = self.mix(np.stack([_spread(w, size)[: len(row)] for w, size in zip(scores, sizes, strict=True)]))
            result.append(Explanation(float(score), tokens, _worst(scores[shortest], min(sizes), len(row), threshold)))
        return result


def _spread(scores: np.ndarray, window: int) -> np.ndarray:
    return np.convolve(scores, np.ones(window)) / np.convolve(np.ones_like(scores), np.ones(window))


def _worst(scores: np.ndarray, window: int, length: int, threshold: float) -> list[tuple[int, int, float]]:
    spans: list[tuple[int, int, float]] = []
    for start in scores.argsort(kind="stable").tolist():
        if scores[start] < threshold and all(abs(start - other) >= window for other, _, _ in spans):
            spans.append((start, min(start + window, length), float(scores[start])))
    return sorted(spans)
