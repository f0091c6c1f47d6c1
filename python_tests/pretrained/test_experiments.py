import json
import math
from collections import Counter

import pytest
import toy

from seqirl.cli import main
from seqirl.experiments import WIKITEXT
from seqirl.experiments.wikitext import _decay
from seqirl.training import pipeline


@pytest.fixture
def wikitext(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "render", lambda runs: "")
    for seed, name in enumerate(("train", "valid", "test")):
        lines = [f" {' '.join(toy.sentences(3, 100 * seed + i))} " for i in range(30)]
        (tmp_path / f"{name}.txt").write_text("\n".join([" = Title = ", " ", *lines]) + "\n")
    return tmp_path


def reproduce(name, folder, settings, *flags):
    (folder / "c.toml").write_text(f"[mle]\nsteps = 4\n[iq]\nsteps = 4\n[evaluation]\nsamples = 8\n{settings}")
    paths = ["--data", folder, "--out", folder / "out", "--config", folder / "c.toml"]
    assert main(["reproduce", name, "--quick", *map(str, paths), *flags]) == 0
    return json.loads((folder / "out" / "results.json").read_text())["rows"], (folder / "out" / "report.md").read_text()


def test_the_poster_s_table(wikitext, bert):
    rows, page = reproduce("wikitext", wikitext, "[data]\nformat = 'lines'", "--model", bert)
    assert list(rows) == list(WIKITEXT.rows)
    assert "| 3 | 50,000 | 7,088 |" in page
    assert rows["IQ_T3_M50000"]["final_temperature"] == pytest.approx(3)

    def counts(name):
        lines = (wikitext / f"{name}.txt").read_text().splitlines()[2:]
        return Counter(word for line in lines for word in [*line.split(), "end"])

    train, test = counts("train"), counts("test")
    nll = -sum(n * math.log(train[word] / train.total()) for word, n in test.items()) / test.total()
    assert rows["BC_T1_M500"]["unigram_perplexity"] == pytest.approx(math.exp(nll), rel=0.01)
    assert 1 < rows["BC_T1_M500"]["bigram_perplexity"] < 0.8 * math.exp(nll)


def test_fine_tuning(wikitext, gpt):
    rows, page = reproduce("finetune", wikitext, "", "--model", gpt)
    assert rows["pretrained"]["kept_step"] == 0 < rows["iq"]["kept_step"]
    assert rows["iq"]["long"]["real data"] == rows["MLE"]["long"]["real data"]
    assert "Repetition and drift" in page


def test_repetition_and_drift():
    figures = _decay([[1, 2, 3, 4, 5, 6, 7, 7, 7, 7, 7, 7]], [[1, 2, 3]])
    assert figures["repeated"] == [0, 0.5]
    assert figures["trigram_precision"] == [0.5, 0]
