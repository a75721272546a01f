"""Scores, classes, curves and calibration: the analyses that need only labelled results."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from common.evaluation import classes
from common.evaluation.diagnosis import DIAGNOSTIC_METRICS
from common.evaluation.formatting import include_if, join_names
from common.figures import truncate_name
from common.report import plots
from common.report.blocks import Block
from common.report.scored import ScoredSplit
from common.runs.results import FINAL, Results

MAIN_METRICS = ["accuracy", "balanced_accuracy", "auc", "mcc"]
MACRO_METRICS = ["precision", "recall", "specificity_macro", "f1"]
MAX_CONFUSION_CELLS = 150  # listed for each model
MAX_PAIR_COUNT = 6


def build_score_tables(scored: ScoredSplit) -> Iterator[Block]:
    """Yield the tables of every model's scores in `scored`."""
    for level in scored.levels:
        metrics, definition = [*MAIN_METRICS, "f1"], "Each class counts equally in the averages."
        if names := scored.positive_classes:
            metrics = [*MAIN_METRICS, *DIAGNOSTIC_METRICS]
            prevalence = scored.results.get_level(level).rows["label"].isin(names).mean()
            definition = f"Sensitivity, specificity, PPV and NPV are for {join_names(names, 'or')}. "
            definition += f"PPV and NPV hold only at this data's prevalence of {prevalence:.1%}."
        baseline = f"The majority baseline always predicts {scored.get_majority_class(level)}."
        caption, table = f"Scores per {level}. {definition} {baseline}", scored.tabulate_scores(metrics, level)
        if scored.is_image_split and level == "scan":
            caption += " These leak as well: other slices of the same scans were in training."
        yield scored.create_table(f"scores-per-{level}", caption, table, collapsed=level != scored.main_level)
    for level in scored.levels:
        caption = f"Macro averages per {level}. Each class is scored against the rest, and counts equally in the mean."
        table = scored.tabulate_scores(MACRO_METRICS, level)
        yield scored.create_table(f"macro-scores-per-{level}", caption, table, collapsed=True)
    caption = "Scores weighted by class size, per image. Some papers average this way."
    table = scored.tabulate_scores(["precision_weighted", "recall_weighted", "f1_weighted"], "image")
    yield scored.create_table("weighted-scores", caption, table, collapsed=True)


def build_class_blocks(scored: ScoredSplit, best_member: str | None, other_models: list[str]) -> Iterator[Block]:
    """Build the per-class analyses.

    Args:
        scored: The split.
        best_member: The member that the ensemble should improve on, if one is shown.
        other_models: Further models that get a confusion matrix.

    Yields:
        Figures, then tables.
    """
    results, models = scored.results, filter(None, [best_member, *other_models, FINAL])
    matrices = {f"{truncate_name(model, 20)}\nper image": classes.count_confusions(results, model) for model in models}
    if "scan" in scored.levels:
        matrices[f"{FINAL}\nper scan"] = classes.count_confusions(results.per_scan, FINAL)
    recall = classes.tabulate_class_scores(results, FINAL)["recall"]
    indices = np.sort(recall.sort_values(kind="stable").index[: plots.MAX_DRAWN_CLASSES])
    limit = include_if(
        len(indices) < len(recall), f" Only the {len(indices)} classes with the lowest recall are drawn."
    )
    caption = f"Confusion matrices. Numbers are counts; a darker cell holds more of its true class.{limit}"
    yield scored.create_figure("confusion", caption, plots.plot_confusion_matrices(matrices, results.classes, indices))

    panels, caption = {FINAL: FINAL}, f"Each class, per image. Missed is the false-negative rate.{limit}"
    if best_member:
        panels = {f"Before the ensemble: {truncate_name(best_member)}": best_member, "After the ensemble: final": FINAL}
        caption += " The member on the left was the best on held-out rows."
        caption += describe_fold_overlap(results, "This choice can flatter it.")
    tables = {title: classes.tabulate_class_scores(results, model).iloc[indices] for title, model in panels.items()}
    yield scored.create_figure("class-scores", caption, plots.plot_class_scores(tables))
    yield from _build_class_tables(scored)


