"""Two real processes under torchrun, which run this file."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import toy

import seqirl
from seqirl.counts import WindowCounts
from seqirl.data import Sequences
from seqirl.training import Crowd, anchored_step, distributed, loop, mle_step, policy_gradient_step, reward_step


def gradients():
    """Of one step of each kind, on a fixed batch whose halves differ in length."""
    torch.manual_seed(0)
    generator = seqirl.Generator(7, 4, 4, end_token=1)
    reward = seqirl.PartialReward(7, 1, filters={1: 8}, dropout=0)  # With a window of 1, no rollout adds noise.
    tokens = distributed.shard(torch.tensor([[2, 3, 4, 5, 1], [6, 5, 4, 1, 1], [3, 1, 1, 1, 1], [4, 2, 1, 1, 1]]))
    fake = distributed.shard(torch.tensor([[2, 1, 1, 1, 1], [6, 2, 4, 1, 1], [3, 5, 1, 1, 1], [5, 2, 1, 1, 1]]))
    anchor = seqirl.Generator(7, 4, 4, end_token=1)
    data = Sequences(np.array([2, 3, 4, 1] * 4), np.full(4, 4), 7, 1)
    crowd = Crowd(WindowCounts(data, anchor.device), anchor, 5)
    generator.sample = lambda n, length: tokens
    lengths = torch.tensor([2, 3, 5])
    result = []
    for model, step in [
        (generator, lambda o: mle_step(generator, o, tokens)),
        (generator, lambda o: mle_step(generator, o, tokens, l2=0.1)),
        (generator, lambda o: anchored_step(generator, o, anchor, crowd, tokens, entropy_weight=0.1)),
        (reward, lambda o: reward_step(reward, o, tokens, lambda _: fake, 1.5, end_token=1)),
        (
            generator,
            lambda o: policy_gradient_step(
                generator, o, [reward], len(tokens), 5, entropy_weight=0.1, natural_lengths=lengths
            ),
        ),
    ]:
        loss = step(torch.optim.SGD(model.parameters(), lr=0))
        result.append([loss, *(weight.grad.clone() for weight in model.parameters())])
    return result


def worker(directory):
    with distributed.process_group(torch.device("cpu")):
        drawn, sample = [], seqirl.Generator.sample

        def recording(self, n, *arguments):
            drawn.append(sample(self, n, *arguments))
            return drawn[-1]

        with mock.patch.object(seqirl.Generator, "sample", recording):
            toy.train(directory / "whole")
        own_samples = next(tokens for tokens in drawn if len(tokens) == toy.TINY["batch_size"] // 2)
        torch.save([gradients(), own_samples], directory / f"{distributed.rank()}.pt")

        record = loop._record

        def fill_the_disk(state, stage, check):
            if (stage.name, check["step"]) == ("policy", 4):
                raise OSError("No space left on device")
            record(state, stage, check)

        with mock.patch.object(loop, "_record", fill_the_disk), pytest.raises(OSError, match="No space"):
            toy.train(directory / "broken")
        toy.train(directory / "broken", resume=True)


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this torch has no distributed package")
def test_two_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    subprocess.run(
        [*command, f"--master-port={port}", __file__, tmp_path], env=os.environ | environment, check=True, timeout=300
    )

    (first, first_samples), (second, second_samples) = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, gradients(), rtol=1e-4, atol=1e-6)
    assert not torch.equal(first_samples, second_samples)
    assert toy.stage_bytes(tmp_path / "broken") == toy.stage_bytes(tmp_path / "whole")
    assert len((tmp_path / "whole" / "metrics.jsonl").read_text().splitlines()) == 9


if __name__ == "__main__":
    worker(Path(sys.argv[1]))
