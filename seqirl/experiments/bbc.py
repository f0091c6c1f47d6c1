"""The paper's text generation on BBC news: Tables 4 and 5."""

from pathlib import Path

import numpy as np
import torch

from seqirl.config import Config
from seqirl.data import Corpus, Sequences, load_corpus
from seqirl.errors import InputError
from seqirl.experiments.plan import PAPER, Experiment, Row, adversarial, constant_row, iq_rows
from seqirl.run.dataset import Dataset
from seqirl.run.directory import Run
from seqirl.run.evaluation import Figures
from seqirl.run.seeding import permutation

_SEQUENCES, _WORDS = 13_006, 18_241
_TEST, _VALIDATION = 1_500, 343  # This leaves the paper's 11,163 for training.
_PROMPT = "according"
_PRETRAINING = {"steps": 1_120, "check_every": 560}
_TEMPERATURES = [0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.2]


def _load(data: Path | None, config: Config) -> Corpus:
    """Split at random, as the paper seems to. Articles repeat, so some held-out rows are also training rows."""
    if data is None:
        raise InputError("bbc needs --data: bbc-fulltext.zip from mlg.ucd.ie/datasets/bbc.html, or its folder")
    whole = load_corpus(data, config.data, config.data_seed)
    rows = torch.cat([whole.train.padded(), whole.validation.padded()])
    held_out = [max(2, round(len(rows) * count / _SEQUENCES)) for count in (_VALIDATION, _TEST)]
    if len(rows) < sum(held_out) + 2:
        raise InputError(f"{data} is too small: it gives only {len(rows)} sequences")
    tokenizer = whole.tokenizer
    train, validation, test = (
        Sequences(part.flatten().numpy(), np.full(len(part), whole.length), tokenizer.vocab_size, tokenizer.end_token)
        for part in rows[permutation(len(rows), config.data_seed, "bbc")].split([len(rows) - sum(held_out), *held_out])
    )
    seen = set(train.row_keys())
    leaks = {
        f"{name}_also_in_train": sum(key in seen for key in split.row_keys())
        for name, split in (("validation", validation), ("test", test))
    }
    return Corpus(train, validation, test, tokenizer, whole.details | leaks | {"examples": []})


def _is_published(dataset: Dataset) -> bool:
    summary = dataset.corpus.summary()
    return (summary["sequences"], summary["vocabulary"]) == (_SEQUENCES, _WORDS)


def _measure(run: Run) -> Figures:
    """The first samples drawn, none of them picked."""
    prompted = run.sample(1, prefix=_PROMPT) if _PROMPT in run.tokenizer.vocabulary else []
    return {"prompted_samples": prompted, "free_samples": run.sample(3)}


BBC = Experiment(
    name="bbc",
    quality="trigram_precision",
    diversity="self_bleu_4",
    mle_tolerance=0.03,
    settings=PAPER.updated(
        {
            "data": {"format": "bbc"},
            "model": {"embed_dim": 200, "hidden_dim": 200},
            "mle": _PRETRAINING,
            "reward": {"steps": 2_500},
            "policy": {
                "steps": 120,
                "learning_rate": 0.004,
                "rollouts": 1,
                # A tenth of the paper's schedule, which outweighs the rewards: the row paper_entropy shows that.
                "entropy_weight": 0.002,
                "late_entropy_weight": 0.005,
                "min_entropy": 0.25,
                "min_distinct": 0.5,
            },
        }
    ),
    rows={
        "MLE": Row("table4", {"method": "MLE", "evaluation": {"temperatures": _TEMPERATURES}}, 0.094),
        "PG_L": Row("table4", adversarial("PG_L", {}), 0.123),
        "PG_L_exp": Row("table4", {"method": "PG_L_exp"}, 0.201),
        "PG_S_exp": Row("table4", {"method": "PG_S_exp"}, 0.344),
        "PG_SL_exp_alpha0.3": Row("table4", {"method": "PG_SL_exp", "reward": {"scales": [0.3, 1]}}, 0.240),
        "PG_SL_exp": Row("table4", {"method": "PG_SL_exp"}, 0.272),
        **iq_rows(_PRETRAINING, _TEMPERATURES),
        "constant": constant_row({}),
        "paper_entropy": Row(
            "controls",
            {"method": "PG_S_exp", "policy": {"entropy_weight": 0.02, "late_entropy_weight": 0.05, "check_every": 20}},
        ),
    },
    load=_load,
    is_published=_is_published,
    measure=_measure,
)
