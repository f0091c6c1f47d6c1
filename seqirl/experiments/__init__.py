"""The paper's experiments: each is a table of settings, run by `reproduce` and shown by `seqirl report`."""

from seqirl.experiments.bbc import BBC
from seqirl.experiments.oracle import ORACLE
from seqirl.experiments.runner import reproduce

EXPERIMENTS = {experiment.name: experiment for experiment in (ORACLE, BBC)}

__all__ = ["BBC", "EXPERIMENTS", "ORACLE", "reproduce"]
