"""The main scores and their cautions as sentences, for both the terminal and the pages."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Self

import pandas as pd

from common.console import format_count
from common.data.plan import PROTOCOLS
from common.ensembling.thresholds import count_required_subjects
from common.evaluation import classes
from common.evaluation.diagnosis import DIAGNOSTIC_METRICS, select_positive_classes
from common.evaluation.formatting import format_estimate, get_metric_title, include_if, join_names
from common.evaluation.metrics import compute_baseline_scores, estimate_metrics
from common.runs.record import Record
from common.runs.results import FINAL, Results

MAX_USEFUL_FALSE_ALARM_RATE = 0.5


@dataclass(frozen=True)
class ScoringContext:
    """The facts about a run, beyond its predictions, that decide how its scores are computed and worded."""

    seed: int = 0
    diseased: tuple[str, ...] = ()  # as the user named them
    sensitivity: float | None = None  # the threshold's target
    held_out_diseased_count: int | None = None  # subjects, in the fold that has the fewest
    has_subject_ids: bool = True
    is_synthetic: bool = False
    is_external: bool = False

    @classmethod
    def from_run(cls, record: Record, manifest: pd.DataFrame) -> Self:
        """Build the context of a run's own test results.

        Args:
            record: The run's run.json.
            manifest: The run's manifest.csv.

        Returns:
            The context.
        """
        settings, data = record["settings"], record["data"]
        diseased_rows = manifest[manifest["label"].isin(settings["diseased"])]
        roles = diseased_rows.filter(regex=r"_fold_\d+$")
        return cls(
            record["seed"],
            tuple(settings["diseased"]),
            settings["sensitivity"],
            min(diseased_rows["subject"][role == "held_out"].nunique() for _, role in roles.items()),
            data["subject_source"] not in ("pixels", "none") and not record["leakage"].get("images_without_id"),
            data["synthetic"],
        )

    def format_subject_count(self, rows: pd.DataFrame) -> str:
        """Format the number of independent units in `rows`, which are not known to be subjects without ids."""
        return format_count(rows["subject"].nunique(), "subject" if self.has_subject_ids else "image group")

    def describe_test_set(self, results: Results) -> str:
        """Describe what `results` were measured on, as a phrase that can follow a score."""
        if results.split == "image":
            return f"under the {PROTOCOLS['image']}"
        return (
            "on the new data" if self.is_external else "on new subjects" if self.has_subject_ids else "on unseen images"
        )


def summarize_results(results: Results, context: ScoringContext) -> list[str]:
    """Summarize the final model for the terminal.

    Args:
        results: The test predictions of one split, or of an evaluation.
        context: The run's scoring context.

    Returns:
        Lines: the scores with unit, class, 95% interval and majority baseline, then the cautions of the page.
    """
    positive_classes, lines = select_positive_classes(results.classes, context.diseased), []
    test_set = context.describe_test_set(results) + include_if(results.split == "image", ", which can leak subjects")
    for level in ["image"] if results.split == "image" else results.reported_levels:
        cases = results.get_level(level)
        by_metric = estimate_metrics(cases, FINAL, context.seed, positive_classes)
        majority_accuracy, chance = itemgetter("accuracy", "balanced_accuracy")(compute_baseline_scores(cases))
        texts = {
            metric: f"{get_metric_title(metric, len(results.classes))} {format_estimate(estimate, metric)}"
            for metric, estimate in by_metric.items()
        }
        lines += [
            f"Scores {test_set}, per {level} ({format_count(len(cases.y), level)} from "
            f"{context.format_subject_count(cases.rows)}; 95% intervals):",
            f"  {texts['accuracy']}. {compare_with_majority(by_metric['accuracy']['low'], majority_accuracy)}",
            f"  {texts['balanced_accuracy']}, chance {chance:.1%}; {texts['auc']}, chance 0.500",
        ]
        if positive_classes:
            diagnostic_scores = ", ".join(texts[metric] for metric in DIAGNOSTIC_METRICS)
            prevalence = f"at a prevalence of {cases.rows['label'].isin(positive_classes).mean():.1%}"
            lines.append(f"  for {join_names(positive_classes, 'or')}: {diagnostic_scores}, {prevalence}")
    lines += [text for text, is_caution in describe_thresholds(results, context) if not is_caution]
    return lines + list(list_cautions(results, context))


def compare_with_majority(accuracy_low: float, majority_accuracy: float) -> str:
    """State `majority_accuracy`, and whether the model's lower bound `accuracy_low` fails to exceed it."""
    verdict = include_if(not accuracy_low > majority_accuracy, ", and the model is not shown to beat that")
    return f"Always predicting the majority class would score {majority_accuracy:.1%}{verdict}."


