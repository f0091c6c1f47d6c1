"""Where the tests in cuda/ find the CUDA kernels: behind CPU tensors on the shim, and otherwise on a GPU."""

import os

import pytest
import torch

import seqirl
from seqirl import ops
from seqirl.ops.precision import _Cells

ON_SHIM = "SEQIRL_SHIM" in os.environ
DEVICE = "cpu" if ON_SHIM else "cuda"
needs_kernels = pytest.mark.skipif(not (ON_SHIM or torch.cuda.is_available()), reason="needs the shim or a GPU")


def ids(vocab, *shape):
    return torch.randint(vocab, shape, device=DEVICE)


class EveryKernel:
    """A call launches each kernel in several blocks. It returns the kernels' results, and none of cuBLAS's."""

    def __init__(self):
        self.small = seqirl.Generator(150, 8, 40, 2, end_token=1).to(DEVICE)
        self.large = seqirl.Generator(150, 65, 40, 2, end_token=1).to(DEVICE)
        self.reward = seqirl.PartialReward(150, 3, 20, {1: 70, 3: 9}).to(DEVICE)
        self.tokens = ids(148, 12, 7) + 2
        self.hidden = torch.randn(300, 40, device=DEVICE, requires_grad=True)
        self.logits = torch.randn(2, 300, 8, device=DEVICE, requires_grad=True)
        self.sums = torch.randn(12, 3, 160, device=DEVICE, requires_grad=True)
        self.rows = ids(150, 300, 10)

    def __call__(self):
        results = {}
        for name, model in [("small", self.small), ("large", self.large)]:
            results[f"{name} samples"] = model.sample(20, 3)
            results[f"{name} values"] = seqirl.action_values(model, [self.reward], self.tokens, rollouts=2)
        results["scores"] = self.reward.score(self.tokens)
        results["edited"] = ops.edit_tokens(self.rows, 150, 0.3, end_token=1)
        results["loss"] = ops.hamming_bce(*self.logits, self.rows, results["edited"], 1.0, self.rows > 20)
        head, frozen, mask = self.small.head, (self.hidden, self.large.head), self.rows[:, 1] > 20
        stats = ops.token_stats(self.hidden, head, self.rows[:, 0], mask=mask, entropy=True, frozen=frozen)
        results["stats"] = torch.stack(stats)
        results["cells"] = _Cells.apply(self.sums, self.small.lstm.weight_hh_l0.detach())
        inputs = {
            "sums": self.sums,
            "logits": self.logits,
            "hidden": self.hidden,
            "weight": head.weight,
            "bias": head.bias,
        }
        total = results["loss"] + results["stats"].sum() + results["cells"].sum()
        gradients = torch.autograd.grad(total, list(inputs.values()))
        results |= zip(inputs, gradients, strict=True)
        return {name: result.detach() for name, result in results.items()}
