import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import toy

import seqirl
from seqirl.cli import COMMANDS, main
from seqirl.config import read_toml


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a directory that holds data.txt and a trained `run`, and gives its output."""
    monkeypatch.chdir(tmp_path)
    toy.write_sentences(tmp_path / "data.txt")
    shutil.copytree(toy.learned_run().directory, "run")

    def call(command, *more, status=0):
        assert main([*command.split(), *more]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return call


def test_help_does_not_import_torch():
    script = """
import contextlib, sys
from seqirl.cli import COMMANDS, main
for command in [[], *([name] for name in COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert not {"torch", "numpy", "matplotlib"} & set(sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert all(f"seqirl {name}" in output for name in COMMANDS)


def test_flags_go_over_the_file_which_goes_over_quick(cli, tmp_path):
    (tmp_path / "c.toml").write_text("seed = 3\n[mle]\nsteps = 5\n[policy]\nsteps = 9\nrollouts = 1\n")
    table = cli("train oracle --out new --quick --config c.toml --policy.steps 2 --seed 0")
    saved = read_toml("new/config.toml")
    assert (saved["seed"], saved["mle"]["steps"], saved["policy"]["steps"], saved["reward"]["steps"]) == (0, 5, 2, 40)
    assert all(word in table for word in ("MLE", "anchored", "real data", "Oracle NLL", "Entropy", "Distinct"))
    assert cli("train oracle --out new --resume") == table


def test_repair(cli, tmp_path):
    (tmp_path / "lines.txt").write_text("The  red fox sees a cat\nthe red fox the a cat\n")
    clean, mended = cli("repair run lines.txt --edits 1").splitlines()
    assert clean == "The  red fox sees a cat"
    assert toy.is_grammatical(mended)
    assert cli("repair run lines.txt --edits 0") == (tmp_path / "lines.txt").read_text()
    assert "at least 0" in cli("repair run lines.txt --edits -1", status=1)
    assert all(line.startswith("sees a") for line in cli("sample run --repair 3 --prefix", "sees a").splitlines())


def test_sample(cli):
    lines = cli("sample run -n 5000 --seed 1 --prefix", "The big").splitlines()
    assert len(lines) == 5000
    assert all(line.startswith("the big") for line in lines)
    assert cli("sample run --seed 1") == cli("sample run --seed 1") != cli("sample run --seed 2")
    assert cli("sample run -n 0") == ""


def test_score_ranks_lines_and_shows_the_fault(cli, tmp_path):
    texts = ["the cat sees sees zebra a dog", "the red cat sees a dog"]
    (tmp_path / "lines.txt").write_text("\n\n".join(texts))
    good, bad = (line.split("\t") for line in cli("score run lines.txt --sort").splitlines())
    assert [bad[1], good[1]] == texts
    assert [float(bad[0]), float(good[0])] == pytest.approx(seqirl.load("run").score(texts), abs=1e-3)
    assert "zebra" in bad[2]
    assert good[2] == ""
    assert [json.loads(line)["line"] for line in cli("score run lines.txt --json").splitlines()] == [1, 3]


def test_evaluate_a_run_repeats_its_results(cli):
    rows = json.loads(cli("evaluate run -n 400 --json --device cpu"))["rows"]
    assert rows == [pytest.approx(row) for row in seqirl.load("run").results if row.get("temperature", 1) == 1]


def test_evaluate_a_file(cli, tmp_path):
    (tmp_path / "samples.txt").write_text("a b c d\na b c d\na b c e.\nx y z w\n")
    (tmp_path / "test.txt").write_text("a b c d\n")
    (tmp_path / "train.txt").write_text("x y z w\nw z y x\n")
    samples, real = json.loads(cli("evaluate samples.txt --references test.txt --training train.txt --json"))["rows"]
    assert samples["trigram_precision"] == pytest.approx((1 + 1 + 0.5 + 0) / 4)
    assert (samples["distinct"], samples["copied"], samples["length"], real["bleu_2"]) == (0.75, 0.25, 4, 0)
    assert "75.0%" in cli("evaluate samples.txt")
    own, _ = json.loads(cli("evaluate run --samples data.txt --json"))["rows"]
    assert own["copied"] == 0.9
    assert own["reward"] == pytest.approx(seqirl.load("run").score(toy.sentences()).mean(), abs=1e-3)


def test_inspect_info_and_report(cli, tmp_path):
    summary = json.loads(cli("inspect data.txt --json"))
    words = " ".join(toy.sentences()).split()
    assert (summary["sequences"], summary["tokens"], summary["vocabulary"]) == (600, len(words), len(set(words)) + 3)
    assert summary["examples"][0] in cli("inspect data.txt")
    assert json.loads(cli("info --json")) == seqirl.ops.info()
    shutil.copytree("run", "unfinished", ignore=shutil.ignore_patterns("results.json"))
    assert "1 run\n" in cli("report .")
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "unknown command"),
        ("train missing.txt --out new", "cannot read missing.txt"),
        ("train missing.safetensors --out new", "missing.safetensors is missing"),
        ("train data.txt --out run", "already holds a run"),
        ("train data.txt --out data.txt/new", "Not a directory"),
        ("train data.txt --out new --data.held-out 2", "held_out must be"),
        ("train data.txt --out new --batch-size 0", "batch_size must be"),
        ("train data.txt --out new --device abacus", "cannot use the device"),
        ("train data.txt --out new --config data.txt", "not valid TOML"),
        ("train data.txt --out new --reuse nowhere", "is not a run"),
        ("train data.txt --out new --method PG_S_exp --reward.windows", "needs a reward"),
        ("sample nowhere", "is not a run"),
        ("sample run --prefix zebra", "'zebra' is not in the vocabulary"),
        ("sample run --temperature 0", "temperature must be"),
        ("sample run -n -1", "n must be at least 0"),
        ("score run missing.txt", "cannot read"),
        ("evaluate run -n 1", "at least 2 samples"),
        ("evaluate run --references data.txt", "are for a file"),
        ("inspect run/mle.safetensors.txt", "cannot read"),
        ("report nowhere", "holds no run"),
        ("report run --out data.txt", "not a seqirl report"),
    ],
)
def test_bad_input_gets_one_line(cli, tmp_path, command, message):
    (line,) = cli(command, status=1).splitlines()
    assert message in line
    assert not (tmp_path / "new").exists()


