"""Quality beside diversity, for generators, samples from elsewhere and the real data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from seqirl import metrics
from seqirl.data import Sequences
from seqirl.errors import InputError
from seqirl.metrics.rows import Rows, token_lists
from seqirl.models import LanguageModel
from seqirl.run.directory import Run, check_temperature
from seqirl.run.scoring import Row, unpadded
from seqirl.run.seeding import permutation, seeded

REAL = "real data"
Figures = dict[str, Any]

_BLEU = {f"bleu_{order}": metrics.cumulative_weights(order) for order in range(2, 6)}


def sample_figures(samples: Rows, references: Rows | None = None, training: Rows | None = None) -> Figures:
    """All that needs no model. Samples are lists of tokens, without end tokens."""
    lengths = np.array([len(row) for row in token_lists(samples, None)])
    figures: Figures = {"samples": len(lengths)}
    if references is not None:
        weights = _BLEU | {"trigram_precision": (0, 0, 1)}
        figures |= zip(weights, metrics.bleu(samples, references, list(weights.values())).mean(1).tolist(), strict=True)
    if len(lengths) > 1:
        scores = metrics.self_bleu(samples, list(_BLEU.values())).mean(1).tolist()
        figures |= {f"self_{name}": score for name, score in zip(_BLEU, scores, strict=True)}
    figures["distinct"] = metrics.distinct_share(samples)
    if training is not None:
        figures["copied"] = metrics.copied_share(samples, training)
    return figures | {"length": float(lengths.mean()), "length_sd": float(lengths.std())}


def real_figures(n: int, references: Sequence[Any], training: Sequence[Any] | None) -> Figures:
    """The real data's own values, with n training rows in place of samples; held-out rows give the share copied."""
    source = training or references
    rows = [source[i] for i in permutation(len(source), "subset")[:n].tolist()]
    if not training:
        return {"name": REAL} | sample_figures(rows)
    return {"name": REAL} | sample_figures(rows, references) | {"copied": metrics.copied_share(references, training)}


def subset(split: Sequences, n: int) -> Sequences:
    """At most n rows, always the same ones."""
    return split.select(permutation(len(split), "subset")[:n])


class Evaluator:
    """Measures against a run's test split, or else its validation split."""

    def __init__(self, run: Run, n: int = 1_000, seed: int = 0) -> None:
        if n < 2:
            raise InputError(f"evaluation needs at least 2 samples, not {n}")
        self.run, self.n, self.seed = run, n, seed
        self.corpus, self.oracle, self.end_token = run.dataset.corpus, run.dataset.oracle, run.tokenizer.end_token
        self.held_out = self.corpus.test or self.corpus.validation
        self.references, self.training = token_lists(self.held_out, None), token_lists(self.corpus.train, None)

    def rows(self, rows: Sequence[Row], reward: bool = True) -> Figures:
        """Of given sequences, which keep their end tokens."""
        figures = {}
        if self.oracle is not None:
            if len({len(row) for row in rows}) > 1:
                raise InputError("an oracle scores only sequences of one length")
            figures["oracle_nll"] = metrics.oracle_nll(self.oracle, torch.tensor(rows))
        if reward and self.run.rewards:
            figures["reward"] = float(self.run.scorer.sequences(rows).mean())
        return figures | sample_figures(token_lists(rows, self.end_token), self.references, self.training)

    def generator(self, generator: LanguageModel, temperature: float = 1.0) -> Figures:
        check_temperature(temperature)
        with seeded(self.seed, "evaluation", device=self.run.device):
            tokens = generator.sample(self.n, self.run.length, temperature)
        rows = unpadded(tokens, self.end_token)
        likelihoods = {
            "held_out_nll": metrics.nll(generator, self.held_out, temperature),
            "entropy": metrics.entropy(generator, tokens, temperature),
        }
        return {"temperature": temperature} | self.rows(rows) | likelihoods

    def real(self) -> Figures:
        """The real data's own values. The reward judges held-out rows, and an oracle stands in for the generator."""
        figures = real_figures(self.n, self.references, self.training)
        if self.run.rewards:
            figures["reward"] = float(self.run.scorer.sequences(subset(self.held_out, self.n).tolist()).mean())
        if self.oracle is not None:
            figures["oracle_nll"] = figures["held_out_nll"] = metrics.nll(self.oracle, self.held_out)
            figures["entropy"] = metrics.entropy(self.oracle, self.held_out)
        return figures


def evaluate(run: Run, n: int = 1_000, temperatures: Sequence[float] = (1.0,), seed: int = 0) -> list[Figures]:
    """A row for each of the run's generators at each temperature, then one for the real data."""
    evaluator = Evaluator(run, n, seed)
    rows = [
        {"name": name} | evaluator.generator(generator, temperature)
        for name, generator in run.generators.items()
        for temperature in temperatures
    ]
    return [*rows, evaluator.real()]
