"""The CUDA kernels at the sizes where their tiles, regimes and chunks meet, on the shim or on a GPU."""

import copy

import pytest
import torch
from cuda_target import DEVICE, ON_SHIM, ids, needs_kernels
from torch import nn

import seqirl
from seqirl import ops
from seqirl.ops.sample import _states, states_reference
from seqirl.ops.score import rollout_scores

pytestmark = needs_kernels

# vocabulary, embedding, hidden, layers
RESIDENT = [(7, 3, 5, 1), (1100, 64, 64, 2), (2301, 9, 33, 1)]
TILED = [(7, 65, 5, 1), (1100, 6, 67, 2), (130, 8, 8, 3)]


def test_the_kernels_are_what_runs():
    assert ops.backend.fused(torch.zeros(1, device=DEVICE))
    assert (ops.info()["simd"] == "cuda_shim") == ON_SHIM


def exact(module):
    """Float64 takes the reference path."""
    return copy.deepcopy(module).double()


def assert_near(got, wanted):
    assert got.shape == wanted.shape
    assert (got - wanted).norm() <= 1e-5 * wanted.norm() + 1e-7


def generator(*shape, sharpness=1.0, **options):
    model = seqirl.Generator(*shape, **options)
    with torch.no_grad():
        model.head.weight.normal_(0, sharpness)
    return model.to(DEVICE)


@pytest.mark.parametrize("shape", RESIDENT + TILED)
@pytest.mark.parametrize(("batch", "keep"), [(1, 1), (67, 2), (9, 4)])
@torch.no_grad()
def test_states(shape, batch, keep):
    model, tokens = generator(*shape), ids(shape[0], batch, 4)
    wide = exact(model)
    wanted = states_reference(tokens, wide.embedding.weight, wide.policy.lstm_weights(), keep)
    assert_near(_states(tokens, model.embedding.weight, model.policy.lstm_weights(), keep), wanted)


@pytest.mark.parametrize(("batch", "length", "hidden", "layers"), [(1, 1, 1, 1), (8, 5, 4, 2), (19, 3, 67, 1)])
def test_cells(batch, length, hidden, layers):
    model, tokens = generator(9, 6, hidden, layers), ids(9, batch, length)
    weights = torch.randn(batch, length, hidden, device=DEVICE)

    def results(model):
        outputs = model.hidden(tokens)
        return outputs, *torch.autograd.grad(
            (outputs * weights).sum(), [model.embedding.weight, *model.lstm.parameters()]
        )

    for got, wanted in zip(results(model), results(exact(model)), strict=True):
        assert_near(got, wanted)


def assert_frequencies(outcomes, probabilities):
    counts = torch.bincount(outcomes, minlength=len(probabilities)).double()
    assert counts[probabilities == 0].sum() == 0
    expected = probabilities * len(outcomes)
    common = expected >= 5
    # The rare outcomes count as one.
    excess = ((counts - expected)[common] ** 2 / expected[common]).sum()
    excess += (counts - expected)[~common].sum() ** 2 / expected[~common].sum().clamp(min=1)
    assert torch.special.gammaincc(common.sum().double() / 2, excess / 2) > 1e-4  # The p-value of chi-squared.


@pytest.mark.parametrize("embed", [3, 65], ids=["resident", "tiled"])
@torch.no_grad()
def test_sequences_follow_their_exact_probabilities(embed):
    model = generator(4, embed, 5, 2, sharpness=4.0, end_token=1)
    every = torch.cartesian_prod(*[torch.arange(4, device=DEVICE)] * 3)
    padded = (every.masked_fill(~model.mask(every), 1) == every).all(1)
    probabilities = exact(model).log_prob(every, 0.8).sum(1).exp() * padded
    assert_frequencies((model.sample(4000, 3, 0.8) * every.new_tensor([16, 4, 1])).sum(1), probabilities)


