"""Train on SMILES with an RDKit reward added to the default method. Needs `pip install rdkit`.

python examples/molecules.py MOLECULES.csv RUN
"""

import sys

import torch
from rdkit import Chem, RDLogger

import seqirl

RDLogger.DisableLog("rdApp.*")


def canonical(smiles: str) -> str | None:
    """One spelling for each molecule, and None for a string that is no molecule."""
    molecule = Chem.MolFromSmiles(smiles) if smiles else None
    return None if molecule is None else Chem.MolToSmiles(molecule)


def validity(batch: list[str]) -> list[float]:
    """The reward: 1 for a molecule, 0 for anything else."""
    return [float(bool(smiles) and Chem.MolFromSmiles(smiles) is not None) for smiles in batch]


def measure(samples: list[str], known: set[str | None]) -> tuple[float, float, float]:
    """The valid share of the samples, the unique share of those, and the novel share of the unique ones."""
    valid = [smiles for smiles in map(canonical, samples) if smiles]
    unique = set(valid)
    return len(valid) / len(samples), len(unique) / max(len(valid), 1), len(unique - known) / max(len(unique), 1)


def main(data: str, out: str, **settings: object) -> None:
    run = seqirl.train(data, out, settings, rewards=[seqirl.UserReward(validity, scale=1.0)], resume=True)

    known = {canonical(run.tokenizer.decode(row)) for row in run.dataset.corpus.train.tolist()}
    for name, generator in run.generators.items():
        torch.manual_seed(0)
        samples = [run.tokenizer.decode(row) for row in generator.sample(2_000, run.length)]
        print("{:<9} valid {:.1%}, unique {:.1%}, novel {:.1%}".format(name, *measure(samples, known)))


if __name__ == "__main__":
    main(*sys.argv[1:])
