"""The scores in metrics.csv.

Averages run over the classes that the scored rows hold. A class that is never predicted has precision 0.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from common.evaluation import bootstrap
from common.evaluation.bootstrap import Estimate, compute_interval, estimate_proportion, resample_weights, sum_by_bin
from common.evaluation.diagnosis import DIAGNOSTIC_METRICS, select_diagnostic_rows, select_positive_classes
from common.runs.results import Results

CALIBRATION_BIN_COUNT = 10
_MAX_CELL_COUNT = 2_000_000  # rows x resamples; bounds the memory of a large test set

# Metric -> each row's value in [0, 1], the mask of the rows to average, and the factor that scales the mean.
_RowMeans = dict[str, tuple[np.ndarray, np.ndarray, int]]
_Arrays = dict[str, np.ndarray]


def tabulate_metrics(results: Results, seed: int = 0, diseased: Sequence[str] = ()) -> pd.DataFrame:
    """Score every model at every level that has labels.

    Args:
        results: The predictions to score.
        seed: Seeds the bootstrap.
        diseased: The classes that the user named; if empty, they are inferred from the class names.

    Returns:
        The columns split, level, model, metric, value, low, high, majority_baseline and positive_class.
    """
    positive_classes, tables = select_positive_classes(results.classes, diseased), []
    for level in results.labelled_levels:
        cases = results.get_level(level)
        records = [
            {"model": model, "metric": metric, **estimate}
            for model in cases.probabilities
            for metric, estimate in estimate_metrics(cases, model, seed, positive_classes).items()
        ]
        tables.append(add_context_columns(pd.DataFrame(records), results, level, positive_classes))
    return pd.concat(tables, ignore_index=True)


def add_context_columns(table: pd.DataFrame, results: Results, level: str, positive_classes: list[str]) -> pd.DataFrame:
    """Add the columns that a score needs to be interpreted.

    Args:
        table: Scores, with a `metric` column.
        results: The predictions that were scored.
        level: The level at which they were scored, "image" or "scan".
        positive_classes: The classes that count as disease.

    Returns:
        `table` with split and level before its columns, and majority_baseline and positive_class after them.
    """
    baseline = compute_baseline_scores(results.get_level(level), positive_classes)
    positive_class = np.where(table["metric"].isin(DIAGNOSTIC_METRICS), " | ".join(positive_classes), "")
    table = table.assign(majority_baseline=table["metric"].map(baseline), positive_class=positive_class)
    return table.assign(split=results.split, level=level)[["split", "level", *table.columns]]


def estimate_metrics(
    results: Results, model: str, seed: int = 0, positive_classes: Sequence[str] = ()
) -> dict[str, Estimate]:
    """Estimate every metric of one model, with its 95% interval.

    Args:
        results: The predictions to score.
        model: The name of the model.
        seed: Seeds the bootstrap.
        positive_classes: The classes that count as disease. Without any, the diagnostic metrics are omitted.

    Returns:
        `value`, `low` and `high` by metric.
    """
    draws = resample_scores(results, model, seed, positive_classes)
    by_metric = {metric: compute_interval(metric_draws) for metric, metric_draws in draws.items()}
    means = _list_row_means(results.y, results.probabilities[model], np.isin(results.classes, positive_classes))
    for metric, (values, mask, scale) in means.items():  # the closed form, which has no Monte Carlo error
        estimate = estimate_proportion(values[mask], results.subjects[mask])
        by_metric[metric] = {name: scale * number for name, number in estimate.items()}
    return by_metric


@np.errstate(invalid="ignore", divide="ignore")
def compute_scores(y: np.ndarray, probabilities: np.ndarray, is_positive: np.ndarray | None = None) -> dict[str, float]:
    """Compute every metric, without intervals.

    Args:
        y: The true class index of each row.
        probabilities: Shape (rows, classes).
        is_positive: Mask of the classes that count as disease. Without it, the diagnostic metrics are omitted.

    Returns:
        The value of each metric.
    """
    y, probabilities = np.asarray(y), np.asarray(probabilities, float)
    sums = _sum_by_class(y, probabilities, np.zeros(len(y), int), np.ones((1, 1)))
    is_tested = sums["support"][:, 0] > 0
    averages = _average_classes(sums["hits"], sums["support"], sums["predicted"], is_tested)
    averages |= {"auc": sums["auc"][is_tested].mean(axis=0), "calibration_error": np.abs(sums["gaps"]).sum(0) / len(y)}
    means = _list_row_means(y, probabilities, is_positive).items()
    return {metric: float(values[0]) for metric, values in averages.items()} | {
        metric: scale * float(values[mask].mean()) if mask.any() else np.nan for metric, (values, mask, scale) in means
    }


def predict_majority_class(results: Results) -> np.ndarray:
    """Predict the class frequencies of `results` for each of its rows: the best that a constant prediction can do."""
    frequencies = np.bincount(results.y, minlength=len(results.classes)) / len(results.y)
    return np.tile(frequencies, (len(results.y), 1))


def compute_baseline_scores(results: Results, positive_classes: Sequence[str] = ()) -> dict[str, float]:
    """Compute every metric of `predict_majority_class` on `results`. Diagnostic metrics need `positive_classes`."""
    return compute_scores(results.y, predict_majority_class(results), np.isin(results.classes, positive_classes))


@np.errstate(invalid="ignore", divide="ignore")
def resample_scores(results: Results, model: str, seed: int, positive_classes: Sequence[str] = ()) -> _Arrays:
    """Compute every metric of one model on each bootstrap resample.

    Args:
        results: The predictions to score.
        model: The name of the model.
        seed: Seeds the bootstrap. One seed gives every model the same resamples.
        positive_classes: The classes that count as disease.

    Returns:
        By metric, the draws that `compute_interval` takes.
    """
    y, subjects, probabilities = results.y, results.subjects, np.asarray(results.probabilities[model], float)
    means = _list_row_means(y, probabilities, np.isin(results.classes, positive_classes))
    # Sparse products, since a threaded BLAS is many times slower on these narrow matrices when cores are contended.
    numerators = sparse.csr_array([np.bincount(subjects, values * mask) for values, mask, _ in means.values()])
    denominators = sparse.csr_array([np.bincount(subjects, mask) for _, mask, _ in means.values()])
    weights, step, parts = resample_weights(subjects.max() + 1, seed), max(1, _MAX_CELL_COUNT // len(y)), []
    for start in range(0, weights.shape[1], step):
        block = np.ascontiguousarray(weights[:, start : start + step], float)
        row_sums = {"numerators": numerators @ block, "denominators": denominators @ block}
        parts.append(_sum_by_class(y, probabilities, subjects, block) | row_sums)
    sums = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}

    generator = np.random.default_rng([seed, 1])
    unit_weight, draws = np.asarray(generator.standard_exponential(weights.shape[1])), {}
    for index, (metric, (_, mask, scale)) in enumerate(means.items()):
        total, count = sums["numerators"][index], sums["denominators"][index]
        pseudo = unit_weight * bootstrap.compute_pseudo_subject_size(subjects[mask])
        draws[metric] = scale * np.array([total / count, total / (count + pseudo), (total + pseudo) / (count + pseudo)])
    draws |= _draw_class_averages(sums, y, probabilities.argmax(axis=1), subjects, generator)
    pseudo = unit_weight * bootstrap.compute_pseudo_subject_size(subjects)
    return draws | {"calibration_error": _draw_calibration_error(sums["gaps"], sums["support"].sum(axis=0), pseudo)}


@np.errstate(invalid="ignore", divide="ignore")
def compute_class_scores(hits: np.ndarray, support: np.ndarray, predicted: np.ndarray) -> _Arrays:
    """Score each class against the rest.

    Args:
        hits: The count of correctly classified rows, with the classes on the first axis.
        support: The count of true rows of each class.
        predicted: The count of rows predicted as each class.

    Returns:
        Precision, recall, specificity and F1; NaN for a class without true rows.
    """
    negatives = support.sum(axis=0) - support
    by_metric = {
        "precision": np.where(predicted > 0, hits / predicted, 0),
        "recall": hits / support,
        "specificity": np.where(negatives > 0, (negatives - (predicted - hits)) / negatives, np.nan),
        "f1": 2 * hits / (support + predicted),
    }
    return {metric: np.where(support > 0, values, np.nan) for metric, values in by_metric.items()}


def assign_confidence_bins(probabilities: np.ndarray) -> np.ndarray:
    """Return the calibration bin index of the highest value in each row of `probabilities`."""
    return np.minimum(probabilities.max(axis=1) * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)


def _list_row_means(y: np.ndarray, probabilities: np.ndarray, is_positive: np.ndarray | None) -> _RowMeans:
    class_count, predictions, all_rows = probabilities.shape[1], probabilities.argmax(axis=1), np.ones(len(y), bool)
    means: _RowMeans = dict.fromkeys(("accuracy", "recall_weighted"), (predictions == y, all_rows, 1))
    if is_positive is not None and is_positive.any():
        masks = select_diagnostic_rows(is_positive[y], is_positive[predictions])
        means |= {metric: (is_positive[y] == is_positive[predictions], mask, 1) for metric, mask in masks.items()}
    # With two classes the Brier score is by convention that of one of them, which is half the sum.
    half_squared_error = np.square(probabilities - np.eye(class_count)[y]).sum(axis=1) / 2
    return means | {"brier": (half_squared_error, all_rows, 1 if class_count == 2 else 2)}


def _sum_by_class(y: np.ndarray, probabilities: np.ndarray, subjects: np.ndarray, weights: np.ndarray) -> _Arrays:
    """Compute weighted statistics, with a column for each resample and a row for each class or calibration bin."""
    class_count, predictions = probabilities.shape[1], probabilities.argmax(axis=1)
    overconfidence, bins = probabilities.max(axis=1) - (predictions == y), assign_confidence_bins(probabilities)
    return {
        "hits": sum_by_bin(predictions == y, y, class_count, subjects, weights),
        "support": sum_by_bin(1, y, class_count, subjects, weights),
        "predicted": sum_by_bin(1, predictions, class_count, subjects, weights),
        "auc": np.array([_compute_auc(y == c, probabilities[:, c], subjects, weights) for c in range(class_count)]),
        "gaps": sum_by_bin(overconfidence, bins, CALIBRATION_BIN_COUNT, subjects, weights),
    }


def _average_classes(hits: np.ndarray, support: np.ndarray, predicted: np.ndarray, is_tested: np.ndarray) -> _Arrays:
    per_class = {metric: values[is_tested] for metric, values in compute_class_scores(hits, support, predicted).items()}
    frequencies = support[is_tested] / support[is_tested].sum(axis=0)
    return {
        "balanced_accuracy": per_class["recall"].mean(axis=0),
        **{metric: per_class[metric].mean(axis=0) for metric in ("precision", "recall", "f1")},
        "specificity_macro": per_class["specificity"].mean(axis=0),
        **{f"{metric}_weighted": (per_class[metric] * frequencies).sum(axis=0) for metric in ("precision", "f1")},
        "mcc": _compute_mcc(hits, support, predicted),
    }


def _draw_class_averages(
    sums: _Arrays,
    y: np.ndarray,
    predictions: np.ndarray,
    subjects: np.ndarray,
    generator: np.random.Generator,
) -> _Arrays:
    hits, support, predicted = sums["hits"], sums["support"], sums["predicted"]
    is_tested = support[:, 0] > 0
    pseudo = bootstrap.draw_pseudo_subject_weights(y, subjects, is_tested, generator)
    # A misclassified pseudo-subject is confused equally with each other class.
    is_confusable = is_tested if is_tested.sum() > 1 else np.ones_like(is_tested)
    confused = is_confusable[:, None] * (pseudo.sum(axis=0) - pseudo) / max(is_confusable.sum() - 1, 1)

    observed = _average_classes(hits, support, predicted, is_tested)
    missed = _average_classes(hits, support + pseudo, predicted + confused, is_tested)
    false_positive = _average_classes(hits, support + confused, predicted + pseudo, is_tested)
    correct = _average_classes(hits + pseudo, support + pseudo, predicted + pseudo, is_tested)
    draws = {m: np.array([observed[m], np.fmin(missed[m], false_positive[m]), correct[m]]) for m in observed}

    # The pseudo-subject is out of order, or in order, in every pair that it belongs to.
    negatives = support.sum(axis=0) - support
    observed_pairs = support / (support + pseudo) * negatives / (negatives + confused)
    areas = np.array([sums["auc"], sums["auc"] * observed_pairs, 1 - (1 - sums["auc"]) * observed_pairs])
    draws["auc"] = areas[:, is_tested].mean(axis=1)

    # Precision is uncertain where a class is rarely predicted, however common it is.
    pseudo = bootstrap.draw_pseudo_subject_weights(predictions, subjects, is_tested, generator)
    precision = (np.array([hits, hits + pseudo]) / (predicted + pseudo))[:, is_tested]
    draws["precision"][1:] = precision.mean(axis=1)
    weighted_precision = (precision * support[is_tested]).sum(axis=1) / support.sum(axis=0)
    draws["precision_weighted"][1] = np.fmin(draws["precision_weighted"][1], weighted_precision[0])
    draws["precision_weighted"][2] = np.fmax(draws["precision_weighted"][2], weighted_precision[1])
    return draws


def _draw_calibration_error(gaps: np.ndarray, row_counts: np.ndarray, pseudo: np.ndarray) -> np.ndarray:
    """Noise biases this score upwards, so its lower bound subtracts the absolute noise of every bin."""
    gaps, pseudo_fraction = gaps / row_counts, pseudo / (row_counts + pseudo)
    error, noise = np.abs(gaps).sum(axis=0), np.abs(gaps - gaps[:, :1]).sum(axis=0)
    return np.array([error, np.maximum(error[0] - noise - pseudo_fraction, 0), error + (1 - error) * pseudo_fraction])


def _compute_mcc(hits: np.ndarray, support: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    support_fractions, predicted_fractions = support / support.sum(0), predicted / predicted.sum(0)
    scale = np.sqrt((1 - np.square(support_fractions).sum(0)) * (1 - np.square(predicted_fractions).sum(0)))
    covariance = hits.sum(0) / support.sum(0) - (support_fractions * predicted_fractions).sum(0)
    return np.where(scale > 0, covariance / scale, 0).clip(-1, 1)


def _compute_auc(is_positive: np.ndarray, score: np.ndarray, subjects: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the fraction of positive-negative pairs that are ordered correctly; a tie counts half."""
    ranked = np.flatnonzero(is_positive)[np.argsort(score[is_positive])]
    # Half of each negative goes before the positives that it ties with, and half after them.
    ranks = np.concatenate([score[ranked].searchsorted(score[~is_positive], side) for side in ("left", "right")])
    below = sum_by_bin(0.5, ranks, len(ranked) + 1, np.tile(subjects[~is_positive], 2), weights).cumsum(axis=0)
    positives = weights[subjects[ranked]]
    return np.einsum("ij,ij->j", positives, below[:-1]) / (positives.sum(axis=0) * below[-1])