def describe_fold_overlap(results: Results, consequence: str) -> str:
    """State, with its `consequence`, that the held-out rows of `results` overlap its test rows; empty for one fold."""
    overlap = f" Those rows are pooled over the folds, and each is a test row in another fold. {consequence}"
    return include_if(results.rows["fold"].nunique() > 1, overlap)


def build_curve_blocks(scored: ScoredSplit, best_member: str | None) -> Iterator[Block]:
    """Yield the ROC curves and the calibration of `scored`. The reliability diagram also shows `best_member`."""
    names = [scored.results.classes[index] for index in np.unique(scored.results.y)]
    if len(names) > 1:
        positive_class = next((name for name in names if name in scored.positive_classes), names[-1])
        caption = "ROC curves. Before each name is the area under its curve; the diagonal is chance, with 0.50."
        if len(names) > plots.MAX_CURVE_COUNT:
            caption += f" Only the {plots.MAX_CURVE_COUNT} hardest classes are drawn."
        yield scored.create_figure("roc", caption, plots.plot_roc_curves(scored, positive_class))
    yield scored.create_figure(
        "reliability",
        "Reliability. On the diagonal, predictions made with 80% confidence are right 80% of the time; below "
        "it, the model is overconfident. A larger dot holds more predictions.",
        plots.plot_reliability(scored, [best_member, FINAL] if best_member else [FINAL]),
    )
    definition = (
        "The Brier score is the squared error of the probabilities. The calibration error is the dots' distance from "
        "the diagonal, averaged over cases, and is above zero by chance alone when cases are few. The majority "
        "baseline predicts the class frequencies, so it has no calibration error although it tells no cases apart."
    )
    for level in scored.levels:
        caption = f"Calibration per {level}. Lower is better. {definition}"
        table = scored.tabulate_scores(["brier", "calibration_error"], level)
        yield scored.create_table(f"calibration-per-{level}", caption, table, collapsed=True)


def _build_class_tables(scored: ScoredSplit) -> Iterator[Block]:
    for level in scored.levels:
        table = _tabulate_each_model(scored, classes.tabulate_class_scores, level)
        if cautions := classes.find_unscorable_classes(scored.results):
            table["caution"] = table["class"].map(cautions).fillna("")
        caption = f"Each class against the rest, per {level}."
        yield scored.create_table(f"classes-per-{level}", caption, table, collapsed=True)

    table = _tabulate_each_model(scored, classes.tabulate_confusions)
    is_listed = table.groupby("model")["count"].rank(method="first", ascending=False) <= MAX_CONFUSION_CELLS
    limit = include_if(not is_listed.all(), f" Only the {MAX_CONFUSION_CELLS} largest cells of a matrix are listed.")
    caption = f"Confusion matrices as a list, per image.{limit}"
    yield scored.create_table("confusion", caption, table[is_listed], collapsed=True)

    caption = (
        "Confidence and entropy on each class, per image. Confidence is the probability given to the true "
        "class. Entropy is in bits, and the difficult cases are the tenth with the most. "
        "Images of one subject are not independent, and these descriptive numbers have no intervals."
    )
    table = _tabulate_each_model(scored, classes.tabulate_confidence)
    yield scored.create_table("confidence", caption, table, collapsed=True)

    if len(table := _tabulate_each_model(scored, classes.tabulate_boundaries)):
        pairs = table[table["model"] == FINAL].nlargest(MAX_PAIR_COUNT, "confusion rate")[["class A", "class B"]]
        caption = (
            "Boundaries between two classes, per image. The confusion rate is the mean of the two error "
            "rates. Overlap and gap compare the confidence on the two classes. The pairs that the final "
            f"model confuses most come first, up to {MAX_PAIR_COUNT}."
        )
        yield scored.create_table("boundaries", caption, pairs.merge(table), collapsed=True)


def _tabulate_each_model(scored: ScoredSplit, tabulate: Callable, level: str = "image") -> pd.DataFrame:
    """Concatenate `tabulate(results, model)` over the models; with many classes, over `final` alone."""
    models = scored.list_models(level) if len(scored.results.classes) <= plots.MAX_DRAWN_CLASSES else [FINAL]
    tables = {model: tabulate(scored.results.get_level(level), model) for model in models}
    return pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)
