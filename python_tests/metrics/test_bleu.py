import random
from pathlib import Path

import numpy as np
import pytest
import torch
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from seqirl.errors import InputError
from seqirl.metrics import bleu, cumulative_weights, self_bleu
from seqirl.metrics.ngrams import _sort_pairs

WEIGHTINGS = [(1.0,), (0, 0, 1), (0.7, 0, 0.3), *map(cumulative_weights, range(2, 6))]
COCO = Path(__file__).parents[3] / "shared/data/coco"


def nltk_bleu(sample, references):
    return sentence_bleu(references, sample, WEIGHTINGS, SmoothingFunction().method1)


def random_rows(rng, count, vocabulary):
    rows = [rng.choices(range(vocabulary), k=rng.randrange(10)) for _ in range(count)]
    return rows + rng.choices(rows, k=rng.randrange(3))


@pytest.mark.parametrize("seed", range(60))
def test_equal_to_nltk(seed):
    rng = random.Random(seed)
    vocabulary = rng.choice([1, 2, 3, 6, 30])
    samples, references = random_rows(rng, rng.randint(2, 9), vocabulary), random_rows(rng, 1 + seed % 7, vocabulary)
    expected = [nltk_bleu(sample, references) for sample in samples]
    np.testing.assert_allclose(bleu(samples, references, WEIGHTINGS).T, expected, rtol=1e-13)
    expected = [nltk_bleu(sample, samples[:i] + samples[i + 1 :]) for i, sample in enumerate(samples)]
    np.testing.assert_allclose(self_bleu(samples, WEIGHTINGS).T, expected, rtol=1e-13)


def test_counts_are_clipped_by_the_best_single_reference():
    assert bleu([list("aaaa")], [list("aabb"), list("abbb")], (1,)).tolist() == [0.5]


def test_a_brevity_tie_goes_to_the_shorter_reference():
    assert bleu([list("abc")], [list("abcd"), list("ab")], (1,)).tolist() == [1.0]


def test_padded_ids_score_like_words():
    words, ids = [["a", "b", "c"], ["a", "b"], []], torch.tensor([[1, 2, 3], [1, 2, 0], [0, 5, 5]])
    for form in (ids, ids.numpy(), list(ids), ids.tolist()):
        assert self_bleu(form, (0.5, 0.5), end_token=0).tolist() == self_bleu(words, (0.5, 0.5)).tolist()
        assert bleu(form, form[1:], (0.5, 0.5), end_token=0).tolist() == bleu(words, words[1:], (0.5, 0.5)).tolist()


def test_nothing_to_score():
    assert bleu([], [[1]]).shape == (0,)
    assert bleu([[]], [[]]).tolist() == [0]
    assert self_bleu([[], []]).tolist() == [0, 0]


def test_keys_too_wide_to_pack_still_sort():
    major, minor = _sort_pairs(np.array([2**62, 5, 2**62]), np.array([9, 3, 4]))
    assert (major.tolist(), minor.tolist()) == ([5, 2**62, 2**62], [3, 4, 9])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bleu([[1]], []), "one reference"),
        (lambda: self_bleu([[1]]), "two samples"),
        (lambda: bleu(["a cat"], ["a dog"]), "list of tokens"),
        (lambda: bleu([["a"]], [[["a"]]]), "list of tokens"),
        (lambda: bleu(torch.ones(2, 2), [[1]]), "list of tokens"),
        (lambda: bleu([["a"]], [[1]]), "both be"),
        (lambda: bleu([[1]], [[1]], 4), "weight"),
        (lambda: bleu([[1]], [[1]], ()), "weight"),
        (lambda: bleu([[1]], [[1]], (1, -1)), "weight"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.skipif(not COCO.exists(), reason="needs the COCO samples")
def test_texygen_self_bleu():
    samples = [line.split() for line in (COCO / "samples-mle.txt").read_text().splitlines()]
    scores = self_bleu(samples, [cumulative_weights(n) for n in range(2, 6)]).mean(1)
    assert scores == pytest.approx([0.915813, 0.769325, 0.582856, 0.408968], abs=1e-6)
