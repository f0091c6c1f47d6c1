import random
import re

import pytest
import torch
import toy

import seqirl


def spoiled(n):
    """Sentences whose verb is an article."""
    rng = random.Random(1)
    verbs = {"sees", "likes", "bites", "hears"}
    return [" ".join(rng.choice(["a", "the"]) if w in verbs else w for w in s.split()) for s in toy.sentences(n, 1)]


@pytest.fixture(scope="module", params=["learned", "likelihood"])
def run(request, tmp_path_factory):
    learned = toy.learned_run()
    if request.param == "learned":
        return learned
    return toy.train(tmp_path_factory.mktemp("mle"), {"method": "MLE"}, base=toy.LEARNS, reuse=learned.directory)


def test_faults_are_mended_within_the_limit_of_edits(run):
    texts = spoiled(300)
    mended = run.repair(texts, edits=1)
    assert sum(map(toy.is_grammatical, mended)) > 0.7 * len(texts)
    for before, after in zip(texts, mended, strict=True):
        assert sum(a != b for a, b in zip(before.split(), after.split(), strict=True)) <= 1


@pytest.mark.parametrize("false_alarms", [0, 0.05, 0.3])
def test_sound_text_changes_no_more_often_than_the_false_alarms(run, false_alarms):
    texts = [run.tokenizer.decode(row) for row in run.dataset.corpus.validation.tolist()]
    mended = run.repair(texts, false_alarms=false_alarms)
    assert sum(a != b for a, b in zip(texts, mended, strict=True)) <= false_alarms * len(texts) + 1


def test_all_but_the_edit_stays_as_written(run):
    mended = run.repair(["The  Qux sees\ta Zyx"] * 20 + [""], edits=1)
    assert mended.pop() == ""
    assert all(re.fullmatch("The  Qux sees\ta [a-z<>]+|The  [a-z<>]+ sees\ta Zyx", text) for text in mended)


def test_repaired_samples_are_better_and_follow_the_seed(run):
    drawn = []
    for repair in (0, 2, 2):
        torch.manual_seed(0)
        drawn.append(run.sample(300, temperature=1.3, repair=repair))
    assert drawn[1] == drawn[2]
    assert sum(map(toy.is_grammatical, drawn[1])) > sum(map(toy.is_grammatical, drawn[0])) + 15


def test_a_text_longer_than_the_run_s_and_rows_without_an_end(run, tmp_path):
    assert len(run.repair(" ".join(spoiled(5)))[0].split()) == len(" ".join(spoiled(5)).split())
    oracle = toy.train(tmp_path, {"method": "iq", "iq": {"steps": 4}}, "oracle")
    assert [len(text.split()) for text in seqirl.load(oracle.directory).sample(3, repair=2)] == [6] * 3
