import math

import pytest
import torch
import torch.nn.functional as F

import seqirl
from seqirl.training import edited_experts, reward_loss, reward_step


def test_loss_counts_each_copys_own_windows():
    torch.manual_seed(0)
    reward = seqirl.PartialReward(6, 2, filters={1: 3, 2: 3}).eval()
    expert, fake = torch.tensor([[2, 3, 4, 5, 1]]), torch.tensor([[2, 1, 1, 1, 1]])
    weights = torch.tensor([math.tanh(1 / 3), math.tanh(2 / 3)])
    expected = F.softplus(-reward(expert)).mean() + (weights * F.softplus(reward(fake)[0, :2])).mean()
    assert reward_loss(reward, expert, fake, 1.5, end_token=1).item() == pytest.approx(expected.item(), rel=1e-5)


def test_training_finds_a_wrong_token():
    torch.manual_seed(0)
    expert = (torch.arange(8)[:, None] + torch.arange(8)).repeat(4, 1) % 8
    reward, fakes = seqirl.PartialReward(8, 2, filters={2: 32}), edited_experts(8, 0.25)
    assert not torch.equal(fakes(expert), fakes(expert))
    optimizer = torch.optim.Adam(reward.parameters(), 0.01)
    for _ in range(150):
        reward_step(reward, optimizer, expert, fakes, 0.001)
    liked = reward.score([[0, 1, 2, 6, 4, 5, 6]]) > 0.5
    assert liked.tolist() == [[True, True, False, False, True, True]]
    assert not reward.training
