"""Two-stage generation: a short reward finds the local faults of finished rows, and the generator mends them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqirl.errors import InputError
from seqirl.models import LanguageModel
from seqirl.run.scoring import Row, Scorer

_PROPOSALS = 8  # for each token of a faulty window
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Likelihood:
    """A generator as a reward, for runs that have no short one: the mean log-probability of a window's tokens."""

    generator: LanguageModel
    window: int

    @torch.no_grad()
    def score(self, tokens: Tensor) -> Tensor:
        blocks = tokens.split(max(1, 4_096 // tokens.shape[1]))
        return torch.cat([self.generator.log_prob(rows) for rows in blocks]).unfold(1, self.window, 1).mean(2)


@dataclass(frozen=True)
class Repairer:
    generator: LanguageModel
    judge: Scorer
    """Of one reward."""
    real: Sequence[Row]
    """Held-out rows, which tell how low a sound row's worst window can score."""
    barred: Sequence[int | None]
    """Tokens that are never written."""

    def __call__(self, rows: Sequence[Row], edits: int, false_alarms: float, kept: int = 0) -> list[list[int]]:
        """Up to `edits` times, replace one token of each row's worst window, if that is a fault.

        A fault scores so low that only this share of the real rows has one. The generator proposes from what comes
        before, and the judge takes the proposal that it scores highest, if that beats the row. Lengths stay, as do
        the first `kept` tokens.
        """
        if edits < 0 or not 0 <= false_alarms <= 1:
            raise InputError(f"edits must be at least 0 and false alarms from 0 to 1, not {edits} and {false_alarms}")
        worst = [scores.min() for scores in self._windows(self.real)]
        threshold = float(np.quantile(worst, false_alarms, method="lower"))
        mended = [list(row) for row in rows]
        for first in range(0, len(mended), _ROWS_AT_ONCE):
            for _ in range(edits):
                self._edit(mended[first : first + _ROWS_AT_ONCE], threshold, kept)
        return mended

    def _windows(self, rows: Sequence[Row]) -> list[np.ndarray]:
        return self.judge.windows(self.judge.rewards[0], rows)

    def _edit(self, rows: Sequence[list[int]], threshold: float, kept: int) -> None:
        scores = self._windows(rows)
        places = [(i, t) for i, row in enumerate(rows) for t in self._faulty(row, scores[i], threshold, kept)]
        trials = [
            (i, [*rows[i][:t], token, *rows[i][t + 1 :]])
            for (i, t), tokens in self._proposals(rows, places).items()
            for token in sorted(tokens - {rows[i][t], *self.barred})
        ]
        best = [windows.mean() for windows in scores]
        for (i, trial), windows in zip(trials, self._windows([trial for _, trial in trials]), strict=True):
            if windows.mean() > best[i]:
                rows[i][:], best[i] = trial, windows.mean()

    def _faulty(self, row: Row, scores: np.ndarray, threshold: float, kept: int) -> range:
        """The positions that may change in the worst window that has any."""
        window = self.judge.rewards[0].window
        first, last = max(0, kept - window + 1), len(row) - (row[-1] == self.judge.end_token)
        if not len(open_scores := scores[first:last]) or open_scores.min() >= threshold:
            return range(0)
        start = first + int(open_scores.argmin())
        return range(max(start, kept), min(start + window, last))

    def _proposals(self, rows: Sequence[Row], places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], set[int]]:
        """Tokens that the generator draws for each (row, position). Places at one position go together."""
        found: dict[tuple[int, int], set[int]] = {}
        for t in sorted({t for _, t in places}):
            group = [place for place in places if place[1] == t]
            heads = torch.tensor([rows[i][:t] for i, _ in group], device=self.generator.device)
            prefixes = heads.repeat_interleave(_PROPOSALS, 0) if t else None
            drawn = self.generator.sample(len(group) * _PROPOSALS, t + 1, prefix=prefixes)[:, t].view(len(group), -1)
            found |= dict(zip(group, map(set, drawn.tolist()), strict=True))
        return found
