"""What only a device can show: streams, graphs, synchronisation and full-size models."""

import copy

import pytest
import torch
from cuda_target import EveryKernel, ids

import seqirl
from seqirl import ops, training

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_kernels_wait_for_the_current_stream():
    every_kernel = EveryKernel()
    torch.manual_seed(1)
    wanted, tokens = every_kernel(), every_kernel.tokens.clone()
    every_kernel.tokens.fill_(2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # A kernel on any other stream would run before the copy.
        every_kernel.tokens.copy_(tokens)
        torch.manual_seed(1)
        got = every_kernel()
    torch.cuda.synchronize()
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def test_a_graph_draws_anew_and_follows_the_weights():
    every_kernel, graph, stream = EveryKernel(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        every_kernel()
    with torch.cuda.graph(graph, stream=stream):
        results = every_kernel()

    graph.replay()
    first = copy.deepcopy(results)
    graph.replay()
    for name in ("small samples", "large samples", "small values", "large values", "edited"):
        assert not torch.equal(results[name], first[name]), name

    every_kernel.reward.convs[0].weight.data.neg_()
    every_kernel.small.head.bias.data[7] = 50
    graph.replay()
    assert (results["small samples"] == 7).all()
    eager = every_kernel()
    for name in ("scores", "stats", "hidden", "weight", "bias"):
        assert torch.equal(results[name], eager[name]), name


def test_training_steps_do_not_wait_for_the_device():
    generator, reward = seqirl.Generator(150, 8, 8, end_token=1).cuda(), seqirl.PartialReward(150, 3).cuda()
    by_generator, by_reward = (torch.optim.AdamW(model.parameters(), fused=True) for model in (generator, reward))
    tokens, fakes = ids(148, 12, 7) + 2, training.edited_experts(150, 0.3, torch.ones(150, device="cuda"), 1)

    def steps():
        return [
            training.mle_step(generator, by_generator, tokens),
            training.iq_step(generator, by_generator, tokens, agent_rows=3),
            training.reward_step(reward, by_reward, tokens, fakes, 1.0, 1),
            training.policy_gradient_step(generator, by_generator, [reward], 12, 7, entropy_weight=0.1),
        ]

    steps()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = steps()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@torch.no_grad()
def test_a_large_model_samples_without_its_logits():
    generator = seqirl.Generator(50_000, 1024, 1024).cuda()
    generator.head.weight.normal_()
    prefix = ids(50_000, 8192, 1)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    tokens = generator.sample(8192, 3, temperature=1e-20, prefix=prefix)
    assert torch.cuda.max_memory_allocated() - held < 8192 * 50_000 * 4 / 3
    logits = generator.double().head(generator.hidden(tokens[:256]))[:, 1:]
    assert (logits.amax(2) - logits.gather(2, tokens[:256, 1:, None])[..., 0]).max() < 1e-4


def test_edits_are_the_same_as_on_the_cpu():
    arguments = (ids(50, 70, 45), 50, 0.4, None, 3, ids(2**62, 1))
    on_cpu = ops.edit._edit_tokens(*(a.cpu() if isinstance(a, torch.Tensor) else a for a in arguments))
    assert torch.equal(ops.edit._edit_tokens(*arguments).cpu(), on_cpu)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_kernels_run_on_their_tensors_device():
    reward, tokens = seqirl.PartialReward(50, 3).cuda(), ids(50, 4, 9)
    wanted = reward.score(tokens)
    assert torch.equal(reward.to("cuda:1").score(tokens.to("cuda:1")).cpu(), wanted.cpu())
    assert torch.cuda.current_device() == 0
