"""The members and their ensemble: cost, training, the gain from combining them, and which of them are needed."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from common.console import format_count
from common.evaluation.compare import compute_paired_differences, tabulate_mcnemar_tests
from common.evaluation.formatting import format_interval, include_if, join_names
from common.evaluation.metrics import compute_baseline_scores
from common.evaluation.subsets import compute_efficiency, find_cheapest_subset, score_without_each_member
from common.report.blocks import Block, Command, Heading, Text
from common.report.plots import plot_efficiency, plot_training_curves
from common.report.scored import BASELINE, ScoredSplit
from common.report.sections.scores import build_score_tables, describe_fold_overlap
from common.report.stored_run import StoredRun
from common.runs.results import FINAL

_COST_COLUMNS = ["parameters", "trainable", "layers", "size_mb", "inference_ms", "memory_mb", "train_seconds"]
_COST_TITLES = ["parameters", "trainable", "layers", "size, MB", "ms per image", "memory, MB", "training, s"]


def build_member_blocks(run: StoredRun, scored: ScoredSplit) -> Iterator[Block]:
    """Yield the scores of every model in `scored` and, for the main split of `run`, the members' costs."""
    if scored.is_secondary:
        yield from build_score_tables(scored)
        return
    members = scored.results.members
    introduction = (
        f"The run trained {format_count(len(members), 'member')}: {join_names(members)}. The model named final is "
        f"the method that xaimed predict applies, and is built on {run.record['final']}."
    )
    yield Text(" ".join([introduction, *describe_final_steps(run)]))
    yield from build_score_tables(scored)

    table = run.costs[_COST_COLUMNS].set_axis(_COST_TITLES, axis=1).join(scored.tabulate_scores(["accuracy"], "image"))
    table["efficiency"] = compute_efficiency(table["accuracy"], run.costs)
    definition = (
        "Efficiency is accuracy per image, divided by milliseconds and by megabytes of memory. The majority baseline "
        f"has an accuracy of {scored.get_estimate('accuracy', 'image')['majority_baseline']:.1%}."
    )
    timing = "Training time is the mean over the folds, without the extraction of a frozen backbone's features."
    caption = f"Size, time and memory of each member. Measured on {run.record['device']}. {timing} {definition}"
    yield scored.create_table("costs", caption, table, collapsed=True)
    if len(table) > 1:
        yield scored.create_figure("efficiency", f"What each member costs. {definition}", plot_efficiency(table))


def describe_final_steps(run: StoredRun) -> Iterator[str]:
    """Yield a sentence for each step that `final` adds to the ensemble of `run`."""
    if run.record["settings"].get("calibrate"):
        yield "The ensemble's probabilities were calibrated by temperature scaling on held-out rows."
    if "scan-model" in run.splits[0].results.scan_probabilities:
        yield "Each scan's prediction was blended with that of a linear model on its pixel histograms (scan-model)."


def build_training_blocks(run: StoredRun, scored: ScoredSplit) -> Iterator[Block]:
    """Yield the training curves that `run` recorded for the first fold of `scored`."""
    history = run.read_table("results/history.csv")
    history = history[(history["split"] == scored.results.split) & (history["fold"] == 1)]
    if len(history):
        fold = include_if(scored.results.rows["fold"].nunique() > 1, " in the first fold")
        caption = f"Training curves{fold}. A held-out loss that rises while the other falls means overfitting."
        yield scored.create_figure("training", caption, plot_training_curves(history))


def build_ensemble_blocks(run: StoredRun, scored: ScoredSplit) -> Iterator[Block]:
    """Yield the comparisons of the final ensemble of `run` with its members, under the split `scored`."""
    results, ensemble = scored.results, run.record["final"]
    method = f"The test is exact, and counts the subjects on whose {scored.main_level}s one model is right more often."
    if scored.is_image_split:
        method = "Each image is a case, as in the papers. Slices of one subject are not independent, so p is too small."
    caveat = "A p under 0.05 suggests a real difference; none is corrected for the number of members."
    caption = f"McNemar's test of each member against {ensemble}. {method} {caveat}"
    yield scored.create_table("mcnemar", caption, tabulate_mcnemar_tests(results, ensemble))
    if not scored.is_secondary and "ensembles" in run.sections:
        yield from run.sections["ensembles"].blocks
    if len(results.members) > 1 and ensemble in run.record["ensembles"]:
        yield from _build_subset_blocks(run, scored, ensemble)
    if FINAL in results.scan_probabilities and "scan" in scored.levels:
        yield from _build_scan_blocks(scored, ensemble)


def _build_subset_blocks(run: StoredRun, scored: ScoredSplit, ensemble: str) -> Iterator[Block]:
    results, held_out, seed = scored.results, run.held_out[scored.results.split], scored.context.seed
    if (combiner := run.load_estimator(ensemble)).reads != "probabilities":
        return
    yield Heading("Which members are needed")
    caption = (
        f"Leaving each member out. Accuracy per image on the test rows, with {ensemble} refitted on held-out "
        "rows. Any search is shortened there, so the full ensemble's accuracy can differ a little from that above. A "
        "member is shown to help only if the interval of the change lies below zero. The majority baseline scores "
        f"{scored.get_estimate('accuracy', 'image')['majority_baseline']:.1%}."
    )
    yield scored.create_table("leave-one-out", caption, score_without_each_member(results, held_out, combiner, seed))
    if scored.is_secondary:
        return
    cost = run.costs["inference_ms"]
    subset = find_cheapest_subset(held_out, combiner, cost.to_dict(), seed)
    rows = f"the held-out rows of {scored.context.format_subject_count(held_out.rows)}{scored.protocol_suffix}"
    overlap = describe_fold_overlap(results, "So the test scores are no independent check of this choice.")
    if subset == results.members:
        yield Text(f"On {rows}, every smaller set of members scores over a standard error below the full set.{overlap}")
        return
    yield Text(
        f"The cheapest set of members within noise of the full ensemble is {join_names(subset)}: "
        f"{cost[subset].sum():.3g} ms per image, against {cost[results.members].sum():.3g} ms. It was chosen on "
        f"{rows}, where its balanced accuracy per image is at most one standard error below the full ensemble's."
        f"{overlap} To use it:"
    )
    yield Command(f"xaimed predict RUN DATA --members {shlex.quote(','.join(subset))}")


def _build_scan_blocks(scored: ScoredSplit, ensemble: str) -> Iterator[Block]:
    scans = replace(scored.results, scan_probabilities={FINAL: scored.results.scan_probabilities[FINAL]}).per_scan
    table = compute_paired_differences(scans, FINAL, ensemble, scored.context.seed).drop(columns=["cases", "subjects"])
    if not scored.is_image_split and (auc := table.loc["auc"]).notna().all():
        verdict = "a gain" if auc["low"] > 0 else "a loss" if auc["high"] < 0 else "within noise"
        yield Heading("One prediction per scan")
        yield Text(
            f"Per scan, the final model's {scored.get_metric_title('auc')} is {auc['a']:.3f}, against {auc['b']:.3f} "
            f"from averaging the slices of {ensemble}. The paired difference is {auc['difference']:+.3f} "
            f"({format_interval(auc, '+.3f')}): {verdict}."
        )
    table[BASELINE] = table.index.map(compute_baseline_scores(scans))
    table = table.rename(index=scored.get_metric_title, columns={"a": FINAL, "b": "slice average"})
    definition = "Differences are paired, final minus the average. A lower Brier score is better."
    caption = f"The final model against the slice average of {ensemble}, per scan. {definition}"
    yield scored.create_table("scan-gain", caption, table)
