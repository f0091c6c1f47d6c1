"""A run survives anything that stops it."""

import errno
import itertools
import json
import os
import subprocess
import sys
import time

import pytest
import torch
import toy

import seqirl
from seqirl.config import Schedule
from seqirl.run.weights import StageFile
from seqirl.training import loop, pipeline
from seqirl.training.monitor import Monitor


def everything(directory):
    return toy.stage_bytes(directory) | {
        name: (directory / name).read_bytes() for name in ("metrics.jsonl", "results.json")
    }


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
def test_resuming_after_a_fault_in_any_write_gives_the_same_files(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(pipeline, "render", lambda runs: "")
    toy.train(tmp_path / "whole")
    for number in itertools.count():
        calls, out = itertools.count(), tmp_path / str(number)

        def fsync(descriptor, calls=calls, number=number):
            if next(calls) == number:
                os.ftruncate(descriptor, 10)
                raise fault

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            toy.train(out)
            break
        except type(fault):
            toy.train(out, resume=True)
        assert everything(out) == everything(tmp_path / "whole"), f"write {number}"
    assert number > 20


def test_resuming_after_a_kill_gives_the_same_weights(tmp_path):
    data, out = toy.write_sentences(tmp_path / "data.txt"), tmp_path / "run"
    changes = {"reward": {"steps": 100, "check_every": 5, "patience": 0}}
    (tmp_path / "c.toml").write_text(seqirl.Config().updated(toy.TINY).updated(changes).to_toml())
    command = [
        sys.executable,
        "-m",
        "seqirl",
        "train",
        data,
        "--out",
        out,
        "--config",
        tmp_path / "c.toml",
        "--device",
        "cpu",
    ]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}) as process:
        while process.poll() is None and not (out / "reward-4.safetensors").exists():
            time.sleep(0.005)
        time.sleep(0.03)
        process.kill()
    assert not seqirl.load(out).finished
    toy.train(tmp_path / "whole", changes, data)
    data.unlink()
    seqirl.train(data, out, resume=True, progress=False, device="cpu")
    assert everything(out) == everything(tmp_path / "whole")


def test_divergence_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(seqirl.InputError, match="policy stage's loss is not finite"):
        toy.train(tmp_path, {"policy": {"learning_rate": 1e38, "weight_decay": 1e10}})
    run = seqirl.load(tmp_path)
    assert not run.finished
    torch.testing.assert_close(run.generator.state_dict(), run.generators["MLE"].state_dict())


def scripted(tmp_path, merits, loss=0.0, **schedule):
    """Fit a stage whose bias counts its steps, and whose checks have these merits."""
    model = seqirl.Generator(2, 1, 1)
    model.head.bias.data.zero_()

    def update(optimizer, step):
        model.head.bias.data += 1
        return torch.tensor(loss)

    def check():
        return {"merit": merits[int(model.head.bias.data[0])]}

    stage = loop.Stage(
        "mle",
        model,
        Schedule(None, 0.01, check_every=1, **schedule),
        len(merits) - 1,
        update,
        check,
        lambda c, _: c["merit"],
    )
    loop.fit(stage, tmp_path, {}, 0, Monitor(tmp_path, False, False))
    return int(model.head.bias.data[0]), json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["step"]


@pytest.mark.parametrize(
    ("merits", "schedule", "kept_and_last"),
    [
        ([0, 2, 3, 1, None], {"patience": 0}, (2, 4)),
        ([0, 2, 3, 1, None], {"patience": 0, "keep": "last"}, (3, 4)),
        ([0, 2, 2, None, 9], {"patience": 2}, (1, 3)),
        ([0, None, None], {}, (0, 2)),
    ],
)
def test_which_check_is_kept(tmp_path, merits, schedule, kept_and_last):
    assert scripted(tmp_path, merits, **schedule) == kept_and_last


def test_a_loss_that_is_not_finite_is_never_saved(tmp_path):
    with pytest.raises(seqirl.InputError, match="not finite"):
        scripted(tmp_path, [0, 1], loss=float("inf"))
    assert len(StageFile.read(tmp_path / "mle.safetensors").history) == 1
