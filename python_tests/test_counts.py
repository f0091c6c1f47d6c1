import random
from collections import Counter

import numpy as np
import pytest
import torch

from seqirl import counts, ops
from seqirl.data import Sequences

END = 4


def sequences(rows):
    return Sequences(np.concatenate(rows), np.array([len(row) for row in rows]), END + 1, END)


def windows(row, t):
    return [tuple([None] * 3 + row)[t + 4 - size : t + 4] for size in (2, 3, 4)]


@pytest.mark.parametrize("seed", range(4))
def test_scores_and_rows_match_counting_by_hand(device, seed):
    rng = random.Random(seed)
    data, asked = ([[*rng.choices(range(END), k=rng.randrange(6)), END] for _ in range(n)] for n in (300, 50))
    seen = Counter(window for row in data for t in range(len(row)) for window in windows(row, t))
    tokens = sequences(asked).padded(length=9).to(device)
    counted = counts.WindowCounts(sequences(data), tokens.device)
    for row, scores in zip(asked, counted.support(counts.window_keys(tokens)).mean(2).tolist(), strict=True):
        found = [[max(0, seen[window] - 0.8) for window in windows(row, t)] for t in range(len(row))]
        assert scores[: len(row)] == pytest.approx([sum(c / (c + 4) for c in each) / 3 for each in found], abs=1e-6)
    held = counted.holds(counts.row_keys(tokens, ops.sequence_mask(tokens, END)))
    assert held.tolist() == [row in data for row in asked]


def test_shapes_name_the_tokens_that_repeat():
    assert counts.shapes(torch.tensor([[0, 0, 0, 1, 0, 2, 3, 0]])).tolist() == [[0, 1, 3, 0, 6, 0, 0, 4]]


def test_the_recurring_share_leaves_out_the_start_of_a_row():
    data = sequences([[0, 1, 2, END], [0, 1, 2, 3, END], [0, END]])
    assert counts.WindowCounts(data, torch.device("cpu")).recurring == 2 / 5
