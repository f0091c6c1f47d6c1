import pytest
import torch

from seqirl.data import load_corpus
from seqirl.errors import InputError
from seqirl.metrics import copied_share, distinct_share


def test_shares_ignore_what_follows_the_end():
    samples = torch.tensor([[1, 0, 0], [1, 0, 7], [1, 2, 0], [1, 2, 3]])
    assert distinct_share(samples) == 1
    assert distinct_share(samples, end_token=0) == 0.75
    assert copied_share(samples, [[1], [1, 2, 3, 4]], end_token=0) == 0.5


def test_a_split_stands_for_its_rows():
    corpus = load_corpus([f"w{i}" + " x" * i for i in range(20)])
    end = corpus.tokenizer.end_token
    assert copied_share(corpus.train.padded(length=40), corpus.train, end_token=end) == 1
    assert copied_share(corpus.validation, corpus.train) == 0


def test_no_samples():
    with pytest.raises(InputError, match="no samples"):
        distinct_share([])
