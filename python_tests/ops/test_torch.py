"""The ops behave as PyTorch's own do."""

import copy

import exact
import numpy as np
import pytest
import torch
from exact import assert_near, make_generator, make_reward
from torch.utils._python_dispatch import TorchDispatchMode

import seqirl
from seqirl import ops


def everything(g, reward, tokens):
    """A step through every op: a loss, and the results that have no gradient."""
    edited = ops.edit_tokens(tokens, 60, 0.3, end_token=1)
    q = seqirl.action_values(g, [reward], tokens, 2)
    stats = g.token_stats(tokens, 0.9, entropy=True, frozen=g)
    loss = -(stats.log_prob * q + stats.entropy + stats.kl).mean()
    loss = loss + ops.hamming_bce(reward(tokens), reward(edited), tokens, edited, 1.0, (g.mask(tokens), g.mask(edited)))
    return loss, g.sample(3, 4, prefix=tokens[0, :1]), reward.score(tokens)


def run(step, g, reward, tokens):
    torch.manual_seed(1)
    results = step(g, reward, tokens)
    return [*results, *torch.autograd.grad(results[0], [*g.parameters(), *reward.parameters()])]


@pytest.fixture
def models(device):
    g = make_generator(60, 5, 7, 2, device=device, end_token=1)
    return g, make_reward(60, 3, device=device), g.sample(4, 5)


@pytest.mark.compiles
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_full_graph_compiles_to_the_same_results(models, backend):
    with torch._inductor.config.patch(fallback_random=True):
        compiled = run(torch.compile(everything, fullgraph=True, backend=backend), *models)
    for ours, eager in zip(compiled, run(everything, *models), strict=True):
        assert_near(ours, eager.cpu().double())


@pytest.mark.compiles
def test_compiled_code_takes_new_sizes_and_temperatures(models):
    g, reward, _ = models

    def step(tokens, temperature):
        return g.log_prob(tokens, temperature), reward.score(tokens), g.sample(len(tokens), 6, temperature)

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for n, temperature in [(2, 1.0), (5, 0.5), (9, 0.7)]:
        tokens = g.sample(n, n + 3)
        ours, eager = compiled(tokens, temperature), step(tokens, temperature)
        torch.testing.assert_close(ours[:2], eager[:2])
        assert ours[2].shape == (n, 6)


@pytest.mark.compiles
def test_every_raw_op_passes_opcheck(models):
    calls = {}

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "seqirl":
                calls[op] = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, args)
            return op(*args, **kwargs or {})

    with Record():
        run(everything, *models)
    assert len(calls) >= 7
    for op, args in calls.items():
        torch.library.opcheck(op, args)


def test_strided_tokens_and_weights_give_the_same_results(models):
    g, reward, tokens = models
    expected = run(everything, *models)
    for weight in [*g.embedding.parameters(), *g.head.parameters(), *reward.parameters()]:
        weight.data = torch.stack([weight.data, weight.data + 1], -1)[..., 0]
    for ours, plain in zip(run(everything, g, reward, tokens.T.contiguous().T), expected, strict=True):
        torch.testing.assert_close(ours, plain)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.int64])
def test_numpy_arrays_are_data(models, dtype):
    g, reward, tokens = models
    array = tokens.cpu().numpy().astype(dtype)[::-1]
    assert torch.equal(g.log_prob(array), g.log_prob(tokens.flip(0)))
    assert torch.equal(reward.score(array), reward.score(tokens.flip(0)))


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float64, 1e-9), (torch.bfloat16, 0.1)])
def test_other_dtypes_take_the_reference(models, dtype, limit):
    g, reward, tokens = models
    assert_near(copy.deepcopy(reward).to(dtype).score(tokens), exact.window_scores(reward, tokens), limit)
    expected = exact.log_softmax(exact.double(g), tokens.cpu()).gather(2, tokens.cpu()[..., None])[..., 0]
    assert_near(g.to(dtype).log_prob(tokens), expected * g.mask(tokens).cpu(), limit)
    assert all(result.isfinite().all() for result in run(everything, g, reward.to(dtype), tokens))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_modes_without_gradients(models, mode):
    expected = run(everything, *models)[0]
    with mode():
        torch.manual_seed(1)
        loss = everything(*models)[0]
    assert not loss.requires_grad
    torch.testing.assert_close(loss, expected.detach())


def test_autocast_gives_nearly_the_same_results(models, device):
    expected = run(everything, *models)[0]
    with torch.autocast(device.type, torch.bfloat16):
        assert_near(run(everything, *models)[0], expected.cpu().double(), 0.1)


def test_a_copy_of_a_generator_uses_its_own_weights(models):
    g = models[0]
    twin = copy.deepcopy(g)
    twin.head.bias.data[9] = 1e3
    assert (twin.sample(4, 4) == 9).all()
    assert not (g.sample(4, 4) == 9).all()
    g.head = twin.head
    assert (g.sample(4, 4) == 9).all()


def test_results_do_not_depend_on_the_number_of_threads():
    g = make_generator(2000, 24, 60, 2, 0.3, end_token=1)
    g.head.bias.data[1] = 5
    reward, before, results = make_reward(2000, 4, 32, {1: 70, 4: 130}), torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            torch.manual_seed(1)
            tokens = g.sample(700, 8)
            q = seqirl.action_values(g, [reward], tokens[:30], 4)
            results.append([tokens, g.sample(1, 8), q, reward.score(tokens), ops.edit_tokens(tokens, 2000, 0.2)])
    finally:
        torch.set_num_threads(before)
    for other in results[1:]:
        assert all(torch.equal(a, b) for a, b in zip(results[0], other, strict=True))
