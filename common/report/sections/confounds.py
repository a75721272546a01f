"""Whether age, sex or site could explain the result."""

from collections.abc import Iterator

import pandas as pd

from common.evaluation.confounds import compare_with_covariates, select_covariates, tabulate_cohort, tabulate_subgroups
from common.evaluation.formatting import format_interval, include_if, join_names
from common.report.blocks import Block, Note, Table, Text
from common.report.scored import ScoredSplit
from common.runs.results import FINAL

MAX_CLASS_COLUMNS = 8


def build_subgroup_blocks(scored: ScoredSplit, cohort: pd.DataFrame) -> Iterator[Block]:
    """Yield a description of the `cohort` rows and the subgroup scores of `scored`, if there are covariates."""
    if select_covariates(cohort).empty:
        return
    table, has_mixed_scans = tabulate_cohort(cohort), (cohort.groupby("scan")["label"].nunique() > 1).any()
    caption = "The cohort, by class." + include_if(has_mixed_scans, " A scan with several labels counts in each class.")
    yield Table("cohort", caption, table if table.shape[1] <= MAX_CLASS_COLUMNS else table.T.rename_axis("class"))
    if len(subgroups := tabulate_subgroups(scored.results.get_level(scored.main_level), scored.context.seed)):
        caption = f"The final model by subgroup, per {scored.main_level}. Groups with too few subjects are not scored."
        yield scored.create_table("subgroups", caption, subgroups)


def build_covariate_blocks(scored: ScoredSplit, manifest: pd.DataFrame) -> Iterator[Block]:
    """Yield the comparison of `final` in `scored` with a model of the covariates in `manifest` alone."""
    if select_covariates(manifest).empty:
        return
    names, level = join_names(select_covariates(manifest).columns), scored.main_level
    table = compare_with_covariates(scored.results, manifest, level, scored.context.seed)
    auc, auc_title = table.loc["auc"], scored.get_metric_title("auc")
    if auc.notna().all():
        is_below_chance = auc["covariates"] < auc["majority class"]
        finding = (
            f"From {names} alone, with no image, logistic regression reaches {auc['covariates']:.3f} in {auc_title} "
            f"per {level}{scored.protocol_suffix}{include_if(is_below_chance, ', which is below chance')}. "
            f"The final model reaches {auc[FINAL]:.3f}, a difference of {auc['difference']:+.3f}"
            f"{include_if(is_below_chance, ' from the 0.500 of chance')} ({format_interval(auc, '+.3f')})."
        )
        is_better = auc["low"] > 0 and scored.get_estimate("auc", level)["low"] > auc["majority class"]
        yield Text(finding) if is_better else Note(f"{finding} The images are not shown to do better.")
    yield scored.create_table(
        "covariates-alone",
        f"The final model against {names} alone, per {level}. The regression was fitted without the test rows. "
        "Each difference is from the better of the regression and the majority class.",
        table.rename(index=scored.get_metric_title),
    )
