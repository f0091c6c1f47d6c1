"""IQ-Learn on WikiText-2: the poster's table, and the fine-tuning that it names as its next step."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from seqirl import metrics
from seqirl.config import Config
from seqirl.data import Corpus, Texts, read_texts
from seqirl.data.corpus import corpus_of
from seqirl.errors import InputError
from seqirl.experiments.plan import Experiment, Row
from seqirl.metrics.rows import token_lists
from seqirl.pretrained import CausalModel, load_tokenizer
from seqirl.run.dataset import Dataset
from seqirl.run.directory import Run
from seqirl.run.evaluation import REAL, Figures, subset

POSTER = {
    (1, 500): (3_478, 1_667),
    (1, 5_000): (18_298, 6_374),
    (1, 50_000): (78_859, 4_296),
    (2, 50_000): (11_855, 4_411),
    (3, 50_000): (7_088, 3_905),
}
"""By temperature and memory: the perplexity of behavioural cloning, and of IQ-Learn."""

_FILES = {"train": "train", "validation": "valid", "test": "test"}
_TRAINING_PARAGRAPHS = 36_718  # Lines, blank ones and headings included.
_PROMPT = 8
_TEMPERATURES = (1.0, 0.7, 0.01)


def _load(data: Path | None, config: Config) -> Corpus:
    """Without headings, and with a fixed draw of five test rows for each evaluation sample."""
    if data is None or not data.expanduser().is_dir():
        raise InputError("--data must be a folder with WikiText-2's train, valid and test files")
    if not config.model.source:
        raise InputError("this experiment needs a Hugging Face model")
    tokenizer = load_tokenizer(config.model.source)
    paths = {split: _find(data.expanduser(), word) for split, word in _FILES.items()}
    corpus = corpus_of({split: _read(path, config) for split, path in paths.items()}, config.data, 0, tokenizer)
    assert corpus.test is not None
    details = corpus.details | {"format": "wikitext", "lines": paths["train"].read_bytes().count(b"\n")}
    return dataclasses.replace(corpus, test=subset(corpus.test, 5 * config.evaluation.samples), details=details)


def _find(folder: Path, word: str) -> Path:
    names = (f"{word}.txt", f"wiki.{word}.tokens")
    if found := [folder / name for name in names if (folder / name).exists()]:
        return found[0]
    raise InputError(f"{folder} holds neither {' nor '.join(names)}")


def _read(path: Path, config: Config) -> Texts:
    return read_texts([text for text in read_texts(path, config.data).texts if not text.startswith("=")])


def _is_published(dataset: Dataset) -> bool:
    return dataset.corpus.details["lines"] == _TRAINING_PARAGRAPHS


def _perplexities(run: Run) -> Figures:
    """Of the run, and of the training split's token counts alone, on the same test tokens."""
    corpus = run.dataset.corpus
    assert corpus.test is not None
    counts, test = corpus.smoothed_counts(), corpus.test.token_counts()
    own = next(row for row in run.results if row.get("temperature") == 1)
    return {
        "perplexity": math.exp(own["held_out_nll"]),
        "unigram_perplexity": math.exp(-(test * (counts / counts.sum()).log()).sum() / test.sum()),
        "test_tokens": int(test.sum()),
    }


def _measure_agent(run: Run) -> Figures:
    (stage,) = run.stages.values()
    bigram = _bigram_perplexity(run.dataset.corpus, stage.history[-1]["step"])
    own = {"free_samples": run.sample(2), "final_temperature": run.generator.temperature}
    return _perplexities(run) | own | {"bigram_perplexity": bigram}


def _bigram_perplexity(corpus: Corpus, episodes: int) -> float:
    """Witten-Bell, from as many training rows as an agent sees, and backed off to the unigram that it starts as."""
    assert corpus.test is not None
    counts = corpus.smoothed_counts()
    unigram, start = (counts / counts.sum()).tolist(), corpus.tokenizer.start_token
    seen, test = (
        [pair for row in rows.tolist() for pair in itertools.pairwise([start, *row])]
        for rows in (subset(corpus.train, episodes), corpus.test)
    )
    pairs, totals = Counter(seen), Counter(a for a, _ in seen)
    kinds = Counter(a for a, _ in pairs)
    chances = [
        (pairs[a, b] + kinds[a] * unigram[b]) / (totals[a] + kinds[a]) if totals[a] else unigram[b] for a, b in test
    ]
    return math.exp(-sum(map(math.log, chances)) / len(chances))


