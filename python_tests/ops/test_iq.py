import math

import pytest
import torch
import torch.nn.functional as F

import seqirl
from seqirl.ops.iq import iq_objective, next_values


def by_the_formula(logits, tokens, ended, lengths, gamma, alpha):
    """The poster's three terms with M = E, one transition at a time."""
    terms = []
    for row, chosen, is_end, length in zip(logits.double(), tokens, ended, lengths, strict=True):
        value = row.logsumexp(1)
        for t in range(length):
            if t == length - 1 and not is_end:
                terms.append(value[t] - row[t, chosen[t]])
                continue
            y = gamma * value[t + 1] if t < length - 1 else 0
            r = row[t, chosen[t]] - y
            terms.append(-r + (value[t] - y) + r**2 / (4 * alpha))
    return torch.stack(terms).mean()


@pytest.mark.parametrize("seed", range(5))
def test_loss_and_gradient_follow_the_formula(seed, device):
    torch.manual_seed(seed)
    logits = (3 * torch.randn(6, 7, 11, device=device)).requires_grad_()
    tokens, ended, lengths = torch.randint(11, (6, 7)), torch.rand(6) < 0.5, torch.randint(8, (6,))
    gamma, alpha = float(torch.rand(())), 0.1 + float(torch.rand(()))
    loss = seqirl.iq_loss(logits, tokens, ended, torch.arange(7) < lengths[:, None], gamma, alpha)
    expected = by_the_formula(logits, tokens, ended, lengths, gamma, alpha)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(*(torch.autograd.grad(value, logits)[0] for value in (loss, expected)))


def test_it_is_mle_plus_the_squared_term():
    logits, tokens = torch.randn(4, 5, 9, dtype=torch.float64), torch.randint(9, (4, 5))
    nll = F.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    r = logits.gather(2, tokens[..., None])[..., 0] - 0.8 * F.pad(logits.logsumexp(2)[:, 1:], (0, 1))
    torch.testing.assert_close(seqirl.iq_loss(logits, tokens, [True] * 4, None, 0.8, 2), nll + r.square().mean() / 8)
    torch.testing.assert_close(seqirl.iq_loss(logits, tokens, [True] * 4, alpha=math.inf), nll)


@pytest.mark.parametrize("padding", [(0, 3), (3, 0), (1, 2)])
def test_padding_on_either_side_changes_nothing(padding):
    logits, tokens, ended = torch.randn(2, 4, 9, requires_grad=True), torch.randint(9, (2, 4)), [True, False]
    padded = F.pad(tokens, padding, value=-100)
    loss = seqirl.iq_loss(F.pad(logits, (0, 0, *padding), value=math.nan), padded, ended, padded >= 0)
    expected = seqirl.iq_loss(logits, tokens, ended)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, logits)[0] for value in (loss, expected)))


def test_packed_rows_equal_separate_ones():
    logits, tokens = torch.randn(2, 4, 9), torch.randint(9, (2, 4))
    packed = seqirl.iq_loss(logits.view(1, 8, 9), tokens.view(1, 8), torch.arange(8)[None] == 3)
    torch.testing.assert_close(packed, seqirl.iq_loss(logits, tokens, [True, False]))


def test_centring_removes_each_state_s_level():
    logits, tokens = torch.randn(2, 4, 9, dtype=torch.float64), torch.randint(9, (2, 4))
    shifted = seqirl.iq_loss(logits - 100 * torch.rand(2, 4, 1), tokens, [True, False], centre=True)
    torch.testing.assert_close(shifted, seqirl.iq_loss(logits - logits.mean(2, keepdim=True), tokens, [True, False]))


@pytest.mark.parametrize("low", [-math.inf, -1e4, torch.finfo(torch.float32).min])
def test_centring_passes_over_tokens_that_are_ruled_out(low):
    logits, tokens = torch.randn(2, 4, 9), torch.randint(9, (2, 4))
    wider = seqirl.iq_loss(F.pad(logits, (0, 2), value=low), tokens, [True, False], centre=True)
    torch.testing.assert_close(wider, seqirl.iq_loss(logits, tokens, [True, False], centre=True))


def test_a_table_reaches_the_known_solution():
    """With one state and an end, the gradient is 0 where Q = 2α (1 - π / the expert's share)."""
    share, alpha = torch.tensor([0.7, 0.2, 0.1], dtype=torch.float64), 0.5
    tokens = torch.tensor([0] * 7 + [1] * 2 + [2])[:, None]
    table = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([table], 1.0)
    for _ in range(400):
        optimizer.zero_grad()
        seqirl.iq_loss(table.expand(10, 1, 3), tokens, [True] * 10, alpha=alpha).backward()
        optimizer.step()
    torch.testing.assert_close(table.detach(), 2 * alpha * (1 - table.detach().softmax(0) / share))
    assert share[0] > table.softmax(0)[0] > 1 / 3  # Between the expert and the uniform policy.


def test_the_agent_s_transitions_follow_the_formula():
    q, value = torch.randn(2, 5, 4, dtype=torch.float64)
    both, ends = torch.ones(5, 4, dtype=torch.bool), (torch.arange(4) == 3).expand(5, 4)
    expert, y = both & (torch.arange(5) < 2)[:, None], 0.9 * F.pad(value[:, 1:], (0, 1))
    expected = -(q - y)[:2].mean() + (value - y).mean() + (q - y).square().mean() / (4 * 3)
    torch.testing.assert_close(iq_objective(q, value, *next_values(value, both, ends, 0.9), expert, both, 3), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokens": torch.full((2, 3), 5)}, "5"),
        ({"tokens": torch.zeros(2, 4, dtype=torch.int64)}, "logits"),
        ({"ended": [True]}, "ended"),
        ({"mask": torch.ones(2, 2)}, "mask"),
        ({"alpha": 0}, "alpha"),
        ({"gamma": 1.5}, "gamma"),
        ({"logits": torch.full((2, 3, 5), math.nan)}, "NaN"),
    ],
)
def test_bad_input_is_named(changes, message):
    good = {"logits": torch.zeros(2, 3, 5), "tokens": torch.zeros(2, 3, dtype=torch.int64), "ended": [True, True]}
    with pytest.raises(ValueError, match=message):
        seqirl.iq_loss(**good | changes)
