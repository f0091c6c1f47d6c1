import exact
import pytest
import torch
from exact import make_reward

from seqirl.models import PAPER_FILTERS
from seqirl.ops.score import rollout_scores


def largest_error(reward, tokens):
    return (reward.score(tokens).cpu() - exact.window_scores(reward, tokens)).abs().max()


@pytest.mark.parametrize("seed", range(16))
def test_scores_match_float64_at_awkward_sizes(device, path, seed):
    torch.manual_seed(seed)
    vocab, window, embed, batch, extra = (int(torch.randint(1, top, ())) for top in (50, 9, 80, 30, 12))
    taps = torch.randperm(window)[:3] + 1
    reward = make_reward(vocab + 1, window, embed, {int(n): int(torch.randint(1, 100, ())) for n in taps}, 3, device)
    batch, extra = (1, 1) if seed % 4 == 0 else (batch, extra)
    assert largest_error(reward, torch.randint(vocab + 1, (batch, window + extra - 1), device=device)) < 1e-3


@pytest.mark.parametrize(("window", "batch", "length"), [(4, 5, 20), (20, 3, 40), (4, 1, 150)])
def test_the_papers_networks(device, window, batch, length):
    filters = {taps: count for taps, count in PAPER_FILTERS.items() if taps <= window}
    reward = make_reward(500, window, 64, filters, device=device)
    assert largest_error(reward, torch.randint(500, (batch, length), device=device)) < 1e-3


@pytest.mark.parametrize("trouble", ["steep", "outlier", "wide", "aligned", "rows alike"])
def test_weights_that_16_bits_would_get_wrong(device, trouble):
    embed = 300 if trouble in ("wide", "aligned") else 16
    reward = make_reward(40, 3, embed, {1: 150, 3: 150}, 100 if trouble == "steep" else 3)
    with torch.no_grad():
        if trouble == "outlier":
            reward.embedding.weight[39] *= 1e4
        if trouble == "rows alike":  # As after training: every row makes the same error, and they all add up.
            reward.highway.weight.copy_(torch.randn(300)).mul_(0.3)
            reward.highway.bias -= reward.highway.weight.sum(1) * 0.6
            reward.out.weight.fill_(0.2)
            reward.out.bias -= exact.window_logits(reward, torch.randint(39, (200, 3))).quantile(0.75)
        if trouble == "aligned":  # Every product reaches its Cauchy-Schwarz bound.
            for layer in (reward.embedding, *reward.convs, reward.highway):
                layer.weight.fill_(1 / layer.weight[0].numel() ** 0.75)
            reward.out.weight.fill_(0.01)
            reward.out.bias.zero_()
    assert largest_error(reward.to(device), torch.randint(39, (150, 12), device=device)) < 1e-3


def test_repeated_rows_and_beginnings_get_their_own_scores(device):
    reward = make_reward(2, 3, device=device)
    assert largest_error(reward, torch.randint(2, (200, 7), device=device)) < 1e-3


@pytest.mark.parametrize("window", [1, 2, 4, 7])
def test_rollout_scores_average_the_windows_that_hold_each_token(device, path, window):
    reward = make_reward(3, window, device=device)
    tokens, tails, mask = torch.randint(3, (4, 7)), torch.randint(3, (4, 7, 5, 6)), torch.rand(4, 7) < 0.8
    scores = rollout_scores(reward.cnn, tokens.to(device), tails.to(device), mask.to(device)).cpu()
    for t in range(7):
        rows = torch.cat([tokens[:, None, : t + 1].expand(-1, 5, -1), tails[:, t, :, : 6 - t]], 2).flatten(0, 1)
        expected = exact.window_scores(reward, rows)[:, max(0, t - window + 1) : t + 1].mean(1).view(4, 5)
        assert (scores[:, t] - expected * mask[:, t, None]).abs().max() < 1e-3


def test_scores_have_no_dropout_and_no_gradient_and_see_changed_weights(device, path):
    reward = make_reward(20, 3, device=device).train()
    tokens = torch.randint(20, (30, 8), device=device)
    assert not reward.score(tokens).requires_grad
    reward.highway.weight.data.mul_(-2)
    assert largest_error(reward, tokens) < 1e-3


def test_an_empty_batch(device, path):
    reward, tokens = make_reward(5, 2, device=device), torch.zeros(0, 6, dtype=torch.long, device=device)
    assert reward.score(tokens).shape == reward(tokens).shape == (0, 5)
