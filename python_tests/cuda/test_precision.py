"""Float32 on CUDA never reaches cuDNN, which would round it to TF32."""

import exact
import pytest
import torch
from cuda_target import DEVICE, needs_kernels
from torch.overrides import TorchFunctionMode

from seqirl import ops
from seqirl.ops import backend


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.cudnn = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.cudnn |= {function} & {torch.lstm, torch.conv1d}
        return function(*args, **kwargs or {})


def models(device, width=5):
    generator = exact.make_generator(30, width, width, 2, device=device)
    return generator, exact.make_reward(30, 3, width, {1: width, 3: width}, device=device)


def outputs(generator, reward, tokens):
    return generator.log_prob(tokens), reward(tokens)


def results(generator, reward, tokens, step=outputs):
    log_prob, logits = step(generator, reward, tokens)
    weights = [*generator.parameters(), *reward.parameters()]
    return log_prob, logits, *torch.autograd.grad(log_prob.sum() + logits.square().sum(), weights)


def assert_exact(generator, reward, tokens, step=outputs):
    wanted = results(exact.double(generator), exact.double(reward), tokens.cpu())
    for pair in zip(results(generator, reward, tokens, step), wanted, strict=True):
        exact.assert_near(*pair)


@pytest.mark.parametrize("kernels", [pytest.param(True, marks=needs_kernels), False])
def test_default_settings_match_float64_without_cudnn(monkeypatch, kernels):
    device = DEVICE if torch.cuda.is_available() else "cpu"
    monkeypatch.setattr(backend, "_HAS_CPU_KERNELS", False)  # CPU tensors then go where CUDA's do.
    if not kernels:
        monkeypatch.setattr(backend, "fused", lambda *tensors: False)
    arguments = *models(device, 64 if device == "cuda" else 5), torch.randint(30, (16, 6), device=device)
    assert_exact(*arguments)
    with Calls() as calls:
        outputs(*arguments)
    assert not calls.cudnn


def test_the_baseline_is_plain_pytorch(monkeypatch, device):
    monkeypatch.setattr(backend, "_HAS_CPU_KERNELS", False)
    arguments = *models(device), torch.randint(30, (4, 6), device=device)
    with ops.reference(), Calls() as calls:
        outputs(*arguments)
    assert calls.cudnn == {torch.lstm, torch.conv1d}


@needs_kernels
@pytest.mark.compiles
def test_a_full_graph_compiles():
    compiled = torch.compile(outputs, fullgraph=True, backend="aot_eager")
    assert_exact(*models(DEVICE), torch.randint(30, (4, 6), device=DEVICE), compiled)
