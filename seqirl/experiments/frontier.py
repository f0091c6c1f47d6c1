"""Quality against diversity over a temperature sweep: the default recipe beside its rival, a tuned MLE model."""

import dataclasses
from pathlib import Path
from statistics import fmean

import torch

from seqirl import metrics
from seqirl.config import FALSE_ALARMS, Config
from seqirl.data import Corpus, load_corpus
from seqirl.errors import InputError
from seqirl.experiments.plan import Changes, Experiment, Row
from seqirl.run.directory import Run
from seqirl.run.evaluation import Evaluator, Figures
from seqirl.run.oracles import SUFFIXES, read_oracle
from seqirl.run.scoring import unpadded

_DRAWS = 5  # Of `evaluation.samples` each: figures are their mean, and the reverse model learns from them all.
_BEST_OF = 4

_ORACLE_RIVAL = {
    "model": {"embed_dim": 128, "hidden_dim": 64, "dropout": 0.3, "embedding_dropout": 0, "prior": 10},
    "mle": {"steps": 6_000, "weight_decay": 0.03, "average": 0.999},
}
_CORPUS_RIVAL = {
    "model": {"embed_dim": 128, "hidden_dim": 128, "dropout": 0.4},
    "mle": {"steps": 2_400, "average": 0.997},
}


def _is_oracle(data: Path | None) -> bool:
    return data is None or data.suffix in SUFFIXES or data == Path("oracle")


def _load(data: Path | None, config: Config) -> str | Path | Corpus:
    """A folder's train.txt and test.txt are those splits. A corpus without a test split gives up one."""
    if data is None or data == Path("oracle"):
        return "oracle"
    data, options = data.expanduser(), config.data
    if _is_oracle(data):
        read_oracle(data)  # Fails before anything is written.
        return data
    if (data / "train.txt").is_file() and (data / "test.txt").is_file():
        valid = data / "valid.txt"
        validation = options.validation or (str(valid) if valid.is_file() else None)
        options = dataclasses.replace(options, test=options.test or str(data / "test.txt"), validation=validation)
        data = data / "train.txt"
    if options.test is not None:
        return load_corpus(data, options, config.data_seed)
    both = options.held_out * (2 - options.held_out)  # That share, and that share again of the rest.
    corpus = load_corpus(data, dataclasses.replace(options, held_out=both), config.data_seed)
    groups: dict[bytes, int] = {}  # Copies of a row stay together.
    halves = torch.tensor([groups.setdefault(key, len(groups)) % 2 for key in corpus.validation.row_keys()])
    if len(groups) < 2:
        raise InputError(f"{data} is too small for a validation and a test split")
    validation_rows, test_rows = (corpus.validation.select((halves == half).nonzero()[:, 0]) for half in (0, 1))
    return dataclasses.replace(corpus, validation=validation_rows, test=test_rows)


def _measure(run: Run) -> Figures:
    """The sweep again on more samples, with the reverse score; and apart from it, repaired and resampled samples."""
    sweep = [row for row in run.results if row["name"] == run.method]
    evaluator, end_token = Evaluator(run), run.tokenizer.end_token
    n = sweep[0]["samples"]

    def at(row: Figures) -> Figures:
        draws = [run.generator.sample(n, run.length, row["temperature"]) for _ in range(_DRAWS)]
        if evaluator.oracle is not None:  # It is the other axis there, so it is of the same samples.
            row = row | {"entropy": metrics.entropy(run.generator, torch.cat(draws), row["temperature"])}
        each = [evaluator.rows(unpadded(tokens, end_token), reward=False) for tokens in draws]
        reverse = metrics.reverse_nll(
            torch.cat(draws), evaluator.held_out, run.tokenizer.vocab_size, end_token=end_token
        )
        return row | {key: fmean(one[key] for one in each) for key in each[0]} | {"reverse_nll": reverse}

    sweep = [at(row) for row in sweep]
    found = next(row for row in sweep if row["temperature"] == 1) | {"sweep": sweep, "free_samples": run.sample(5)}
    afterwards = {"repaired": run.repairer(run.draw(n), 2, FALSE_ALARMS)}
    if run.rewards:
        afterwards[f"best of {_BEST_OF}"] = run.draw(n, best_of=_BEST_OF)
    return found | {"afterwards": {how: evaluator.rows(rows, reward=False) for how, rows in afterwards.items()}}


def _without(**weights: float) -> Row:
    return Row("ablations", {"anchor": weights})


def _proposal(method: str, **changes: Changes) -> Row:
    return Row("proposals", {"method": method, **changes})


FRONTIER = Experiment(
    name="frontier",
    quality="bleu_4",
    diversity="self_bleu_4",
    settings=Config().updated({"mle": {"check_every": 400, "patience": 2}, "evaluation": {"temperatures": []}}),
    settings_for=lambda data: _ORACLE_RIVAL if _is_oracle(data) else _CORPUS_RIVAL,
    rows={
        "MLE": Row("main", {"method": "MLE", "evaluation": {"temperatures": [0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.1]}}),
        "best": Row("main", {"evaluation": {"temperatures": [0.85, 1.1, 1.2, 1.35]}}),
        "PG_S_exp": _proposal("PG_S_exp"),
        "falling_edits": _proposal("PG_S_exp", policy={"final_edit_rate": 0.03}),
        "discounted": _proposal("PG_S_exp", policy={"discount": 0.9}),
        "PG_S": _proposal("PG_S"),
        "edited_fakes": _proposal("PG_S", adversarial={"edited_share": 0.5}),
        "no_kl": _without(kl=0),
        "no_sharpness": _without(sharpness=0),
        "no_counts": _without(support=0, crowding=0),
        "no_crowding": _without(crowding=0),
        "no_imitation": _without(imitation=0),
        "no_stutter": _without(stutter=0),
        "no_copying": _without(copying=0),
    },
    usual=("main",),
    load=_load,
    is_published=lambda dataset: False,
    measure=_measure,
)
