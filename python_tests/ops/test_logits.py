import exact
import pytest
import torch
from exact import assert_near, make_reward


@pytest.mark.parametrize("seed", range(12))
def test_logits_and_gradients_match_float64(device, path, seed):
    torch.manual_seed(seed)
    vocab, window, embed, batch, extra = (int(torch.randint(1, top, ())) for top in (50, 9, 80, 30, 12))
    taps = torch.randperm(window)[:3] + 1
    reward = make_reward(vocab + 1, window, embed, {int(n): int(torch.randint(1, 100, ())) for n in taps}, 3, device)
    truth = exact.double(reward)
    tokens = torch.randint(vocab + 1, (batch, window + extra - 1))
    weights = torch.randn(batch, extra) * (torch.rand(batch, extra) < 0.7)
    mask = torch.rand(batch, extra) < [2, 0.5, 2, 0.9, 0][seed % 5]
    logits = reward(tokens.to(device), None if mask.all() else mask.to(device))
    expected = exact.window_logits(truth, tokens) * mask
    assert_near(logits, expected)
    (logits * weights.to(device)).sum().backward()
    (expected * weights).sum().backward()
    for ours, theirs in zip(reward.parameters(), truth.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad)


def test_dropout_acts_in_training_mode_and_keeps_the_mean(device, path):
    reward = make_reward(9, 2, device=device)
    tokens = torch.tensor([[3, 4]], device=device).expand(4000, 2)
    plain, noisy = reward(tokens[:1]).item(), reward.train()(tokens).detach()
    assert noisy.std() > 0.1
    assert abs(noisy.mean() - plain) < 4.5 * noisy.std() / 4000**0.5


def test_the_backward_pass_drops_what_the_forward_pass_did(device, path):
    # The logit is linear in the output weights, so their gradient rebuilds it.
    reward = make_reward(9, 2, device=device).train()
    total = (reward(torch.randint(9, (50, 6), device=device)) * torch.randn(50, 5, device=device)).sum()
    total.backward()
    rebuilt = sum((weight * weight.grad).sum() for weight in reward.out.parameters())
    assert rebuilt.item() == pytest.approx(total.item(), abs=0.01)