def _measure_long_samples(run: Run) -> Figures:
    """Continue the first tokens of the longest test rows to their length, with the end token forbidden."""
    corpus, generator = run.dataset.corpus, run.generator
    assert corpus.test is not None and isinstance(generator, CausalModel)
    longest = corpus.test.lengths.topk(max(2, len(corpus.test) // 10))
    real = corpus.test.padded(longest.indices.sort().values, int(longest.values.min()))
    prompts, training = real[:, :_PROMPT].to(run.device), token_lists(corpus.train, None)
    sets = {f"{t:g}": generator.sample(len(real), real.shape[1], t, prompts, ends=False) for t in _TEMPERATURES}
    long = {name: _decay(rows.tolist(), training) for name, rows in (sets | {REAL: real}).items()}
    samples = {name: run.tokenizer.decode(rows[0, :60]) for name, rows in sets.items()}
    return _perplexities(run) | {"long": long, "long_shape": list(real.shape), "long_samples": samples}


def _decay(rows: Sequence[list[int]], training: Sequence[Sequence[int | str]]) -> Figures:
    """For the first and the last third: 4-grams that the row has had before, and trigrams that the data has."""
    third = len(rows[0]) // 3
    parts = slice(third), slice(-third, None)
    repeats = [_repeats(row) for row in rows]
    return {
        "repeated": [sum(sum(row[part]) for row in repeats) / (third * len(rows)) for part in parts],
        "trigram_precision": [
            float(metrics.bleu([row[part] for row in rows], training, (0, 0, 1)).mean()) for part in parts
        ],
    }


def _repeats(row: list[int]) -> list[bool]:
    first: dict[tuple[int, ...], int] = {}
    return [first.setdefault(tuple(row[max(0, t - 3) : t + 1]), t) < t for t in range(len(row))]


def row_name(method: str, temperature: int, memory: int) -> str:
    return f"{method}_T{temperature}_M{memory}"


_QUICK = {"mle": {"steps": 10}, "iq": {"steps": 10}, "evaluation": {"samples": 8}}
_EPISODES = {"steps": 2_000, "check_every": 200, "patience": 0}
WIKITEXT = Experiment(
    name="wikitext",
    quality="perplexity",
    diversity="entropy",
    settings=Config().updated(
        {
            "data": {"format": "documents", "max_length": 50, "overlong": "cut"},
            "model": {"encoder": "google-bert/bert-base-uncased"},
            "mle": _EPISODES,
            "iq": _EPISODES,
            "evaluation": {"samples": 200, "temperatures": []},
        }
    ),
    rows={
        **{
            row_name(label, temperature, memory): Row(
                label, {"method": method, "replay": {"temperature": temperature, "memory": memory}}, figure
            )
            for (temperature, memory), figures in POSTER.items()
            for label, method, figure in zip(("BC", "IQ"), ("MLE", "iq"), figures, strict=True)
        },
        "IQ_learned_T": Row("IQ", {"method": "iq", "replay": {"target_entropy": 5.5}}),
    },
    load=_load,
    is_published=_is_published,
    measure=_measure_agent,
    quick=_QUICK | {"model": {"hidden_dim": 8}, "replay": {"transitions": 8}},
)

_BUDGET = {"steps": 60, "check_every": 30, "patience": 0, "keep": "last"}
FINETUNE = Experiment(
    name="finetune",
    quality="perplexity",
    diversity="entropy",
    settings=Config().updated(
        {
            "batch_size": 4,
            "data": {"format": "lines", "max_length": 160, "overlong": "cut"},
            "model": {"pretrained": "distilbert/distilgpt2"},
            "mle": _BUDGET,
            "iq": _BUDGET,
            "evaluation": {"samples": 64, "temperatures": []},
        }
    ),
    rows={
        "pretrained": Row("controls", {"method": "MLE"}, fixed={"mle": {"steps": 0}}),
        "MLE": Row("methods", {"method": "MLE"}),
        "iq": Row("methods", {"method": "iq"}),
        "iq_alpha1": Row("methods", {"method": "iq", "iq": {"alpha": 1}}),
    },
    load=_load,
    is_published=_is_published,
    measure=_measure_long_samples,
    quick=_QUICK | {"batch_size": 2, "data": {"max_length": 32}},
)
