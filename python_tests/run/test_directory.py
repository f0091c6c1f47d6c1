import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import toy

import seqirl
from seqirl import InputError
from seqirl.run.report import render
from seqirl.run.scoring import unpadded
from seqirl.training import workspace

FORMAT_1 = Path(__file__).with_name("format-1")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "run")


def test_a_released_format_1_run_opens_and_gives_the_same_values():
    """Never make this run again: it stands for those that users hold."""
    run = seqirl.load(FORMAT_1)
    assert (run.method, run.finished, run.scales) == ("PG_SL_exp", True, [0.3, 1.0])
    assert [reward.window for reward in run.rewards] == [4, 10]
    tokens = run.encode("the red fox sees a cat")
    assert tokens == [1, 9, 8, 12, 0, 6, 18]
    nll = [-generator.log_prob([tokens]).sum().item() for generator in run.generators.values()]
    assert nll == pytest.approx([18.0955, 18.6357], rel=1e-4)
    assert run.score(["the red fox sees a cat", "cat cat the"]) == pytest.approx([0.7329, 0.5519], abs=1e-3)
    assert [row["held_out_nll"] for row in seqirl.evaluate(run, 10)[:2]] == pytest.approx([2.64853, 2.69338], rel=1e-4)
    assert "PG_SL_exp" in render([run])


def test_a_stored_recipe_lacks_the_optional_settings_that_it_does_not_use(copy):
    stored = seqirl.load(copy)
    wanted = workspace.recipes(workspace.saved_config(copy).completed(), stored.manifest["fingerprint"], [])
    for name in ("reward-4", "reward-whole"):
        assert wanted[name] == stored.stages[name].recipe
    released = {"embed_dim", "hidden_dim", "num_layers", "dropout", "frequency_bias", "pretrained", "encoder"}
    assert wanted["mle"]["model"].keys() == released
    assert wanted["policy"]["policy"].keys() - stored.stages["policy"].recipe["policy"].keys() <= {
        "baseline",
        "late_entropy_weight",
    }


def test_loading_needs_neither_pickle_nor_the_settings(copy, monkeypatch):
    (copy / "config.toml").write_text("from_a_later_release = 1")
    for name in ("pickle.load", "pickle.loads", "torch.load"):
        monkeypatch.setattr(name, None)
    run = seqirl.load(copy)
    assert not any(model.training for model in (run.generator, *run.rewards))
    torch.testing.assert_close(run.generator.state_dict(), safetensors.torch.load_file(copy / "policy.safetensors"))


@pytest.mark.parametrize(
    "name", ["run.json", "tokenizer.json", *(path.name for path in FORMAT_1.glob("*.safetensors"))]
)
@pytest.mark.parametrize("damage", ["cut", "flip", "delete"])
def test_damage_is_named(copy, name, damage):
    content = (copy / name).read_bytes()
    if damage == "delete":
        (copy / name).unlink()
    else:
        (copy / name).write_bytes(
            content[:-9] if damage == "cut" else content[:-2] + bytes([content[-2] ^ 1]) + content[-1:]
        )
    with pytest.raises(InputError, match=name):
        _ = seqirl.load(copy).dataset


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "format 2, newer than"),
        ({"length": "10"}, "damaged"),
        ({"length": 0}, "damaged"),
        ({"rewards": {"reward-4": "big"}}, "damaged"),
        ({"rewards": {"../x": 1}}, "damaged"),
    ],
)
def test_a_newer_or_wrong_manifest_is_refused(copy, change, message):
    (copy / "run.json").write_text(json.dumps(json.loads((copy / "run.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        seqirl.load(copy)


def test_best_of_keeps_each_groups_highest_score():
    run = toy.learned_run()
    torch.manual_seed(0)
    drawn = unpadded(run.generator.sample(40, run.length), run.tokenizer.end_token)
    groups = [drawn[start : start + 4] for start in range(0, 40, 4)]
    torch.manual_seed(0)
    assert run.sample(10, best_of=4) == [run.tokenizer.decode(g[run.scorer.sequences(g).argmax()]) for g in groups]


def test_a_run_that_lost_its_settings_or_is_newer_is_not_resumed(copy):
    (copy / "config.toml").unlink()
    with pytest.raises(InputError, match=r"config\.toml is missing"):
        toy.train(copy, resume=True)
    (copy / "run.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer"):
        toy.train(copy, resume=True)
