import math

import pytest
import torch
from exact import assert_near

from seqirl import ops


def paper_loss(expert_logits, edited_logits, expert, edited, tau, masks):
    """Eq. 7 and 8 as the paper writes them."""
    windows = expert_logits.shape[1]
    window = expert.shape[1] - windows + 1
    distance = torch.stack([(expert != edited)[:, i : i + window].sum(1) for i in range(windows)], 1)
    quality = torch.exp(-distance.double() / tau)
    fake = (1 - quality) / (1 + quality) * torch.log(torch.sigmoid(-edited_logits))
    return -torch.log(expert_logits.sigmoid())[masks[0][:, :windows]].mean() - fake[masks[1][:, :windows]].mean()


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("tau", [1e-6, 0.3, 1.5, 1e4])
@pytest.mark.parametrize(("batch", "length", "window"), [(1, 1, 1), (40, 20, 4), (7, 20, 20), (131, 67, 9)])
def test_loss_and_gradients_match_the_paper_in_float64(device, path, batch, length, window, tau, masked):
    expert, edited = torch.randint(3, (2, batch, length))
    masks = torch.arange(length) < (
        torch.randint(1, length + 1, (2, batch, 1)) if masked else torch.full((2, batch, 1), length)
    )
    logits = 8 * torch.randn(2, batch, length - window + 1)
    truth, ours = logits.double().requires_grad_(), logits.to(device).requires_grad_()
    expected = paper_loss(*truth, expert, edited, tau, masks)
    loss = ops.hamming_bce(
        *ours, expert.to(device), edited.to(device), tau, tuple(masks.to(device)) if masked else None
    )
    (3 * expected).backward()
    (3 * loss).backward()
    assert_near(loss, expected)
    assert_near(ours.grad[0], truth.grad[0])
    assert_near(ours.grad[1], truth.grad[1])


def test_an_untouched_window_weighs_nothing_even_at_tau_zero(device, path):
    logits = torch.tensor([[0.0, 0.0, 200.0]], device=device)
    loss = ops.hamming_bce(logits, logits, [[1, 2, 3, 4]], [[9, 2, 3, 4]], 0.0)
    assert loss.item() == pytest.approx(math.log(2) * (2 / 3 + 1 / 3))


def test_one_mask_serves_both_copies_at_either_width(device, path):
    logits, tokens = torch.randn(2, 3, 4, device=device), torch.randint(2, (2, 3, 6), device=device)
    mask = torch.rand(3, 6, device=device) < 0.6
    losses = [ops.hamming_bce(*logits, *tokens, 1.0, given) for given in ((mask, mask), mask, mask[:, :4])]
    assert losses[0] == losses[1] == losses[2] != ops.hamming_bce(*logits, *tokens, 1.0)


def test_an_empty_batch_has_no_loss(device, path):
    logits, tokens = torch.zeros(0, 3, device=device), torch.zeros(0, 5, dtype=torch.long, device=device)
    assert ops.hamming_bce(logits, logits, tokens, tokens, 1.0) == 0
