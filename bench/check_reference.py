"""Checks that the references are fair baselines, by timing them beside an independent plain-PyTorch script.

    python bench/check_reference.py SCRIPT

SCRIPT defines Lstm(vocab, embed, hidden) with sample and log_prob, Cnn(vocab, window) with score, and
action_values(generator, rewards, tokens, rollouts). A ratio of 1 or more means that the reference is no slower.
"""

import runpy
import sys
from functools import partial

import torch

from seqirl import ops
from seqirl.bench import measure, suites
from seqirl.bench.ways import Way
from seqirl.bench.work import Workshop


def main(script: str) -> None:
    other, cpu = runpy.run_path(script), torch.device("cpu")
    measure.keep_freed_memory()
    for label, size in suites.PAPER.items():
        shop, lstm = Workshop(size, cpu), other["Lstm"](size.vocab, size.width, size.width)
        many = torch.randint(size.vocab, (shop.many, size.length))
        optimizer = torch.optim.Adam(lstm.parameters(), 1e-5, fused=True)
        theirs = {
            "Sampling": partial(lstm.sample, *many.shape),
            "MLE step": partial(mle_step, lstm, optimizer, shop.tokens),
        }
        for window in (4, 20):
            cnn = other["Cnn"](size.vocab, window).eval()
            theirs[f"Scoring, window {window}"] = partial(cnn.score, many)
            values = partial(other["action_values"], lstm, [cnn], shop.tokens, size.rollouts)
            theirs[f"Action values, window {window}"] = values
        for name, call in theirs.items():
            ours = suites.WORK[name](shop).call
            ways = {"script": Way(call), "reference": Way(ours, ops.reference), "fused": Way(ours)}
            seconds = measure.median_seconds(ways, cpu, 2.0)
            ratios = ", ".join(f"{way} {seconds['script'] / seconds[way]:.2f}x" for way in ("reference", "fused"))
            print(f"{name}; {label}: script {seconds['script']:.4f} s, {ratios}", flush=True)


def mle_step(lstm: torch.nn.Module, optimizer: torch.optim.Optimizer, tokens: torch.Tensor) -> None:
    optimizer.zero_grad()
    (-lstm.log_prob(tokens).mean()).backward()
    optimizer.step()


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
