import copy

import pytest
import torch

from seqirl.data import load_corpus
from seqirl.errors import InputError
from seqirl.metrics import entropy, likelihood, nll, oracle_nll
from seqirl.models import Generator


def by_hand(generator, rows, temperature):
    """NLL and entropy per token, one unpadded row at a time, in float64."""
    model = copy.deepcopy(generator).double().requires_grad_(False)
    losses, entropies = [], []
    for row in rows:
        states, _ = model.lstm(model.embedding(torch.tensor([generator.start_token, *row[:-1]])))
        logits = model.head(states) / temperature
        if generator.end_token is not None:
            logits[:, generator.start_token] = -torch.inf
        distribution = torch.distributions.Categorical(logits=logits)
        losses += (-distribution.log_prob(torch.tensor(row))).tolist()
        entropies += distribution.entropy().tolist()
    return sum(losses) / len(losses), sum(entropies) / len(entropies)


@pytest.mark.parametrize("temperature", [1.0, 0.3])
def test_rows_that_end(temperature, monkeypatch):
    monkeypatch.setattr(likelihood, "_BATCH_TOKENS", 25)
    torch.manual_seed(0)
    corpus = load_corpus([f"w{i % 5}" + " x y" * (i % 7) for i in range(30)])
    tokenizer = corpus.tokenizer
    generator = Generator(tokenizer.vocab_size, 6, 7, start_token=tokenizer.start_token, end_token=tokenizer.end_token)
    expected = by_hand(generator, corpus.train.tolist(), temperature)
    for tokens in (corpus.train, corpus.train.padded(), corpus.train.padded(length=40).int().numpy()):
        measured = nll(generator, tokens, temperature), entropy(generator, tokens, temperature)
        assert measured == pytest.approx(expected, rel=1e-4)
    assert generator.training


def test_oracle_nll():
    torch.manual_seed(0)
    oracle, samples = Generator(11, 4, 5), torch.randint(11, (9, 6))
    assert oracle_nll(oracle, samples) == pytest.approx(by_hand(oracle, samples.tolist(), 1)[0], rel=1e-4)


@pytest.mark.parametrize("tokens", [torch.zeros(0, 3, dtype=torch.int64), torch.zeros(2, 3), torch.tensor([1])])
def test_bad_tokens(tokens):
    with pytest.raises(InputError):
        nll(Generator(5, 4, 4), tokens)
