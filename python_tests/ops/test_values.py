import exact
import pytest
import torch
from exact import make_generator, make_reward

import seqirl
from seqirl import ops
from seqirl.ops import values


def enumerated(generator, scorers, scales, tokens):
    """Eq. 5 with every continuation weighted by its probability, and the standard deviation of one rollout."""
    sequences, probabilities = exact.all_sequences(generator, tokens.shape[1])
    scores = [(window, score(sequences).double()) for window, score in scorers]
    mean, deviation = torch.zeros(2, *tokens.shape, dtype=torch.float64)
    for row, sequence in enumerate(tokens.cpu()):
        for t in range(len(sequence)):
            if generator.end_token in sequence[:t].tolist():
                break
            p = probabilities * (sequences[:, : t + 1] == sequence[: t + 1]).all(1)
            p = p / p.sum()
            q = sum(
                scale * score[:, max(0, t - window + 1) : t + 1].mean(1)
                for (window, score), scale in zip(scores, scales, strict=True)
            )
            mean[row, t] = p @ q
            deviation[row, t] = (p @ (q - mean[row, t]) ** 2).sqrt()
    return mean, deviation


@pytest.mark.parametrize("end_token", [None, 3])
@pytest.mark.parametrize(("window", "discount"), [(1, 0.5), (2, 0.9), (3, 1.0), (5, 0.7)])
def test_discounted_action_values_match_exact_enumeration(device, path, window, discount, end_token):
    g, reward = make_generator(4, 3, 5, 1, 0.5, device, end_token=end_token), make_reward(4, window, device=device)
    tokens = g.sample(4, 5)
    values = seqirl.action_values(g, [reward], tokens, 2000, [2.0], discount=discount).cpu()
    sequences, probabilities = exact.all_sequences(g, 5)
    scores, starts = exact.window_scores(reward, sequences), torch.arange(6 - window)
    inside = ops.sequence_mask(sequences, end_token)[:, : len(starts)]
    for row, t in g.mask(tokens).nonzero().tolist():
        p = probabilities * (sequences[:, : t + 1] == tokens[row, : t + 1].cpu()).all(1)
        k = starts + window - t
        counted = inside & (k >= 1)
        weights = discount**k * counted
        q = 2 * (scores * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        mean = p @ q / p.sum()
        assert abs(values[row, t] - mean) < 5 * (p @ (q - mean) ** 2 / p.sum() / 2000).sqrt() + 2e-3
    assert not values[~g.mask(tokens).cpu()].any()


@pytest.mark.parametrize("window", [None, 2])
def test_a_discounted_constant_reward_favours_no_length(window):
    g = make_generator(4, 3, 5, end_token=3)
    tokens = g.sample(20, 9)
    ones = ops.CustomReward(lambda rows: torch.ones(len(rows), rows.shape[1] - (window or 9) + 1), window)
    torch.testing.assert_close(seqirl.action_values(g, [ones], tokens, 3, discount=0.6), g.mask(tokens).float())


def scorer(reward):
    return reward.window, lambda rows: exact.window_scores(reward, rows)


@pytest.mark.parametrize("end_token", [None, 3])
@pytest.mark.parametrize(("windows", "scales"), [([1], [1]), ([2], [1]), ([5], [1]), ([3, 5, 2], [0.3, 1, -2])])
def test_action_values_match_exact_enumeration(device, path, windows, scales, end_token):
    g = make_generator(4, 3, 5, 2, 0.5, device, end_token=end_token)
    rewards = [make_reward(4, window, device=device) for window in windows]
    tokens = g.sample(5, 5)
    mean, deviation = enumerated(g, [scorer(reward) for reward in rewards], scales, tokens)
    q = seqirl.action_values(g, rewards, tokens, 400, scales).cpu()
    assert ((q - mean).abs() < 5 * deviation / 20 + 2e-3).all()
    assert (q[~g.mask(tokens).cpu()] == 0).all()


def test_a_users_rewards_mix_with_learned_ones(device, path):
    def ones(rows):
        return (rows == 1).sum(1).tolist()

    def rises(rows):
        return rows[:, 1:] > rows[:, :-1]

    g, reward = make_generator(4, 3, 5, scale=0.5, device=device, end_token=3), make_reward(4, 3, device=device)
    tokens = g.sample(6, 5)
    scorers = [(5, lambda rows: torch.tensor(ones(rows))[:, None]), (2, rises), scorer(reward)]
    mean, deviation = enumerated(g, scorers, [0.5, 2, 1], tokens)
    q = seqirl.action_values(g, [ones, ops.CustomReward(rises, 2), reward], tokens, 400, [0.5, 2, 1]).cpu()
    assert ((q - mean).abs() < 5 * deviation / 20 + 2e-3).all()


def test_a_small_memory_budget_gives_the_same_values(device, monkeypatch):
    g, reward = make_generator(60, 3, 5, device=device, end_token=3), make_reward(60, 3, device=device)
    tokens = g.sample(7, 6)
    torch.manual_seed(1)
    whole = seqirl.action_values(g, [reward], tokens, 9)
    monkeypatch.setattr(values, "_TOKEN_BUDGET", {"other": 50})
    torch.manual_seed(1)
    assert (seqirl.action_values(g, [reward], tokens, 9) - whole).abs().max() < 1e-3


def test_an_empty_batch(device, path):
    g, reward = make_generator(4, 3, 5, device=device), make_reward(4, 3, device=device)
    assert seqirl.action_values(g, [reward], g.sample(0, 5)).shape == (0, 5)
