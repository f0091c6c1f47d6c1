import numpy as np
import pytest
import torch

from seqirl.data import Sequences
from seqirl.training.batches import Batches


@pytest.mark.parametrize("by_length", [False, True])
def test_each_pass_holds_every_row_without_spare_padding(by_length):
    lengths = np.arange(30) % 7 + 1
    split = Sequences(np.repeat(np.arange(30), lengths), lengths, 31, 30)
    batches = Batches(split, 4, 8, torch.device("cpu"), "key", margin=2, by_length=by_length)
    passes = [[batches[step] for step in range(start, start + 8)] for start in (0, 8)]
    orders = [torch.cat([batch[:, 0] for batch in each]).tolist() for each in passes]
    assert set(orders[0]) == set(orders[1]) == set(range(30))
    assert orders[0] != orders[1]
    assert all(batch.shape == (4, min(8, (batch != 30).sum(1).max() + 2)) for batch in passes[0])
    assert torch.equal(batches[3], passes[0][3])
