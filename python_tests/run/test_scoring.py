import pytest
import torch

import seqirl
from seqirl.ops import CustomReward
from seqirl.run.scoring import Scorer, unpadded

CPU = torch.device("cpu")


def test_rows_score_as_they_do_padded_in_training():
    torch.manual_seed(0)
    rewards = [seqirl.PartialReward(6, window, filters={1: 4, 2: 4}) for window in (3, 7)]
    tokens = torch.tensor([[1] * 7, [2, 3, 1, 1, 1, 1, 1], [2, 3, 4, 5, 2, 1, 1], [2, 3, 4, 5, 2, 3, 4]])
    short, whole = (reward.score(tokens) for reward in rewards)
    expected = [(3 * short[i, :n].mean() + whole[i, 0]).item() / 4 for i, n in enumerate([1, 3, 5, 5])]
    assert Scorer(rewards, [3, 1], 7, 1, CPU).sequences(unpadded(tokens, 1)) == pytest.approx(expected, abs=1e-3)


def test_explanations_point_at_the_fault():
    lowest = CustomReward(lambda tokens: tokens.unfold(1, 2, 1).amin(2) / 10, 2)
    (explanation,) = Scorer([lowest], [1.0], 6, None, CPU).explain([[9, 9, 1, 9, 8, 4]])
    assert explanation.score == pytest.approx(0.46)
    assert explanation.tokens == pytest.approx([0.9, 0.5, 0.1, 0.45, 0.6, 0.4])
    assert explanation.disliked == [(1, 3, pytest.approx(0.1)), (4, 6, pytest.approx(0.4))]