@pytest.mark.parametrize("shape", [(4200, 2, 3, 1), (1100, 65, 3, 1)], ids=["resident", "tiled"])
@torch.no_grad()
def test_tokens_of_a_vocabulary_with_several_rounds_follow_their_probabilities(shape):
    model = generator(*shape, sharpness=3.0)
    model.head.bias.normal_(0, 2)[::3] = -torch.inf
    model.head.bias[-3:] += 5
    wide = exact(model)
    assert_frequencies(model.sample(4000, 1)[:, 0], wide.head(wide.hidden(ids(1, 1, 1)))[0, 0].softmax(0))


@pytest.mark.parametrize("shape", RESIDENT + TILED)
@torch.no_grad()
def test_cold_rollouts_are_greedy_from_their_own_prefix(shape):
    model, tokens = generator(*shape, sharpness=8.0), ids(shape[0], 9, 5)
    wide, tails = exact(model), ops.rollouts(model.policy, tokens, 3, 3, temperature=1e-20)
    for t in range(5):
        reach = min(3, 4 - t)
        rows = torch.cat([tokens[:, : t + 1].repeat_interleave(3, 0), tails[:, t, :, :reach].flatten(0, 1)], 1)
        assert torch.equal(wide.head(wide.hidden(rows)).argmax(2)[:, t + 1 :], rows[:, t + 1 :])
        assert not tails[:, t, :, reach:].any()


@pytest.mark.parametrize("embed", [3, 65], ids=["resident", "tiled"])
def test_draws_do_not_depend_on_chunks(embed):
    model, tokens, key = generator(9, embed, 20, end_token=1), ids(7, 8, 4) + 2, ids(2**62, 1)
    whole = ops.rollouts(model.policy, tokens, 70, 3, seed=key)
    part = ops.rollouts(model.policy, tokens[5:], 4, 3, seed=key, first_row=5, first_rollout=60)
    assert torch.equal(part, whole[5:, :, 60:64])


@pytest.mark.parametrize("embed", [4, 68], ids=["resident", "tiled"])
def test_weights_need_only_a_floats_alignment(embed):
    model, reward = generator(132, embed, 8), seqirl.PartialReward(132, 2, 8, {1: 4, 2: 8}).to(DEVICE)
    weights = [*model.parameters(), *reward.parameters()]

    def results():
        torch.manual_seed(1)
        tokens = model.sample(5, 3)
        loss = model.log_prob(tokens).sum()
        return tokens, reward.score(tokens), loss, torch.autograd.grad(loss, list(model.parameters()))

    wanted = results()
    for weight in weights:
        weight.data = weight.new_empty(1 + weight.numel())[1:].view_as(weight).copy_(weight.data)
    torch.testing.assert_close(results(), wanted)


REWARDS = {
    "one tap": (1, 3, {1: 2}),
    "several filter tiles": (4, 9, {1: 131, 3: 70, 4: 3}),
    "aligned": (3, 16, {2: 8, 3: 128}),
    "more banks than one launch takes": (18, 2, dict.fromkeys(range(1, 19), 2)),
}


@pytest.mark.parametrize(
    ("shape", "batch", "length"),
    [*((shape, 11, 19) for shape in REWARDS.values()), ((140, 2, {1: 3, 9: 2}), 2, 150), ((2, 2, {2: 200}), 1, 400)],
    ids=[*REWARDS, "a window longer than a tile", "a row longer than a chunk"],
)
def test_window_scores(shape, batch, length):
    reward, tokens = seqirl.PartialReward(50, *shape).to(DEVICE), ids(50, batch, length)
    assert_near(reward.score(tokens).logit(), exact(reward).score(tokens).logit())


@pytest.mark.parametrize(
    ("shape", "batch", "length", "n"),
    [*((shape, 3, max(7, shape[0] + 1), 5) for shape in REWARDS.values()), ((3, 2, {1: 99, 2: 99}), 2, 4, 170)],
    ids=[*REWARDS, "more rollouts than a chunk"],
)
@torch.no_grad()
def test_rollout_scores(shape, batch, length, n):
    reward = seqirl.PartialReward(50, *shape).to(DEVICE)
    reward.out.weight.normal_(0, 0.5)
    tokens, tails = ids(50, batch, length), ids(50, batch, length, n, shape[0])
    mask = torch.arange(length, device=DEVICE) < torch.tensor([length, 2, 4], device=DEVICE)[:batch, None]
    assert_near(rollout_scores(reward.cnn, tokens, tails, mask), rollout_scores(exact(reward).cnn, tokens, tails, mask))


