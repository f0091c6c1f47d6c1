"""A toy language and tiny settings, for tests that train."""

import functools
import random
import re
import tempfile
from pathlib import Path

import torch

import seqirl

TINY = {
    "batch_size": 16,
    "oracle": {"sequences": 100, "length": 6, "vocab_size": 20, "width": 8},
    "model": {"embed_dim": 8, "hidden_dim": 8},
    "mle": {"steps": 8, "check_every": 4},
    "reward": {"steps": 6, "check_every": 3, "filters": 0.02},
    "policy": {"steps": 4, "check_every": 2, "rollouts": 2, "keep": "last", "max_length_drift": 10},
    "evaluation": {"samples": 40, "temperatures": [0.5]},
}
LEARNS = {
    "method": "PG_S_exp",
    "model": {"embed_dim": 16, "hidden_dim": 16},
    "mle": {"steps": 50, "learning_rate": 0.02},
    "reward": {"steps": 150, "filters": 0.05, "learning_rate": 0.01},
    "policy": {"steps": 60, "learning_rate": 0.003},
    "evaluation": {"samples": 400, "temperatures": [0.5]},
}


def sentences(n=600, seed=0):
    rng = random.Random(seed)

    def phrase():
        adjectives = rng.sample(["big", "red", "old", "shy", "wet"], rng.randrange(3))
        return [rng.choice(["a", "the"]), *adjectives, rng.choice(["man", "cat", "dog", "bird", "fox", "<script>"])]

    return [" ".join([*phrase(), rng.choice(["sees", "likes", "bites", "hears"]), *phrase()]) for _ in range(n)]


def is_grammatical(text):
    phrase = "(a|the)( (big|red|old|shy|wet)){0,2} (man|cat|dog|bird|fox|<script>)"
    return bool(re.fullmatch(f"{phrase} (sees|likes|bites|hears) {phrase}", text))


def grammatical_share(run, method):
    torch.manual_seed(0)
    return (
        sum(is_grammatical(run.tokenizer.decode(row)) for row in run.generators[method].sample(1000, run.length)) / 1000
    )


def write_sentences(path, n=600, seed=0):
    path.write_text("\n".join(sentences(n, seed)) + "\n")
    return path


def train(out, changes=None, data=None, base=TINY, **options):
    config = seqirl.Config().updated(base).updated(changes or {})
    return seqirl.train(sentences() if data is None else data, out, config, progress=False, device="cpu", **options)


def stage_bytes(directory):
    return {path.name: path.read_bytes() for path in sorted(Path(directory).glob("*.safetensors"))}


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


@functools.cache
def learned_run():
    """A run that has learned the language. Tests share it, so they copy it before they change it."""
    return train(Path(_scratch().name) / "run", base=LEARNS)
