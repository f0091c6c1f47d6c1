"""Bad values are reported. The shim lets the kernel go on, so its sanitizer also sees that it stays in bounds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cuda_target import DEVICE, ON_SHIM, EveryKernel, ids, needs_kernels

from seqirl import ops
from seqirl.ops.edit import _edit_tokens
from seqirl.ops.score import rollout_scores

FAR = 2**40


def spoil(tensor, value):
    tensor.data.view(-1)[-1] = value
    return tensor


def head(k, tokens=None, frozen=None):
    return ops.token_stats(k.hidden, k.small.head, k.rows[:, 0] if tokens is None else tokens, frozen=frozen)


def tails(k):
    drawn = torch.full((12, 7, 1, 2), FAR, device=DEVICE)
    return rollout_scores(k.reward.cnn, k.tokens, drawn, k.tokens > 0)


RANGE, NAN = "out of range", "NaN or infinity"
CASES = {
    "small prefix": (RANGE, lambda k: k.small.sample(12, 9, prefix=spoil(k.tokens, FAR))),
    "large prefix": (RANGE, lambda k: k.large.sample(12, 9, prefix=spoil(k.tokens, -FAR))),
    "scored token": (RANGE, lambda k: k.reward.score(spoil(k.tokens, 150))),
    "rollout token": (RANGE, tails),
    "target": (RANGE, lambda k: head(k, spoil(k.rows[:, 0].clone(), -1))),
    "edited token": (RANGE, lambda k: ops.edit_tokens(spoil(k.tokens, 150), 150, 1.0, [1.0] * 150)),
    "frequencies": ("frequencies", lambda k: _edit_tokens(k.tokens, 150, 1.0, ids(1, 151), None, ids(9, 1))),
    "small lstm": (NAN, lambda k: (spoil(k.small.lstm.weight_ih_l1, torch.nan), k.small.sample(3, 3))),
    "large lstm": (NAN, lambda k: (spoil(k.large.lstm.weight_hh_l0, torch.nan), k.large.sample(3, 3))),
    "small head": (NAN, lambda k: (spoil(k.small.head.weight, torch.nan), k.small.sample(3, 3))),
    "large head": (NAN, lambda k: (spoil(k.large.head.bias, torch.inf), k.large.sample(3, 3))),
    "filter": (NAN, lambda k: (spoil(k.reward.convs[1].weight, torch.nan), k.reward.score(k.tokens))),
    "highway": (NAN, lambda k: (spoil(k.reward.highway.weight, torch.nan), k.reward.score(k.tokens))),
    "hidden": (NAN, lambda k: (spoil(k.hidden, torch.nan), head(k))),
    "frozen": (NAN, lambda k: (spoil(k.large.head.bias, torch.nan), head(k, frozen=(k.hidden, k.large.head)))),
    "logit": (NAN, lambda k: ops.hamming_bce(*spoil(k.logits, torch.nan), k.rows, k.rows, 1.0)),
}


@needs_kernels
@pytest.mark.parametrize("case", CASES)
def test_a_bad_value_is_reported(case):
    cause, call = CASES[case]
    if ON_SHIM:
        with pytest.raises(ValueError, match=cause):
            call(EveryKernel())
        return
    # A device-side assertion ends its process's use of the GPU.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    run = subprocess.run([sys.executable, __file__, case], env=environment, capture_output=True, text=True, check=False)
    assert "device-side assert" in run.stderr
    assert cause in run.stdout + run.stderr


if __name__ == "__main__":
    CASES[sys.argv[1]][1](EveryKernel())
    torch.cuda.synchronize()
