"""The paper's oracle test: Tables 1 to 3, and Figure 4."""

from pathlib import Path

from seqirl import metrics, ops
from seqirl.config import Config
from seqirl.errors import InputError
from seqirl.experiments.plan import PAPER, Changes, Experiment, Row, adversarial, constant_row, iq_rows
from seqirl.run.dataset import Dataset
from seqirl.run.directory import Run
from seqirl.run.evaluation import Figures, subset
from seqirl.run.files import checksum
from seqirl.run.oracles import SUFFIXES, read_oracle

_PUBLISHED = "8e8a601896ea08854f31c9462259ec03a8d3f2774305bbc9597cb71a7353a822"
_PRETRAINING = {"steps": 5_000, "check_every": 1_000}
_TEMPERATURES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.2]
_SEQGAN = {"steps": 120, "learning_rate": 0.01}
_SHORT = {"method": "PG_S_exp", "policy": {"learning_rate": 0.0015}}
_LONG = {"method": "PG_L_exp"}
_WRONG = 4  # Table 2 changes y5.

TABLE_2 = {
    ("PG_L_exp", "Y", 1): 0.970,
    ("PG_L_exp", "Y′", 1): 0.945,
    **{("PG_S_exp", "Y′", start): score for start, score in enumerate([0.585, 0.452, 0.480, 0.638, 0.874], 2)},
}
"""By the row that holds the reward, the clean or the edited copy, and the window's first position from 1."""


def _load(data: Path | None, config: Config) -> str | Path:
    if data is None:
        return "oracle"
    if data.suffix not in SUFFIXES:
        raise InputError(f"{data} is not an oracle: --data takes a {' or '.join(SUFFIXES)} file")
    read_oracle(data.expanduser())  # Fails before anything is written.
    return data


def _is_published(dataset: Dataset) -> bool:
    assert dataset.oracle is not None
    return checksum({name: weight.cpu() for name, weight in dataset.oracle.state_dict().items()}) == _PUBLISHED


def _measure(run: Run) -> Figures:
    """The oracle NLL of as many samples as there are training sequences, and Table 2 for a single reward."""
    corpus, oracle = run.dataset.corpus, run.dataset.oracle
    assert oracle is not None and corpus.test is not None
    figures: Figures = {"oracle_nll": metrics.oracle_nll(oracle, run.generator.sample(len(corpus.train), run.length))}
    if run.method.endswith("_exp") and len(run.rewards) == 1 and run.length > _WRONG:
        for name, split in (("train", corpus.train), ("test", corpus.test)):
            clean = subset(split, 1_000).padded().to(run.device)
            edited = clean.clone()
            edited[:, _WRONG] = ops.edit_tokens(clean, corpus.tokenizer.vocab_size, 1.0)[:, _WRONG]
            scores = [run.rewards[0].score(tokens).mean(0).tolist() for tokens in (clean, edited)]
            figures.setdefault("window_scores", {})[name] = dict(zip(("Y", "Y′"), scores, strict=True))
    return figures


def _tau(row: Changes, tau: float, paper: float) -> tuple[str, Row]:
    return f"{row['method']}_tau{tau:g}", Row("table3", {**row, "reward": {"taus": [tau]}}, paper)


ORACLE = Experiment(
    name="oracle",
    quality="oracle_nll",
    diversity="entropy",
    mle_tolerance=0.1,
    settings=PAPER.updated(
        {
            "mle": _PRETRAINING,
            "policy": {
                "steps": 450,
                "learning_rate": 0.004,
                "rollouts": 2,
                "min_entropy": 0.2,
                "min_distinct": 0.5,
            },
        }
    ),
    rows={
        "MLE": Row("table1", {"method": "MLE", "evaluation": {"temperatures": _TEMPERATURES}}, 9.03),
        "PG_L": Row("table1", adversarial("PG_L", _SEQGAN), 8.61),
        "PG_S": Row("table1", adversarial("PG_S", _SEQGAN), 8.33),
        "PG_SL": Row("table1", adversarial("PG_SL", _SEQGAN), 8.58),
        "PG_L_exp": Row("table1", _LONG, 7.50),
        "PG_S_exp": Row("table1", _SHORT, 6.01),
        "PG_SL_exp": Row("table1", {"method": "PG_SL_exp"}, 6.69),
        **iq_rows(_PRETRAINING, _TEMPERATURES),
        "constant": constant_row(_SEQGAN),
        **dict(_tau(_SHORT, *pair) for pair in [(0.3, 6.55), (1.0, 6.59)]),
        **dict(_tau(_LONG, *pair) for pair in [(0.01, 7.99), (1.0, 7.85), (2.0, 7.75)]),
    },
    load=_load,
    is_published=_is_published,
    measure=_measure,
)
