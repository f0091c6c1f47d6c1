"""Bad input raises an error that names its cause. On CUDA bad values are reported later, so this runs on the CPU."""

import pytest
import torch
from exact import make_generator, make_reward
from torch import nn

import seqirl
from seqirl import ops

LOGITS = torch.zeros(2, 3)


@pytest.mark.parametrize("bad", [-1, 70, 2**40])
@pytest.mark.parametrize(
    "call",
    [
        lambda g, r, x: g.sample(2, 9, prefix=x),
        lambda g, r, x: g.log_prob(x),
        lambda g, r, x: r(x),
        lambda g, r, x: r.score(x),
        lambda g, r, x: seqirl.action_values(g, [r], x),
        lambda g, r, x: ops.edit_tokens(x, 70, 0.5),
        lambda g, r, x: ops.token_stats(torch.zeros(2, 5, 6), g.head, x),
    ],
)
def test_a_token_out_of_range(path, call, bad):
    tokens = torch.ones(2, 5, dtype=torch.long)
    tokens[1, 4] = bad
    with pytest.raises(ValueError, match=f"token {bad} is out of range for a vocabulary of 70"):
        call(make_generator(70, 4, 6), make_reward(70, 3), tokens)


@pytest.mark.parametrize("vocab", [5, 200])
@pytest.mark.parametrize("name", [name for name, _ in seqirl.Generator(2, 2, 2, 2).named_parameters()])
def test_a_nan_in_the_generator(path, name, vocab):
    g, reward = make_generator(vocab, 4, 6, 2), make_reward(vocab, 3)
    tokens = g.sample(3, 5)
    g.get_parameter(name).data.view(-1)[1] = torch.nan
    for call in (lambda: g.sample(3, 5), lambda: g.log_prob(tokens), lambda: seqirl.action_values(g, [reward], tokens)):
        with pytest.raises(ValueError, match="NaN"):
            call()


@pytest.mark.parametrize("batch", [1, 100])
@pytest.mark.parametrize("name", [name for name, _ in make_reward(2, 3).named_parameters()])
def test_a_nan_in_the_reward(path, name, batch):
    reward = make_reward(9, 3)
    reward.get_parameter(name).data.view(-1)[-1] = torch.nan
    for call in (reward, reward.score):
        with pytest.raises(ValueError, match="NaN"):
            call(torch.tensor([[1, 2, 8]] * batch))


@pytest.mark.parametrize("vocab", [5, 200])
@pytest.mark.parametrize("bias", [torch.inf, -torch.inf])
def test_a_softmax_without_a_finite_logit(path, bias, vocab):
    g = make_generator(vocab, 4, 6)
    g.head.bias.data.fill_(bias)
    for call in (lambda: g.sample(3, 5), lambda: g.log_prob([[1]])):
        with pytest.raises(ValueError, match="NaN or infinity"):
            call()


@pytest.mark.parametrize("temperature", [0, -1, torch.nan, torch.inf, 1e-40])
def test_a_bad_temperature(temperature):
    g = make_generator(5, 4, 6)
    for call in (lambda: g.sample(3, 5, temperature), lambda: g.log_prob([[1]], temperature)):
        with pytest.raises(ValueError, match="temperature"):
            call()


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("n must be", lambda g, r, x: g.sample(-1, 5)),
        ("prefix", lambda g, r, x: g.sample(2, 3, prefix=x)),
        ("prefix", lambda g, r, x: g.sample(3, 9, prefix=x)),
        ("shape", lambda g, r, x: g.log_prob(x[0])),
        ("integer", lambda g, r, x: g.log_prob(x.float())),
        ("window", lambda g, r, x: r.score(x[:, :2])),
        ("window", lambda g, r, x: seqirl.action_values(g, [r], x[:, :2])),
        ("rollouts", lambda g, r, x: seqirl.action_values(g, [r], x, 0)),
        ("scales", lambda g, r, x: seqirl.action_values(g, [r], x, 1, [1, 2])),
        ("scales", lambda g, r, x: seqirl.action_values(g, [r], x, 1, [torch.nan])),
        ("rewards", lambda g, r, x: seqirl.action_values(g, [], x)),
        ("out of range", lambda g, r, x: seqirl.action_values(g, [make_reward(2, 3)], x, 50)),
        ("gave shape", lambda g, r, x: seqirl.action_values(g, [lambda rows: rows], x)),
        ("NaN", lambda g, r, x: seqirl.action_values(g, [lambda rows: rows[:, 0] * torch.nan], x)),
        ("hidden", lambda g, r, x: ops.token_stats(torch.zeros(2, 5, 7), g.head, x)),
        ("mask", lambda g, r, x: ops.token_stats(torch.zeros(2, 5, 6), g.head, x, mask=x[0])),
        ("one device", lambda g, r, x: r.score(x.to("meta"))),
        ("edited", lambda g, r, x: ops.hamming_bce(LOGITS, LOGITS, x, x[:, :4], 1)),
        ("windows", lambda g, r, x: ops.hamming_bce(LOGITS, LOGITS, x[:, :2], x[:, :2], 1)),
        ("tau", lambda g, r, x: ops.hamming_bce(LOGITS, LOGITS, x, x, -1)),
        ("mask", lambda g, r, x: ops.hamming_bce(LOGITS, LOGITS, x, x, 1, x[:, :4])),
        ("NaN", lambda g, r, x: ops.hamming_bce(LOGITS, LOGITS / 0, x, x, 1)),
        ("rate", lambda g, r, x: ops.edit_tokens(x, 9, 1.5)),
        ("frequencies", lambda g, r, x: ops.edit_tokens(x, 3, 0.5, [0, 4, 0])),
        ("frequencies", lambda g, r, x: ops.edit_tokens(x, 3, 0.5, [3, -1, 4])),
        ("frequencies", lambda g, r, x: ops.edit_tokens(x, 3, 0.5, [1e-30, 1, 1e-30])),
        ("one-directional", lambda g, r, x: ops.Policy(g.embedding, nn.LSTM(4, 3, bidirectional=True), g.head)),
        ("weight_ih", lambda g, r, x: ops.sample(ops.Policy(g.embedding, nn.LSTM(5, 6), g.head), 1, 1)),
        ("embedding has", lambda g, r, x: ops.sample(ops.Policy(g.embedding, g.lstm, nn.Linear(6, 10)), 1, 1)),
        ("end_token", lambda g, r, x: seqirl.Generator(9, 4, 6, end_token=9)),
        ("filters", lambda g, r, x: seqirl.PartialReward(9, 3, filters={4: 10})),
    ],
)
def test_a_bad_argument(path, message, call):
    with pytest.raises((ValueError, TypeError), match=message):
        call(make_generator(9, 4, 6), make_reward(9, 3), torch.ones(2, 5, dtype=torch.long))