@pytest.mark.parametrize(
    ("rows", "vocab", "width", "masked", "frozen"),
    [(1, 2, 1, 0, 0), (70, 131, 67, 0, 5), (300, 65, 16, 0.5, 0), (3, 9, 4, 1, 4), (1500, 1500, 2, 0.1, 3)],
)
def test_head(rows, vocab, width, masked, frozen):
    head, other = nn.Linear(width, vocab).to(DEVICE), nn.Linear(max(frozen, 1), vocab).to(DEVICE)
    hidden, other_hidden = torch.randn(rows, width, device=DEVICE), torch.randn(rows, max(frozen, 1), device=DEVICE)
    tokens, weights = ids(vocab - 1, rows) + 1, torch.randn(4, rows, device=DEVICE)
    mask = torch.rand(rows, device=DEVICE) >= masked if masked else None

    def results(head, other, dtype):
        x = hidden.to(dtype).requires_grad_()
        second = (other_hidden.to(dtype), other) if frozen else None
        figures = ops.token_stats(x, head, tokens, 0.7, mask=mask, entropy=True, frozen=second, excluded_token=0)
        figures = [figure for figure in figures if figure is not None]
        loss = (torch.stack(figures) * weights[: len(figures)]).sum()
        return *figures, *torch.autograd.grad(loss, [x, head.weight, head.bias])

    pairs = zip(results(head, other, torch.float32), results(exact(head), exact(other), torch.float64), strict=True)
    for got, wanted in pairs:
        assert_near(got, wanted)


@pytest.mark.parametrize(("batch", "masked"), [(3, False), (40, True), (150, False), (150, True), (16000, True)])
def test_bce(batch, masked):
    expert, edited, logits = ids(2, batch, 20), ids(2, batch, 20), torch.randn(2, batch, 17, device=DEVICE) * 5
    mask = tuple(ids(3, 2, batch, 20) > 0) if masked else None

    def results(x):
        loss = ops.hamming_bce(*x.requires_grad_(), expert, edited, 1.5, mask)
        return loss, *torch.autograd.grad(loss, x)

    for got, wanted in zip(results(logits.clone()), results(logits.double()), strict=True):
        assert_near(got, wanted)


@pytest.mark.parametrize("frequencies", [None, [1.0, 0.0, 5.0, 2.0, 9.0]])
def test_edits_follow_their_probabilities(frequencies):
    edited = ops.edit_tokens(torch.full((101, 45), 2, device=DEVICE), 5, 0.6, frequencies)
    others = torch.tensor(frequencies or [1.0] * 5, dtype=torch.float64, device=DEVICE)
    others[2] = 0
    others *= 0.6 / others.sum()
    others[2] = 0.4
    assert_frequencies(edited.flatten(), others)


def test_edited_copies_are_padded_from_their_first_end_token():
    tokens = ids(60, 21, 100)
    torch.manual_seed(1)
    plain = ops.edit_tokens(tokens, 60, 0.5)
    torch.manual_seed(1)
    assert torch.equal(ops.edit_tokens(tokens, 60, 0.5, end_token=3), plain.where(ops.sequence_mask(plain, 3), 3))


@pytest.mark.parametrize("embed", [3, 65], ids=["resident", "tiled"])
def test_empty_inputs(embed):
    model, reward, none = generator(5, embed, 4), seqirl.PartialReward(5, 2, 3, {2: 3}).to(DEVICE), ids(5, 0, 4)
    assert model.sample(0, 4).shape == ops.edit_tokens(none, 5, 0.5).shape == (0, 4)
    assert model.sample(3, 0).shape == (3, 0)
    assert reward.score(none).shape == (0, 3)
    assert ops.hamming_bce(reward.score(none), reward.score(none), none, none, 1.0) == 0
    model.log_prob(none).sum().backward()
    assert not model.head.weight.grad.any()
    assert not model.head.bias.grad.any()