def test_a_closed_pipe_is_quiet():
    command = [sys.executable, "-m", "seqirl", "sample", toy.learned_run().directory, "-n", "1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_output_is_utf_8_in_any_locale(cli, monkeypatch):
    Path("lines.txt").write_text("the café sees a dog\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["score", "run", "lines.txt"]) == 0
    assert "café".encode() in sys.stdout.buffer.getvalue()


def test_evaluate_reads_prose_and_tokenized_text_alike(cli):
    Path("samples.txt").write_text("A man sees a horse.\nA cat sees a dog.\n")
    Path("train.txt").write_text("a man sees a horse .\na bird sings .\n")
    assert json.loads(cli("evaluate samples.txt --training train.txt --json"))["rows"][0]["copied"] == 0.5


@pytest.mark.parametrize("command", ["inspect", "score run", "evaluate"])
def test_the_flag_that_an_error_names_works(cli, command):
    Path("a.csv").write_text("q,a\nthe cat,a dog\nthe fox,a man\n")
    flag = cli(f"{command} a.csv", status=1).split()[-1]
    assert cli(f"{command} a.csv {flag} q")


def test_another_tool_s_run_is_never_overwritten(cli):
    Path("other").mkdir()
    for name in ("run.json", "results.json"):
        Path("other", name).write_text('{"status": 1}')
    assert "is not a run" in cli("train oracle --quick --out other --overwrite", status=1)
    assert Path("other/results.json").exists()


def test_resume_refuses_an_edited_config(cli):
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("hidden_dim = 16", "hidden_dim = 8"))
    assert "trained with other settings" in cli("train data.txt --out run --resume", status=1)
