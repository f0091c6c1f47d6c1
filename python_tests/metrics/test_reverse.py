import math
import random

import pytest
from nltk.lm import KneserNeyInterpolated
from nltk.util import everygrams

from seqirl import InputError
from seqirl.metrics import reverse_nll


def rows(rng, n, vocab):
    return [[rng.randrange(vocab) for _ in range(rng.randint(1, 9))] for _ in range(n)]


@pytest.mark.parametrize("seed", range(3))
def test_it_is_near_nltk_where_every_token_is_seen(seed):
    """NLTK does not discount single tokens, which changes little when each has followed every other."""
    rng = random.Random(seed)
    samples, real = rows(rng, 150, 6), rows(rng, 40, 6)
    padded = [[["<s>", "<s>", *map(str, row)] for row in part] for part in (samples, real)]
    model = KneserNeyInterpolated(3, discount=0.75)
    grams = [[gram for gram in everygrams(row, max_len=3) if gram[-1] != "<s>"] for row in padded[0]]
    model.fit(grams, ["<s>", *map(str, range(6))])
    logs = [math.log(model.score(row[t], row[t - 2 : t])) for row in padded[1] for t in range(2, len(row))]
    assert reverse_nll(samples, real, 6) == pytest.approx(-sum(logs) / len(logs), rel=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_next_token_s_probabilities_add_up_to_1(seed):
    rng = random.Random(seed)
    samples, context = rows(rng, 12, 5), rows(rng, 1, 7)[0]
    before = len(context) * reverse_nll(samples, [context], 7)
    after = [(len(context) + 1) * reverse_nll(samples, [[*context, token]], 7) for token in range(7)]
    assert sum(math.exp(before - nll) for nll in after) == pytest.approx(1)


def test_collapse_and_noise_both_score_worse_than_the_data():
    rng = random.Random(0)
    train, real = ([[(start + i) % 20 for i in range(6)] for start in rng.choices(range(20), k=200)] for _ in range(2))
    own, collapsed, noise = (reverse_nll(samples, real, 20) for samples in (train, train[:1] * 200, rows(rng, 200, 20)))
    assert own + 1 < min(collapsed, noise)


def test_padding_does_not_count_and_the_end_does():
    assert reverse_nll([[0, 2, 2], [1, 0, 2]], [[1, 2, 2, 2]], 3, end_token=2) == reverse_nll(
        [[0, 2], [1, 0, 2]], [[1, 2]], 3
    )


@pytest.mark.parametrize(("samples", "message"), [([], "no tokens"), ([[3]], "from 0 to 2"), ([["a"]], "token ids")])
def test_bad_input(samples, message):
    with pytest.raises(InputError, match=message):
        reverse_nll(samples, [[0]], 3)
