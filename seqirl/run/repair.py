"""Two-stage generation: a short reward finds the local faults of finished rows, and the generator mends them."""

from collections.abc import Sequence

import numpy as np
import torch

from seqirl.models import LanguageModel
from seqirl.run.scoring import Row, Scorer

_PROPOSALS = 8  # for each token of a faulty window


def repair(
    rows: Sequence[Row],
    generator: LanguageModel,
    judge: Scorer,
    edits: int,
    threshold: float,
    barred: Sequence[int | None],
    kept: int = 0,
) -> list[list[int]]:
    """Up to `edits` times, replace one token of each row's worst window, if that scores below the threshold.

    The generator proposes from what comes before, and the judge's one reward takes the proposal that it scores
    highest, if that beats the row. Lengths stay, as do the first `kept` tokens, and no `barred` token is written.
    """
    (reward,), mended = judge.rewards, [list(row) for row in rows]
    for _ in range(edits):
        scores = judge.windows(reward, mended)
        places = [
            (i, t)
            for i, windows in enumerate(scores)
            for t in _faulty(mended[i], windows, reward.window, threshold, kept, judge.end_token)
        ]
        trials = [
            (i, [*mended[i][:t], token, *mended[i][t + 1 :]])
            for (i, t), tokens in _proposals(generator, mended, places).items()
            for token in sorted(tokens - {mended[i][t], *barred})
        ]
        best = [windows.mean() for windows in scores]
        for (i, trial), score in zip(trials, judge.each([trial for _, trial in trials])[0], strict=True):
            if score > best[i]:
                mended[i], best[i] = trial, score
    return mended


def _faulty(row: Row, scores: np.ndarray, window: int, threshold: float, kept: int, end_token: int | None) -> range:
    """The positions that may change in the worst window that has any."""
    last = len(row) - (row[-1] == end_token)
    first = max(0, kept - window + 1)
    if not len(open_scores := scores[first:last]) or open_scores.min() >= threshold:
        return range(0)
    start = first + int(open_scores.argmin())
    return range(max(start, kept), min(start + window, last))


def _proposals(
    generator: LanguageModel, rows: Sequence[Row], places: Sequence[tuple[int, int]]
) -> dict[tuple[int, int], set[int]]:
    """Tokens that the generator draws for each (row, position). Places at one position go together."""
    found: dict[tuple[int, int], set[int]] = {}
    for t in sorted({t for _, t in places}):
        group = [place for place in places if place[1] == t]
        prefixes = torch.tensor([rows[i][:t] for i, _ in group]).repeat_interleave(_PROPOSALS, 0) if t else None
        drawn = generator.sample(len(group) * _PROPOSALS, t + 1, prefix=prefixes)[:, t].view(len(group), -1)
        found |= dict(zip(group, map(set, drawn.tolist()), strict=True))
    return found
