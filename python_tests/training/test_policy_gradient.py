import itertools

import numpy as np
import pytest
import torch

import seqirl
from seqirl import ops
from seqirl.counts import WindowCounts
from seqirl.data import Sequences
from seqirl.training import (
    Crowd,
    advantages,
    anchored_step,
    edited_experts,
    length_penalty,
    mle_step,
    policy_gradient_step,
    policy_loss,
    reward_step,
)


def test_baseline_is_the_mean_of_the_other_rows_still_running():
    values = torch.tensor([[1.0, 4.0, 7.0], [2.0, 6.0, 9.0], [6.0, 9.0, 9.0]])
    mask = torch.tensor([[1, 1, 1], [1, 1, 0], [1, 0, 0]]).bool()
    assert advantages(values, mask).tolist() == [[-3, -2, 0], [-1.5, 2, 0], [4.5, 0, 0]]


def test_gradient_is_unbiased_over_all_batches():
    torch.manual_seed(0)
    generator = seqirl.Generator(2, 3, 3)
    weights, rows, rewards = list(generator.parameters()), torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]]), torch.rand(4)
    probability = generator.log_prob(rows).sum(1).exp()
    exact = torch.autograd.grad(-(probability * rewards).sum() / 2, weights)
    mean_loss = sum(
        probability[pair].prod().detach() * policy_loss(generator, rows[pair], rewards[pair, None].expand(2, 2))
        for pair in map(list, itertools.product(range(4), repeat=2))
    )
    torch.testing.assert_close(torch.autograd.grad(mean_loss, weights), exact, atol=1e-6, rtol=1e-4)


def test_equal_values_leave_only_the_entropy_term():
    generator = seqirl.Generator(4, 3, 3, end_token=1)
    tokens = torch.tensor([[2, 1, 1, 1], [3, 2, 1, 1]])
    entropy = generator.token_stats(tokens, entropy=True).entropy.sum() / 5
    torch.testing.assert_close(policy_loss(generator, tokens, torch.ones(2, 4), 0.3), -0.3 * entropy)


def test_length_penalty_is_the_energy_distances_witness():
    # The data's deviation is 2. From 3, the data lie 5 away on average and the other samples 3.
    penalty = length_penalty(torch.tensor([3, 4, 8]), torch.tensor([6, 10]))
    assert penalty.tolist() == pytest.approx([(5 - 3) / 2, (4 - 2.5) / 2, (2 - 4.5) / 2])


@pytest.mark.parametrize(("held", "low", "high"), [(False, 1, 2), (True, 5, 7)])
def test_lengths_hold_against_a_reward_that_likes_padding(held, low, high):
    torch.manual_seed(0)
    generator = seqirl.Generator(6, 8, 16, end_token=1)
    optimizer = torch.optim.Adam(generator.parameters(), 0.02)
    padding = ops.CustomReward(lambda spans: 0.2 * (spans == 1).float().unfold(1, 2, 1).mean(2), 2)
    natural = torch.tensor([5, 6, 7]) if held else None
    for _ in range(100):
        policy_gradient_step(generator, optimizer, [padding], 64, 10, rollouts=2, natural_lengths=natural)
    assert low <= generator.mask(generator.sample(500, 10)).sum(1).float().mean() <= high


def test_no_step_reads_a_value_off_the_cpu():
    # A meta tensor has no values, so whatever would wait for a GPU raises here.
    with torch.device("meta"):
        generator, reward = seqirl.Generator(9, 4, 4, end_token=1), seqirl.PartialReward(9, 2, filters={2: 4})
        tokens, counts = torch.ones(4, 5, dtype=torch.int64), torch.ones(9)
    optimizer = torch.optim.SGD([*generator.parameters(), *reward.parameters()])
    assert mle_step(generator, optimizer, tokens).is_meta
    assert reward_step(reward, optimizer, tokens, edited_experts(9, 0.2, counts, 1), 0.5, 1).is_meta
    assert policy_gradient_step(
        generator, optimizer, [reward], 4, 5, entropy_weight=0.1, natural_lengths=counts
    ).is_meta
    assert policy_gradient_step(generator, optimizer, [reward], 4, 5, discount=0.9).is_meta
    data = WindowCounts(Sequences(np.array([2, 3, 4, 1] * 2), np.full(2, 4), 9, 1), tokens.device)
    assert anchored_step(generator, optimizer, generator, Crowd(data, generator, 5), tokens).is_meta
