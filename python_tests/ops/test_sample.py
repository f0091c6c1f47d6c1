import exact
import pytest
import torch
from exact import assert_frequencies, make_generator, sequence_numbers
from torch import nn

from seqirl import ops


@pytest.mark.parametrize(
    ("layers", "temperature", "options"),
    [(1, 1.0, {}), (3, 0.6, {"start_token": 2}), (2, 2.5, {"end_token": 3}), (1, 1.0, {"end_token": 0})],
)
def test_whole_sequences_follow_their_exact_probabilities(device, path, layers, temperature, options):
    g = make_generator(4, 3, 5, layers, device=device, **options)
    _, probabilities = exact.all_sequences(g, 4, temperature)
    assert_frequencies(sequence_numbers(g.sample(20_000, 4, temperature), 4), probabilities)


def test_pairs_across_blocks_of_the_vocabulary_follow_their_probabilities(device, path):
    g = make_generator(101, 7, 19, scale=1.5, device=device)
    assert_frequencies(sequence_numbers(g.sample(30_000, 2), 101), exact.all_sequences(g, 2)[1])


@pytest.mark.parametrize(
    ("vocab", "hidden", "scale", "temperature"),
    [(49, 1, 1, 1), (1000, 33, 1, 1), (777, 300, 2, 0.7), (5003, 32, 2, 1), (500, 40, 0.001, 0.001), (300, 8, 1, 1e9)],
)
def test_a_token_after_a_prefix_follows_its_distribution(device, path, vocab, hidden, scale, temperature):
    g = make_generator(vocab, 9, hidden, 2, scale, device)
    prefix = torch.tensor([[5, 17, 3, 0]])
    samples = g.sample(40_000, 4, temperature, prefix[0, :3].tolist()).cpu()
    assert (samples[:, :3] == prefix[:, :3]).all()
    assert_frequencies(samples[:, 3], exact.log_softmax(exact.double(g), prefix, temperature)[0, 3].exp().detach())


def test_weights_that_round_badly_are_still_sampled_exactly(device):
    # The large rows set the 16-bit step, so the rows that matter all round to 0.
    g = make_generator(200, 4, 16, device=device)
    with torch.no_grad():
        g.head.weight[::10] *= 1e6
        g.head.bias[::10] = -torch.inf
    expected = exact.log_softmax(exact.double(g), torch.zeros(1, 1, dtype=torch.long))[0, 0].exp().detach()
    assert_frequencies(g.sample(20_000, 1), expected)


@pytest.mark.parametrize("seed", range(12))
def test_a_cold_sample_is_the_likeliest_token_at_every_step(device, path, seed):
    torch.manual_seed(seed)
    vocab, embed, hidden, layers, n = (int(torch.randint(1, top, ())) for top in (400, 40, 70, 4, 90))
    g = make_generator(vocab + 2, embed, hidden, layers, device=device, end_token=1 if seed % 2 else None)
    prefix = torch.randint(2, vocab + 2, (n, 2), device=device)
    tokens = g.sample(n, 9, 10.0 ** -(6 + seed), prefix)
    assert torch.equal(tokens[:, :2], prefix)
    log_p = exact.log_softmax(exact.double(g), tokens.cpu())
    shortfall = log_p.amax(2) - log_p.gather(2, tokens.cpu()[..., None])[..., 0]
    assert (shortfall * g.mask(tokens).cpu())[:, 2:].max() < 1e-3


def test_rows_are_padded_after_the_end_and_never_hold_the_start_token(device, path):
    g = make_generator(6, 4, 4, scale=0.2, device=device, start_token=2, end_token=4)
    tokens = g.sample(700, 12)
    assert (tokens != 2).all()
    assert (tokens[~g.mask(tokens)] == 4).all()
    assert len(g.mask(tokens).sum(1).unique()) == 12
    assert g.sample(2, 5, prefix=[3, 4, 1]).tolist() == [[3, 4, 4, 4, 4]] * 2


def test_rollouts_continue_their_own_prefix(device, path):
    g = make_generator(3, 4, 6, 2, device=device)
    tokens = torch.tensor([[0, 1, 2, 1], [2, 2, 0, 1]])
    tails = ops.rollouts(g.policy, tokens.to(device), 3000, 3).cpu()
    sequences, probabilities = exact.all_sequences(g, 4)
    for row in range(2):
        for t in range(3):
            fits = (sequences[:, : t + 1] == tokens[row, : t + 1]).all(1)
            assert_frequencies(sequence_numbers(tails[row, t, :, : 3 - t], 3), probabilities[fits])
            assert (tails[row, t, :, 3 - t :] == 0).all()


def test_rollouts_do_not_depend_on_how_a_call_is_cut(device):
    g = make_generator(130, 5, 9, device=device, end_token=7)
    tokens, seed = g.sample(9, 8), torch.tensor([5], device=device)
    whole = ops.rollouts(g.policy, tokens, 12, 4, seed=seed)
    part = ops.rollouts(g.policy, tokens[4:], 5, 4, seed=seed, first_row=4, first_rollout=7)
    assert torch.equal(part, whole[4:, :, 7:])


def test_samples_follow_the_seed(device, path):
    g = make_generator(300, 8, 8, device=device)
    torch.manual_seed(1)
    first, second = g.sample(20, 6), g.sample(20, 6)
    torch.manual_seed(1)
    assert torch.equal(g.sample(20, 6), first)
    assert not torch.equal(first, second)


def test_a_changed_weight_is_seen_at_once(device, path):
    g = make_generator(300, 8, 8, device=device)
    g.sample(5, 3)
    g.head.bias.data[123] = 1e3
    assert (g.sample(5, 3) == 123).all()


def test_a_users_own_modules_without_biases_and_with_a_start_token_outside_the_head(device, path):
    embedding, lstm, head = nn.Embedding(61, 5), nn.LSTM(5, 7, 2, bias=False), nn.Linear(7, 60, bias=False)
    nn.init.normal_(head.weight, std=30)
    expected = head(lstm(embedding(torch.tensor([[60], [8]])))[0])[1, 0].double().softmax(0).detach()
    policy = ops.Policy(embedding.to(device), lstm.to(device), head.to(device), start_token=60, end_token=0)
    assert_frequencies(ops.sample(policy, 10_000, 2, prefix=[8])[:, 1], expected)


@pytest.mark.parametrize(("n", "length"), [(0, 5), (5, 0), (0, 0), (1, 1)])
def test_empty_and_tiny_requests(device, path, n, length):
    tokens = make_generator(1, 2, 2, device=device).sample(n, length)
    assert torch.equal(tokens.cpu(), torch.zeros(n, length, dtype=torch.int64))
