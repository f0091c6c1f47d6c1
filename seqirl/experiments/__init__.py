"""The experiments: each is a table of settings, run by `reproduce` and shown by `seqirl report`."""

from seqirl.experiments.bbc import BBC
from seqirl.experiments.frontier import FRONTIER
from seqirl.experiments.oracle import ORACLE
from seqirl.experiments.runner import reproduce
from seqirl.experiments.wikitext import FINETUNE, WIKITEXT

EXPERIMENTS = {experiment.name: experiment for experiment in (ORACLE, BBC, WIKITEXT, FINETUNE, FRONTIER)}

__all__ = ["BBC", "EXPERIMENTS", "FINETUNE", "FRONTIER", "ORACLE", "WIKITEXT", "reproduce"]
