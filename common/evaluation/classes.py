"""A model's performance on each class and between two classes, as tables and curves."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import entr

from common.data.plan import find_rare_classes
from common.evaluation.bootstrap import estimate_proportion, label_estimate
from common.evaluation.diagnosis import select_diagnostic_rows
from common.evaluation.metrics import assign_confidence_bins, compute_class_scores
from common.runs.results import Results

OVERLAP_BIN_COUNT = 20
NOT_TESTED, TOO_FEW_SUBJECTS = "not tested", "too few subjects"

Curve = tuple[np.ndarray, np.ndarray]  # false-positive and true-positive rates


def count_confusions(results: Results, model: str) -> np.ndarray:
    """Compute the confusion matrix of `model` in `results`: a row per true class, a column per predicted class."""
    size = len(results.classes)
    return np.bincount(results.y * size + results.get_predictions(model), minlength=size**2).reshape(size, size)


def tabulate_confusions(results: Results, model: str) -> pd.DataFrame:
    """List the non-zero confusion counts of `model` in `results`, each also as a fraction of its true class."""
    counts, names = count_confusions(results, model), results.classes
    cells = [(names[i], names[j], counts[i, j], counts[i, j] / counts[i].sum()) for i, j in np.argwhere(counts)]
    return pd.DataFrame(cells, columns=["true class", "answer", "count", "share of the class"])


def find_unscorable_classes(results: Results) -> dict[str, str]:
    """Map each class of `results` whose scores are undefined or unreliable to the reason."""
    untested = {name: NOT_TESTED for name in results.classes if name not in set(results.rows["label"])}
    return untested | dict.fromkeys(find_rare_classes(results.rows), TOO_FEW_SUBJECTS)


def find_constant_members(results: Results) -> dict[str, list[str]]:
    """Map each member of `results` that predicts a single class in every multi-class fold to its predicted classes."""
    folds = results.rows.groupby("fold").indices.values() if "fold" in results.rows else [slice(None)]
    multi_class_folds = [fold for fold in folds if np.ptp(results.y[fold])]
    return {
        member: [results.classes[index] for index in np.unique(results.get_predictions(member))]
        for member in results.members
        if multi_class_folds and not any(np.ptp(results.get_predictions(member)[fold]) for fold in multi_class_folds)
    }


def tabulate_class_scores(results: Results, model: str) -> pd.DataFrame:
    """Score `model` on each class of `results` against the rest. Precision, recall and specificity have intervals."""
    counts, predictions, records = count_confusions(results, model), results.get_predictions(model), []
    values = compute_class_scores(counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0))
    for index, name in enumerate(results.classes):
        is_true, is_predicted = results.y == index, predictions == index
        masks, record = select_diagnostic_rows(is_true, is_predicted), {"class": name, "cases": is_true.sum()}
        for title, metric in (("precision", "ppv"), ("recall", "sensitivity"), ("specificity", "specificity")):
            mask = masks[metric] & is_true.any()  # an untested class has no interval
            estimate = estimate_proportion((is_true == is_predicted)[mask], results.subjects[mask])
            record |= label_estimate(title, estimate | {"value": values[title][index]})
        false_negative_rate = (~is_predicted[is_true]).mean() if is_true.any() else np.nan
        records.append(record | {"F1": values["f1"][index], "false-negative rate": false_negative_rate})
    return pd.DataFrame(records)


def tabulate_confidence(results: Results, model: str) -> pd.DataFrame:
    """Tabulate, per true class of `results`, the probability that `model` assigns to it and the entropy in bits.

    The difficult cases are the tenth of the class with the highest entropy.
    """
    records = []
    for index in np.unique(results.y):
        probabilities = results.probabilities[model][results.y == index].astype(float)
        confidence, entropy = probabilities[:, index], entr(probabilities).sum(axis=1) / np.log(2)
        is_correct = probabilities.argmax(axis=1) == index
        difficult_indices = np.argsort(-entropy, kind="stable")[: -(-len(entropy) // 10)]
        records.append(
            {"class": results.classes[index], "recall": is_correct.mean()}
            | {"mean confidence": confidence.mean(), "confidence SD": confidence.std()}
            | {"mean entropy": entropy.mean(), "highest entropy": entropy.max()}
            | {"difficult cases": len(difficult_indices), "recall on those": is_correct[difficult_indices].mean()}
        )
    return pd.DataFrame(records)


def tabulate_boundaries(results: Results, model: str) -> pd.DataFrame:
    """Tabulate how well `model` separates each pair of tested classes in `results`.

    The confusion rate is the mean of the two error rates. Confidence is the probability of the true class:
    the overlap is the intersection of the two classes' histograms of it, the gap the distance of their means.
    """
    counts, records = count_confusions(results, model), []
    confidence = {c: results.probabilities[model][results.y == c, c].clip(0, 1) for c in np.unique(results.y)}
    histogram = {c: np.histogram(p, OVERLAP_BIN_COUNT, (0, 1))[0] / len(p) for c, p in confidence.items()}
    for a, b in combinations(confidence, 2):
        rates = counts[a, b] / counts[a].sum(), counts[b, a] / counts[b].sum()
        overlap, gap = np.minimum(histogram[a], histogram[b]).sum(), abs(confidence[a].mean() - confidence[b].mean())
        records.append((results.classes[a], results.classes[b], *rates, np.mean(rates), overlap, gap))
    measures = ["A taken for B", "B taken for A", "confusion rate", "overlap", "confidence gap"]
    return pd.DataFrame(records, columns=["class A", "class B", *measures])


def tabulate_alarms(results: Results, rules: dict[str, np.ndarray], diseased: list[str]) -> pd.DataFrame:
    """Tabulate the sensitivity and the false-alarm rate of decision rules.

    Args:
        results: Supplies the labels and the subjects.
        rules: The predicted class index of each row, by the rule's name.
        diseased: The classes whose prediction is an alarm.

    Returns:
        A row per rule, with both rates and the accuracy, their intervals, and the counts of both errors.
    """
    is_positive, records = np.isin(results.classes, diseased), []
    for rule, predictions in rules.items():
        is_diseased, is_alarm = is_positive[results.y], is_positive[predictions]
        sensitivity = estimate_proportion(is_alarm[is_diseased], results.subjects[is_diseased])
        false_alarm_rate = estimate_proportion(is_alarm[~is_diseased], results.subjects[~is_diseased])
        records.append(
            {"rule": rule, **label_estimate("sensitivity", sensitivity), "missed": (is_diseased & ~is_alarm).sum()}
            | {**label_estimate("false-alarm rate", false_alarm_rate), "false alarms": (is_alarm & ~is_diseased).sum()}
            | label_estimate("accuracy", estimate_proportion(predictions == results.y, results.subjects))
        )
    return pd.DataFrame(records)


def compute_roc_curves(results: Results, model: str) -> dict[str, Curve]:
    """Compute the ROC curve of `model` for each class that `results` tested, from the strictest threshold down."""
    curves = {}
    for index in np.unique(results.y):
        _, ranks = np.unique(-results.probabilities[model][:, index], return_inverse=True)
        masks = results.y != index, results.y == index
        false_rates, true_rates = (np.r_[0, np.bincount(ranks, mask).cumsum()] / mask.sum() for mask in masks)
        curves[results.classes[index]] = false_rates, true_rates
    return curves


def compute_reliability(results: Results, model: str) -> pd.DataFrame:
    """Tabulate the mean confidence, accuracy and case count of `model` in each occupied confidence bin of `results`."""
    probabilities = results.probabilities[model]
    predictions = pd.DataFrame({"confidence": probabilities.max(axis=1), "accuracy": results.is_correct(model)})
    bins = predictions.groupby(assign_confidence_bins(probabilities))
    return bins.mean().assign(cases=bins.size())
