"""95% intervals whose unit is the subject, since the slices of one subject are not independent cases.

No resampling scheme can draw an outcome that the sample lacks. So each bound is computed with one pseudo-subject
added: misclassified for the lower bound, and correctly classified for the upper bound. For independent binary
outcomes this is the Clopper-Pearson interval.

Proportions have a closed form. Other scores use the Bayesian bootstrap, in which a resample is a column of positive
subject weights, so that no class ever drops out, and a matrix product gives a sum for all resamples at once.
"""

import functools
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

RESAMPLE_COUNT = 1000
TAIL_PROBABILITY = 0.025

Estimate = dict[str, float]  # value, low, high


def estimate_proportion(successes: np.ndarray, subjects: np.ndarray) -> Estimate:
    """Estimate a mean over rows that are clustered by subject.

    Args:
        successes: A boolean, or a value in [0, 1], for each row.
        subjects: The non-negative integer index of each row's subject.

    Returns:
        `value`, `low` and `high`; all NaN if there are no rows.
    """
    if not len(subjects):
        return dict.fromkeys(("value", "low", "high"), np.nan)
    row_counts, success_counts = np.bincount(subjects), np.bincount(subjects, successes)
    value = float(success_counts.sum() / row_counts.sum())
    low, failure_low = (_compute_lower_bound(n, row_counts) for n in (success_counts, row_counts - success_counts))
    return {"value": value, "low": min(low, value), "high": max(1 - failure_low, value)}


def label_estimate(title: str, estimate: Estimate | pd.DataFrame) -> dict[str, Any]:
    """Return `estimate` as the three table columns `title`, `title low` and `title high`."""
    return {title: estimate["value"], f"{title} low": estimate["low"], f"{title} high": estimate["high"]}


def compute_pseudo_subject_size(subjects: np.ndarray) -> float:
    """Compute the row count of an average row's subject, from each row's index in `subjects`; 1 without rows."""
    return float(np.square(np.bincount(subjects)).sum() / len(subjects)) if len(subjects) else 1.0


def draw_pseudo_subject_weights(
    row_classes: np.ndarray, subjects: np.ndarray, is_tested: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Draw the weight of the pseudo-subject in each class, for scores that average over classes.

    One pseudo-subject is divided among the classes in inverse proportion to their subject counts. A class of n
    subjects gets another 1/n, because the bootstrap underestimates the variance within a small class.

    Args:
        row_classes: The class index of each row.
        subjects: The subject index of each row.
        is_tested: Mask of the classes that enter the average.
        generator: The generator to draw from.

    Returns:
        Weights in rows, of shape (classes, 1 + RESAMPLE_COUNT).
    """
    sizes = np.array([compute_pseudo_subject_size(subjects[row_classes == c]) for c in range(len(is_tested))])
    influence = is_tested * sizes / np.maximum(np.bincount(row_classes, minlength=len(is_tested)), 1)
    shapes = np.minimum(influence / influence.sum() + influence, 1)
    return sizes[:, None] * generator.gamma(shapes[:, None], size=(len(shapes), 1 + RESAMPLE_COUNT))


@functools.lru_cache(maxsize=2)
def resample_weights(subject_count: int, seed: int) -> np.ndarray:
    """Draw exponential subject weights.

    Args:
        subject_count: The number of subjects.
        seed: Seeds the draws.

    Returns:
        A read-only array of shape (subjects, 1 + RESAMPLE_COUNT). The first column is all ones: the observed sample.
    """
    generator = np.random.default_rng(seed)
    weights = np.ones((1 + RESAMPLE_COUNT, subject_count), np.float16)
    for resample in weights[1:]:
        resample[:] = generator.standard_exponential(subject_count, np.float32)
    weights.flags.writeable = False
    return weights.T


def sum_by_bin(
    values: np.ndarray | float, bins: np.ndarray, bin_count: int, subjects: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Sum the rows' values in each bin, for all resamples at once.

    Args:
        values: A value for each row, or one for all.
        bins: The bin index of each row.
        bin_count: The number of bins.
        subjects: The subject index of each row.
        weights: Subject weights of shape (subjects, resamples).

    Returns:
        The weighted sums, of shape (bins, resamples).
    """
    entries = np.broadcast_to(np.asarray(values, float), bins.shape)
    return sparse.csr_array((entries, (bins, subjects)), shape=(bin_count, len(weights))) @ weights


def compute_interval(draws: np.ndarray) -> Estimate:
    """Compute a percentile interval.

    Args:
        draws: Shape (3, 1 + RESAMPLE_COUNT): a score without the pseudo-subject, with the one that lowers it, and with
            the one that raises it. The first column is the observed sample.

    Returns:
        `value`, `low` and `high`; all NaN if the score is undefined.
    """
    value = float(draws[0, 0])
    if np.isnan(value):
        return dict.fromkeys(("value", "low", "high"), np.nan)
    low, high = np.nanquantile(draws[1, 1:], TAIL_PROBABILITY), np.nanquantile(draws[2, 1:], 1 - TAIL_PROBABILITY)
    return {"value": value, "low": min(float(low), value), "high": max(float(high), value)}


def _compute_lower_bound(success_counts: np.ndarray, row_counts: np.ndarray) -> float:
    """Compute the quantile of the beta distribution with the mean and variance of the Bayesian bootstrap."""
    successes, sizes = np.append(success_counts, 0), np.append(row_counts, row_counts @ row_counts / row_counts.sum())
    mean = successes.sum() / sizes.sum()
    if mean < 1e-12:
        return 0.0
    variance = np.square(successes - mean * sizes).sum() / (sizes.sum() ** 2 + np.square(sizes).sum())
    effective_count = mean * (1 - mean) / variance - 1
    return float(special.betaincinv(mean * effective_count, (1 - mean) * effective_count, TAIL_PROBABILITY))
