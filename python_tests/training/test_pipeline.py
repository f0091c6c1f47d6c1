import json
import shutil

import pytest
import safetensors.torch
import torch
import toy

import seqirl
from seqirl import InputError
from seqirl.config import PolicyOptions
from seqirl.training import workspace
from seqirl.training.stages.policy import policy_merit


def test_policy_gradient_beats_mle_and_keeps_variety_and_length():
    run = toy.learned_run()
    mle, trained, real = (row for row in run.results if row.get("temperature", 1) == 1)
    assert toy.grammatical_share(run, "PG_S_exp") > toy.grammatical_share(run, "MLE") + 0.05
    assert trained["reward"] > mle["reward"]
    assert trained["entropy"] > 0.55 * mle["entropy"]
    assert trained["distinct"] > 0.9
    assert trained["length"] == pytest.approx(real["length"], rel=0.15)


@pytest.mark.parametrize(
    ("change", "merit"),
    [
        ({}, 0.8),
        ({"oracle_nll": 99}, 0.8),
        ({"entropy": 2.3}, None),
        ({"distinct": 0.7}, None),
        ({"length": 8.4}, None),
    ],
)
def test_the_floor(change, merit):
    mle = {"reward": 0.5, "entropy": 4.0, "distinct": 0.8, "length": 10.5}
    options = PolicyOptions(min_entropy=0.6, min_distinct=0.9, max_length_drift=0.1)
    assert policy_merit(options, 10.0, mle | {"reward": 0.8, "entropy": 2.5, "length": 8.6} | change, mle) == merit


def test_the_test_split_changes_no_weights(tmp_path):
    runs = []
    for seed in (1, 2):
        test = toy.write_sentences(tmp_path / f"{seed}.txt", 30, seed)
        runs.append(toy.train(tmp_path / str(seed), {"data": {"test": str(test)}, "policy": {"select": "bleu"}}))
    assert [stage.history for stage in runs[0].stages.values()] == [stage.history for stage in runs[1].stages.values()]
    assert runs[0].results != runs[1].results


def test_seeds_differ_and_leave_the_callers_randomness_alone(tmp_path):
    before = torch.get_rng_state()
    first, second = (toy.train(tmp_path / str(seed), {"seed": seed, "method": "MLE"}) for seed in (0, 1))
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.equal(first.generator.head.weight, second.generator.head.weight)
    assert first.rewards == []


@pytest.mark.parametrize("data", [["a", "b"], ["a b", "b", "b a"], [[1, 2], [2, 0], [0, 1]], [[0], [1]]], ids=str)
def test_data_shorter_than_a_window_and_smaller_than_a_batch(tmp_path, data):
    run = toy.train(tmp_path, {"method": "PG_SL_exp"}, data)
    assert [reward.window for reward in run.rewards] == [run.length] * 2


def test_an_oracle_from_a_file(tmp_path):
    torch.manual_seed(0)
    oracle = seqirl.Generator(12, 5, 6, num_layers=2)
    safetensors.torch.save_file(oracle.state_dict(), tmp_path / "oracle.safetensors")
    run = toy.train(tmp_path / "run", data=tmp_path / "oracle.safetensors")
    test = run.dataset.corpus.test.padded()
    assert run.results[-1]["oracle_nll"] == pytest.approx(-oracle.log_prob(test).mean().item(), rel=1e-5)
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="is not an oracle"):
        toy.train(tmp_path / "other", data=tmp_path / "other.safetensors")


def test_reused_stages_give_the_same_run_without_training_again(tmp_path, monkeypatch):
    toy.train(tmp_path / "short", data="oracle")
    toy.train(tmp_path / "whole", {"method": "PG_SL_exp"}, "oracle")
    monkeypatch.setattr("seqirl.training.stages.imitation.mle_step", None)
    changes = {"method": "PG_SL_exp", "policy": toy.TINY["policy"], "evaluation": toy.TINY["evaluation"]}
    seqirl.train("oracle", tmp_path / "reusing", changes, reuse=tmp_path / "short", progress=False, device="cpu")
    assert toy.stage_bytes(tmp_path / "reusing") == toy.stage_bytes(tmp_path / "whole")

    other = toy.train(tmp_path / "tau", {"reward": {"taus": [1.0]}}, "oracle", reuse=tmp_path / "short")
    assert not torch.equal(other.rewards[0].out.weight, seqirl.load(tmp_path / "short").rewards[0].out.weight)
    with pytest.raises(InputError, match="trained on other data"):
        toy.train(tmp_path / "text", reuse=tmp_path / "short")


def test_nothing_is_overwritten_unasked(tmp_path):
    out = shutil.copytree(toy.learned_run().directory, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    before = toy.stage_bytes(out)
    for message, changes, options in [
        ("already holds a run", {}, {}),
        ("started with seed = 0, not 1", {"seed": 1}, {"resume": True}),
        ("started with other data", {}, {"resume": True, "data": toy.sentences(seed=1)}),
        ("other rewards of your own", {}, {"resume": True, "rewards": [lambda texts: [0] * len(texts)]}),
        ("cannot read", {}, {"overwrite": True, "data": tmp_path / "missing.txt"}),
        ("new directory", {}, {"overwrite": True, "reuse": out}),
    ]:
        with pytest.raises(InputError, match=message):
            toy.train(out, changes, base=toy.LEARNS, **options)
    with pytest.raises(InputError, match="exists and is not a run"):
        toy.train(tmp_path, overwrite=True)
    with workspace.exclusive(out), pytest.raises(InputError, match="another process is training"):
        toy.train(out, overwrite=True)
    assert toy.stage_bytes(out) == before

    toy.train(out, {"method": "MLE"}, overwrite=True)
    assert list(toy.stage_bytes(out)) == ["data.safetensors", "mle.safetensors"]
    assert (out / "notes.txt").read_text() == "mine"


def test_tensorboard_holds_what_the_json_lines_do(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    toy.train(tmp_path, {"method": "MLE"}, tensorboard=True)
    toy.train(tmp_path, {"method": "MLE"}, tensorboard=True, resume=True)
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    scalars = events.EventAccumulator(str(tmp_path / "tensorboard" / "mle")).Reload().Scalars("validation_nll")
    assert [event.step for event in scalars] == [line["step"] for line in lines] == [0, 4, 8]
    assert [event.value for event in scalars] == pytest.approx([line["validation_nll"] for line in lines])


def test_reuse_never_takes_a_policy_that_another_function_trained(tmp_path):
    first = toy.train(tmp_path / "a", rewards=[lambda texts: [text.count("cat") for text in texts]])
    other = toy.train(
        tmp_path / "b", rewards=[lambda texts: [text.count("dog") for text in texts]], reuse=first.directory
    )
    assert not torch.equal(first.generator.head.weight, other.generator.head.weight)


def test_reuse_takes_the_stages_but_not_the_method_s_windows(tmp_path):
    first = toy.train(tmp_path / "a", {"reward": {"windows": [3]}})
    changes = {"method": "PG_S_exp", "policy": toy.TINY["policy"]}
    other = seqirl.train(toy.sentences(), tmp_path / "b", changes, reuse=first.directory, progress=False)
    assert [reward.window for reward in other.rewards] == [4]
    assert toy.stage_bytes(other.directory)["mle.safetensors"] == toy.stage_bytes(first.directory)["mle.safetensors"]
