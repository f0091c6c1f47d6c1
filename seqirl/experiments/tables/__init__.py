"""Each experiment's tables, with what was measured beside what was published."""

from seqirl.experiments.study import Study
from seqirl.experiments.tables import frontier, iq, partial_rewards
from seqirl.experiments.tables.common import Table, times

_TABLES = {
    "oracle": partial_rewards.oracle,
    "bbc": partial_rewards.bbc,
    "wikitext": iq.wikitext,
    "finetune": iq.finetune,
    "frontier": frontier.frontier,
}


def tables(study: Study) -> list[Table]:
    """Those for which some row has been run."""
    return [table for table in (*_TABLES[study.experiment.name](study), times(study)) if len(table.lines) > 1]
