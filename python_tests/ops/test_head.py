import exact
import pytest
import torch
from exact import assert_near, make_generator
from torch import nn

from seqirl import ops

FIGURES = ("log_prob", "logsumexp", "entropy", "kl")


def check(device, rows, vocab, width, figures=FIGURES, temperature=1.0, scale=3.0, masked=False, excluded=None):
    hidden, other_hidden = torch.randn(rows, width), torch.randn(rows, width + 3)
    head, other = nn.Linear(width, vocab), nn.Linear(width + 3, vocab)
    head.weight.data *= scale
    tokens, mask = torch.randint(int(excluded is not None), vocab, (rows,)), torch.rand(rows) < (0.6 if masked else 2)
    weights = torch.randn(4, rows)

    true_head, true_hidden = exact.double(head), hidden.double().requires_grad_()
    first = int(excluded is not None)
    logits = true_head(true_hidden)[:, first:] / temperature
    log_p = logits.log_softmax(1)
    log_q = (exact.double(other)(other_hidden.double())[:, first:] / temperature).log_softmax(1)
    expected = {
        "log_prob": log_p[torch.arange(rows), tokens - first],
        "logsumexp": logits.logsumexp(1),
        "entropy": -(log_p.exp() * log_p).sum(1),
        "kl": (log_p.exp() * (log_p - log_q)).sum(1),
    }
    sum((expected[name] * mask * weight).sum() for name, weight in zip(figures, weights, strict=False)).backward()

    hidden, head, other = hidden.to(device).requires_grad_(), head.to(device), other.to(device)
    stats = ops.token_stats(
        hidden,
        head,
        tokens.masked_fill(~mask, -100).to(device),
        temperature,
        mask=mask.to(device) if masked else None,
        entropy="entropy" in figures,
        frozen=(other_hidden.to(device), other) if "kl" in figures else None,
        excluded_token=excluded,
    )._asdict()
    sum((stats[name] * weight).sum() for name, weight in zip(figures, weights.to(device), strict=False)).backward()
    for name in figures:
        assert_near(stats[name], expected[name] * mask)
    assert_near(hidden.grad, true_hidden.grad)
    assert_near(head.weight.grad, true_head.weight.grad)
    assert_near(head.bias.grad, true_head.bias.grad)
    assert other.weight.grad is None


@pytest.mark.parametrize("figure", FIGURES)
def test_each_figure_and_its_gradient_match_float64(device, path, figure):
    check(device, 70, 1301, 33, [figure], temperature=0.7)


@pytest.mark.parametrize("seed", range(12))
def test_awkward_sizes_masks_and_an_excluded_token(device, path, seed):
    torch.manual_seed(seed)
    rows, vocab, width = (int(torch.randint(1, top, ())) for top in (150, 700, 150))
    check(device, rows, vocab + 2, width, masked=seed % 2 == 1, excluded=0 if seed % 3 else None)


@pytest.mark.parametrize(("rows", "vocab", "width"), [(1, 2, 1), (4300, 30, 5), (1100, 400, 4), (3, 9000, 270)])
def test_extreme_shapes(device, rows, vocab, width):
    check(device, rows, vocab, width)


@pytest.mark.parametrize("figures", [FIGURES, FIGURES[:2]])
def test_logits_far_past_the_range_of_exp(device, path, figures):
    check(device, 50, 300, 16, figures, scale=60.0)


@pytest.mark.parametrize("budget", [0, 10_000, 50_000, 1_200_000, 2**24])
def test_kept_and_remade_rows_give_the_same_gradients(budget, monkeypatch):
    monkeypatch.setattr(ops.head, "_KEPT_BUDGET", budget)
    check("cpu", 4000, 500, 7, FIGURES[:2], temperature=0.7, masked=True, excluded=0)


@pytest.mark.parametrize("rows", [0, 5])
def test_no_rows_or_none_unmasked(device, path, rows):
    hidden, head = torch.randn(rows, 4, device=device, requires_grad=True), nn.Linear(4, 9).to(device)
    tokens = torch.zeros(rows, dtype=torch.long, device=device)
    log_prob = ops.token_stats(hidden, head, tokens, mask=tokens.bool()).log_prob
    log_prob.sum().backward()
    assert log_prob.shape == (rows,)
    assert not any(tensor.any() for tensor in (log_prob, hidden.grad, head.weight.grad, head.bias.grad))


def test_a_token_that_is_left_out_has_no_probability(device, path):
    g = make_generator(60, 4, 4, device=device, start_token=5, end_token=1)
    log_prob = g.log_prob([[2, 5]])
    assert log_prob[0, 0].isfinite()
    assert log_prob[0, 1] == -torch.inf


@pytest.mark.parametrize("seed", range(10))
def test_the_generators_log_prob_and_gradients_match_float64(device, path, seed):
    torch.manual_seed(seed)
    vocab, embed, hidden, layers, n, length = (int(torch.randint(1, top, ())) for top in (40, 40, 70, 4, 90, 12))
    g = make_generator(vocab + 2, embed, hidden, layers, device=device, end_token=1 if seed % 2 else None)
    truth, tokens, weights = exact.double(g), g.sample(n, length, 3.0), torch.randn(n, length)
    expected = exact.log_softmax(truth, tokens.cpu(), 0.8).gather(2, tokens.cpu()[..., None])[..., 0]
    expected = expected * g.mask(tokens).cpu()
    log_prob = g.log_prob(tokens, 0.8)
    assert_near(log_prob, expected)
    (log_prob * weights.to(device)).sum().backward()
    (expected * weights).sum().backward()
    for ours, theirs in zip(g.parameters(), truth.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad)
