"""Train on captions of varying length, and compare the samples' lengths with the data's.

python examples/captions.py TRAIN.txt TEST.txt RUN
"""

import sys

import numpy as np
import torch

import seqirl


def main(train: str, test: str, out: str, **settings: object) -> None:
    run = seqirl.train(train, out, {"data": {"test": test}, **settings}, resume=True)

    torch.manual_seed(0)
    lengths = {"data": run.dataset.corpus.train.lengths}
    for name, generator in run.generators.items():
        lengths[name] = generator.mask(generator.sample(5_000, run.length)).sum(1)
    for name, with_end in lengths.items():
        words = with_end.numpy() - 1
        percentiles = np.percentile(words, [5, 50, 95], method="nearest").tolist()
        print(f"{name:<9} mean {words.mean():.1f}, 5th, 50th and 95th percentiles {percentiles}")
    print(*run.sample(3, prefix="a man"), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
