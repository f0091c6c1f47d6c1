"""The models' formulas in float64 on the CPU, written without seqirl's ops, and helpers to compare with them."""

import copy
import itertools

import torch
from scipy import stats

import seqirl


def make_generator(vocab, embed, hidden, layers=1, scale=1.0, device="cpu", **options):
    """A generator whose distributions are far from uniform and depend strongly on the prefix."""
    generator = seqirl.Generator(vocab, embed, hidden, layers, **options)
    for weight in generator.lstm.parameters():
        torch.nn.init.normal_(weight, std=2 / hidden**0.5)
    torch.nn.init.normal_(generator.head.weight, std=3 * scale / hidden**0.5)
    torch.nn.init.normal_(generator.head.bias, std=scale / 2)
    return generator.to(device).eval()


def make_reward(vocab, window, embed=8, filters=None, spread=3.0, device="cpu"):
    """A reward whose logits are centred, with standard deviation `spread`."""
    reward = seqirl.PartialReward(vocab, window, embed, filters or {1: 5, window: 7}).eval()
    with torch.no_grad():
        logits = window_logits(reward, torch.randint(vocab, (64, window)))
        reward.out.bias -= logits.mean()
        for weight in reward.out.parameters():
            weight *= spread / logits.std().clamp(min=1e-3)
    return reward.to(device)


def double(module):
    return copy.deepcopy(module).cpu().double()


def log_softmax(generator, tokens, temperature=1.0):
    """[batch, length, vocabulary] from a float64 generator, through nn.LSTM."""
    inputs = torch.cat([tokens.new_full((len(tokens), 1), generator.start_token), tokens[:, :-1]], 1)
    logits = generator.head(generator.lstm(generator.embedding(inputs))[0]) / temperature
    if generator.end_token not in (None, generator.start_token):
        logits = logits.index_fill(2, torch.tensor([generator.start_token]), -torch.inf)
    return logits.log_softmax(2)


@torch.no_grad()
def all_sequences(generator, length, temperature=1.0):
    """Every sequence in counting order, and its probability."""
    tokens = torch.tensor(list(itertools.product(range(generator.head.out_features), repeat=length)))
    p = log_softmax(double(generator), tokens, temperature).gather(2, tokens[..., None])[..., 0].exp()
    if generator.end_token is not None:
        is_end = tokens == generator.end_token
        p = torch.where(is_end.cumsum(1) - is_end.long() > 0, is_end.double(), p)
    return tokens, p.prod(1)


def window_logits(reward, tokens):
    """Each window on its own, in the reward's dtype."""
    windows = tokens.unfold(1, reward.window, 1)
    x = reward.embedding(windows.flatten(0, 1)).transpose(1, 2)
    features = torch.cat([conv(x).relu().max(2).values for conv in reward.convs], 1)
    gate, transform = reward.highway(features).chunk(2, 1)
    mixed = gate.sigmoid() * transform.relu() + (1 - gate.sigmoid()) * features
    return reward.out(mixed).view(windows.shape[:2])


@torch.no_grad()
def window_scores(reward, tokens):
    return window_logits(double(reward), tokens.cpu()).sigmoid()


def sequence_numbers(tokens, vocab):
    return (tokens.cpu() * vocab ** torch.arange(tokens.shape[-1] - 1, -1, -1)).sum(-1)


def assert_frequencies(outcomes, probabilities):
    """A chi-squared test, with the rare outcomes pooled. Impossible outcomes must not occur."""
    counts = outcomes.cpu().flatten().bincount(minlength=len(probabilities)).double()
    assert counts[probabilities == 0].sum() == 0
    expected = probabilities / probabilities.sum() * counts.sum()
    rare = expected < 10
    squares = ((counts - expected)[~rare] ** 2 / expected[~rare]).sum()
    squares += (counts[rare].sum() - expected[rare].sum()) ** 2 / expected[rare].sum().clamp(min=10)
    assert stats.chi2.sf(squares.item(), max(1, (~rare).sum().item())) > 1e-5


def assert_near(actual, expected, limit=1e-4):
    """Within `limit` in relative norm, with a little room for results that are nearly 0."""
    assert actual.shape == expected.shape
    error = (actual.detach().cpu().double() - expected.detach()).norm()
    assert error <= limit * expected.detach().norm() + 2e-7 * expected.numel() ** 0.5
