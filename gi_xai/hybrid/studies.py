"""The comparison of Tables 4 and 6."""

from common.pipeline.ablation import compare_variants
from common.pipeline.experiment import Experiment
from common.report.blocks import Section, Table


def compare_branches(experiment: Experiment) -> Section:
    """Return the scores and times of each branch of `experiment` alone, and of all together."""
    paper = experiment.paper
    variants = {f"{paper.branch(name).backbone.name} alone": {"members": (name,)} for name in paper.members}
    table = compare_variants(experiment, variants | {"all branches": {}}, timed=True)
    table = table[table.model != "logistic-baseline"].replace({"model": {"hybrid": "network"}})
    caption = "Each branch alone and all together, before and after stacking."
    return Section("Each branch against the hybrid", [Table("branches", caption, table)])
