import random
import re
import runpy
from pathlib import Path

import pytest
import torch
import toy


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def figures(pattern, capsys):
    return [float(number) for number in re.findall(pattern, capsys.readouterr().out)]


def test_captions_keep_their_lengths(tmp_path, capsys):
    train, test = (str(toy.write_sentences(tmp_path / f"{seed}.txt", seed=seed)) for seed in (0, 1))
    example("captions")["main"](train, test, tmp_path / "run", **toy.LEARNS)
    data, _, trained = figures(r"mean ([\d.]+)", capsys)
    assert trained == pytest.approx(data, rel=0.15)


def test_molecules_become_more_valid(tmp_path, capsys):
    pytest.importorskip("rdkit")
    molecules, rng = example("molecules"), random.Random(0)
    assert molecules["measure"](["CCO", "OCC", "CN", "C(", ""], {"CCO"}) == (3 / 5, 2 / 3, 1 / 2)
    parts = ["C", "CC", "CO", "CN", "C(C)", "C(=O)", "C1CC1"]
    rows = ["".join(rng.choices(parts, k=rng.randint(3, 5))) for _ in range(600)]
    (tmp_path / "data.csv").write_text("\n".join(["smiles", *rows]))
    molecules["main"](tmp_path / "data.csv", tmp_path / "run", **toy.LEARNS)
    before, after = figures(r"valid ([\d.]+)%", capsys)
    assert after > before + 10


def test_own_lstm_learns_to_count(capsys):
    example("own_lstm")["main"]()
    rewards = figures(r"reward ([\d.]+)", capsys)
    assert rewards[0] < 0.1 and rewards[-1] > 0.8


def test_the_training_pages_own_loop_runs():
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    names = {}
    torch.manual_seed(0)
    exec(page.split("## Your own loop")[1].split("```python")[1].split("```")[0], names)
    assert (names["generator"].sample(200, 8).diff() % 16 == 1).float().mean() > 0.8
