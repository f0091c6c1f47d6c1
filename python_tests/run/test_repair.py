import random

import pytest
import torch
import toy

import seqirl


def spoiled(n):
    """Sentences whose verb is an article."""
    rng = random.Random(1)
    verbs = {"sees", "likes", "bites", "hears"}
    return [" ".join(rng.choice(["a", "the"]) if w in verbs else w for w in s.split()) for s in toy.sentences(n, 1)]


@pytest.fixture(scope="module", params=["learned", "counted"])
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


def test_sound_text_mostly_stays_and_always_under_a_threshold_of_0(run):
    texts = toy.sentences(200)
    assert sum(a == b for a, b in zip(texts, run.repair(texts), strict=True)) > 150
    assert run.repair(spoiled(20), threshold=0) == spoiled(20)


def test_an_unknown_word_is_replaced_or_kept_as_written(run):
    mended = run.repair(["the qux sees a zyx"] * 20 + [""], edits=1)
    assert mended.pop() == ""
    assert all("qux" in text or "zyx" in text for text in mended)
    assert not any("unk" in text for text in mended)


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
