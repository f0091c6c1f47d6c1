"""The experiments end to end with --quick, and what happens to their directories."""

import json
import shutil
import zipfile
from unittest import mock

import pytest
import torch
import toy

import seqirl
from seqirl import InputError
from seqirl.cli import main
from seqirl.experiments import BBC, FRONTIER, ORACLE, reproduce
from seqirl.training import pipeline
from seqirl.training.stages import imitation, policy, rewards


@pytest.fixture(autouse=True)
def no_run_pages(monkeypatch):
    monkeypatch.setattr(pipeline, "render", lambda runs: "")  # Most of a quick row's time, and tested elsewhere.


def tiny(out, rows, **options):
    return reproduce(ORACLE, out, rows=rows, quick=True, changes=toy.TINY, progress=False, device="cpu", **options)


def test_oracle(tmp_path, capsys):
    assert main(["reproduce", "oracle", "--out", str(tmp_path), "--quick", "--seed", "3"]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    rows = results["rows"]
    assert list(rows) == list(ORACLE.rows)
    assert not results["data"]["published"]
    assert results["real"]["oracle_nll"] < rows["PG_S_exp"]["oracle_nll"] < rows["MLE"]["oracle_nll"]
    assert str(tmp_path) not in json.dumps(results)

    run = seqirl.load(tmp_path / "PG_S_exp")
    nll = -run.dataset.oracle.log_prob(run.generator.sample(4_000, 20)).mean().item()
    assert rows["PG_S_exp"]["oracle_nll"] == pytest.approx(nll, abs=0.1)
    scores = rows["PG_S_exp"]["window_scores"]["test"]
    assert scores["Y"] == pytest.approx(run.rewards[0].score(run.dataset.corpus.test.padded()).mean(0), abs=1e-3)
    assert [i + 1 for i in range(17) if abs(scores["Y"][i] - scores["Y′"][i]) > 1e-5] == [2, 3, 4, 5]

    output, page = capsys.readouterr().out, (tmp_path / "report.md").read_text()
    assert all(f"Table {number}" in text for number in (1, 2, 3) for text in (output, page))
    assert f"| PG_S_exp | 1 | 6.01 | {rows['PG_S_exp']['oracle_nll']:.2f} | – |" in page
    assert len(list((tmp_path / "report").glob("*.svg"))) == 2


def test_bbc(tmp_path):
    texts = iter(toy.sentences(1_200))
    with zipfile.ZipFile(tmp_path / "bbc.zip", "w") as archive:
        for i in range(40):
            article = " ".join(f"According to {next(texts)}." for _ in range(30))
            archive.writestr(f"bbc/{['business', 'tech'][i % 2]}/{i}.txt", f"Title\n\n{article}\n")
    out = tmp_path / "out"
    assert main(["reproduce", "bbc", "--out", str(out), "--data", str(tmp_path / "bbc.zip"), "--quick"]) == 0
    results = json.loads((out / "results.json").read_text())
    assert list(results["rows"]) == list(BBC.rows)
    data = results["data"]
    assert data["train"] + data["validation"] + data["test"] == data["sequences"]
    assert data["test"] / data["sequences"] == pytest.approx(1_500 / 13_006, abs=0.002)
    for row in results["rows"].values():
        assert row["prompted_samples"][0].startswith("according ")
        assert [len(text.split()) for text in row["free_samples"]] == [20] * 3
        assert 0 < row["trigram_precision"] < row["bleu_3"] < 1
    assert seqirl.load(out / "PG_SL_exp_alpha0.3").scales == [0.3, 1]
    assert "<script>" not in (out / "report.md").read_text().replace("\\<", "")


@pytest.mark.parametrize("kind", ["oracle", "file", "folder"])
def test_frontier(tmp_path, kind):
    toy.write_sentences(tmp_path / "train.txt")
    toy.write_sentences(tmp_path / "test.txt", 77, seed=1)
    data = {"oracle": [], "file": ["--data", str(tmp_path / "train.txt")], "folder": ["--data", str(tmp_path)]}[kind]
    out = tmp_path / "out"
    assert main(["reproduce", "frontier", "--out", str(out), "--quick", *data]) == 0
    rows = json.loads((out / "results.json").read_text())["rows"]
    assert list(rows) == ["MLE", "best"]
    assert all("reverse_nll" in figures for row in rows.values() for figures in row["sweep"])
    rival, best = seqirl.load(out / "MLE"), seqirl.load(out / "best")
    assert best.method == seqirl.Config().method
    assert torch.equal(best.generators["MLE"].head.weight, rival.generator.head.weight)
    corpus = best.dataset.corpus
    if kind == "file":
        train, validation, test = (set(split.row_keys()) for split in (corpus.train, corpus.validation, corpus.test))
        assert len(train | validation | test) == len(train) + len(validation) + len(test)
    assert (len(corpus.test) == 77) == (kind == "folder")
    assert ("At an entropy of 3.4" in (out / "report.md").read_text()) == (kind == "oracle")
    assert len(list((out / "report").glob("*.svg"))) == 1


def test_every_row_of_the_frontier_trains_another_generator(tmp_path):
    data = toy.write_sentences(tmp_path / "data.txt")
    changes = toy.TINY | {"policy": toy.TINY["policy"] | {"min_distinct": 0}}
    names = [name for name in FRONTIER.rows if name != "no_copying"]  # That term is 0 until copies become commoner.
    reproduce(FRONTIER, tmp_path / "out", data, rows=names, changes=changes, progress=False, device="cpu")
    weights = {seqirl.load(tmp_path / "out" / name).generator.head.weight.detach().numpy().tobytes() for name in names}
    assert len(weights) == len(names)
    assert main(["report", str(tmp_path / "out")]) == 0


def test_rows_share_stages_and_give_the_same_in_any_order(tmp_path):
    with mock.patch.object(rewards, "reward_step", wraps=rewards.reward_step) as step:
        together = tiny(tmp_path / "a", ["PG_S_exp", "PG_L_exp", "PG_SL_exp"])
    assert step.call_count == 2 * toy.TINY["reward"]["steps"]
    assert tiny(tmp_path / "b", ["PG_SL_exp"])["rows"]["PG_SL_exp"] == together["rows"]["PG_SL_exp"]
    assert main(["report", str(tmp_path / "b")]) == 0


def test_an_interrupted_experiment_resumes(tmp_path):
    rows = ["MLE", "PG_S"]
    with mock.patch.object(policy, "adversarial_step", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        tiny(tmp_path / "a", rows)
    before = json.loads((tmp_path / "a" / "results.json").read_text())
    assert list(before["rows"]) == ["MLE"]
    with mock.patch.object(imitation, "mle_step", None), mock.patch.object(rewards, "reward_step", None):
        resumed = tiny(tmp_path / "a", rows)
    assert resumed["rows"] == tiny(tmp_path / "b", rows)["rows"]
    assert resumed["cpu_seconds"]["MLE"] == before["cpu_seconds"]["MLE"]


def test_with_the_baseline_a_constant_reward_changes_nothing(tmp_path):
    tiny(tmp_path / "a", ["constant"])
    changes = toy.TINY | {"policy": toy.TINY["policy"] | {"baseline": True}}
    reproduce(ORACLE, tmp_path / "b", rows=["constant"], changes=changes, progress=False)
    for name, same in (("a", False), ("b", True)):
        before, after = seqirl.load(tmp_path / name / "constant").generators.values()
        assert torch.equal(before.head.weight, after.head.weight) == same


def test_mistakes_are_named_and_lose_nothing(tmp_path):
    out = tmp_path / "out"
    tiny(out, ["MLE"])
    before = (out / "results.json").read_bytes()
    other = shutil.copy(out / "MLE" / "mle.safetensors", tmp_path / "other.safetensors")
    for message, call in [
        ("started with seed = 0, not 1", lambda: tiny(out, [], seed=1)),
        ("started with quick = True, not False", lambda: reproduce(ORACLE, out)),
        ("was started with batch_size = 16, not 40", lambda: reproduce(ORACLE, out, quick=True)),
        ("trained on other data", lambda: tiny(out, ["PG_S"], data=other)),
        ("has no row 'PG'", lambda: tiny(out, ["PG"])),
        ("is not an oracle", lambda: tiny(out, [], data=tmp_path / "data.txt")),
        ("is missing", lambda: tiny(tmp_path / "new", [], data=tmp_path / "none.safetensors")),
        ("bbc needs --data", lambda: reproduce(BBC, out)),
        ("is not an experiment's", lambda: tiny(out / "MLE", [])),
        ("is not an experiment's", lambda: tiny(tmp_path, [])),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert (out / "results.json").read_bytes() == before
    assert not (tmp_path / "new").exists()