def describe_thresholds(results: Results, context: ScoringContext) -> Iterator[tuple[str, bool]]:
    """Describe what the sensitivity threshold achieved at each level.

    Args:
        results: Test predictions.
        context: The run's scoring context.

    Yields:
        The description, and whether it is a caution.
    """
    for level in results.reported_levels:
        cases, held_out_count = results.get_level(level), context.held_out_diseased_count
        if cases.decisions is None or not context.sensitivity:
            continue
        row = classes.tabulate_alarms(cases, {"": cases.decisions}, list(context.diseased)).iloc[0]
        sensitivity, false_alarm_rate = (
            format_estimate({"value": row[name], "low": row[f"{name} low"], "high": row[f"{name} high"]})
            for name in ("sensitivity", "false-alarm rate")
        )
        text = (
            f"A threshold was fitted on held-out rows to find {context.sensitivity:.1%} of the {level}s with "
            f"{join_names(context.diseased, 'or')}. Its sensitivity {context.describe_test_set(results)} is "
            f"{sensitivity}, and its false-alarm rate is {false_alarm_rate}."
        )
        is_indiscriminate = bool(row["false-alarm rate"] > MAX_USEFUL_FALSE_ALARM_RATE)
        if is_indiscriminate:
            extent = "nearly everyone" if row["false-alarm rate"] >= 0.8 else f"most healthy {level}s too"
            text += f" It alarms on {extent}, so an alarm says little."
        is_underpowered = held_out_count is not None and held_out_count < count_required_subjects(context.sensitivity)
        if held_out_count is not None and (is_indiscriminate or is_underpowered):
            text += f" A fold held out as few as {format_count(held_out_count, 'diseased subject')} to fit it on"
            text += include_if(is_underpowered, ", too few to guarantee that sensitivity") + "."
        yield text, is_indiscriminate or is_underpowered


def list_cautions(results: Results, context: ScoringContext) -> Iterator[str]:
    """List what a reader must know before trusting the scores.

    Args:
        results: Test predictions.
        context: The run's scoring context.

    Yields:
        One paragraph for each caution.
    """
    yield from (text for text, is_caution in describe_thresholds(results, context) if is_caution)
    if context.is_synthetic:
        yield (
            "The data is synthetic: generated phantoms, not patients. Its numbers show how the software works, and "
            "say nothing about any disease."
        )
    if not context.has_subject_ids:
        yield (
            "Subject ids are missing, so groups of similar images stand in for subjects. One subject may be in several "
            "groups, and in training too: the scores may then be too high, and the intervals too narrow."
        )
    if len(results.mixed_scans):
        scans = f"{len(results.mixed_scans):,} of {format_count(results.rows['scan'].nunique(), 'scan')}"
        yield f"Labels vary inside {scans}. Such a scan has no single true class, so all scores are per image."
    if not context.diseased and (positive_classes := select_positive_classes(results.classes)):
        yield (
            f"Sensitivity, specificity, PPV and NPV assume that disease means {join_names(positive_classes, 'or')}. "
            "Train with --diseased to name the diseased classes."
        )
    unscorable = classes.find_unscorable_classes(results)
    if untested_classes := [name for name, reason in unscorable.items() if reason == classes.NOT_TESTED]:
        yield f"No image of {join_names(untested_classes)} was tested. Averages cover the other classes."
    if rare_classes := [name for name, reason in unscorable.items() if reason == classes.TOO_FEW_SUBJECTS]:
        yield (
            f"Too few subjects to score: {join_names(rare_classes)}. Their scores are marked in the tables, and count "
            "in averages over classes, which makes those uncertain too. Add subjects, or join classes with --merge."
        )
    protocol = include_if(results.split == "image", f" {context.describe_test_set(results)}")
    for member, predictions in classes.find_constant_members(results).items():
        class_names = " or, in another fold, ".join(predictions)
        yield f"The member {member} always predicts one class{protocol}: {class_names}. It has learned nothing usable."
