"""Ridge regression whose penalty is selected by leave-one-subject-out cross-validation, in closed form."""

import numpy as np
import pandas as pd

from common.ensembling.base import compute_subject_weights

PENALTIES = np.logspace(-1.5, 2, 8)  # for rows whose mean squared length is 1


def fit_ridge(X: np.ndarray, targets: np.ndarray, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a ridge regression in which each subject counts once.

    Args:
        X: Features of shape (rows, features).
        targets: Values of shape (rows, targets).
        subjects: The subject of each row. There must be at least two.

    Returns:
        Coefficients of shape (features, targets), and each row's scores from a fit without its subject. The scores
        omit the intercept, which in such a fit is biased away from the subject's label and would resemble a signal.
    """
    weights = compute_subject_weights(subjects, len(X))
    root_weights = np.sqrt(weights)[:, None]
    rows = root_weights * (X - np.average(X, axis=0, weights=weights))
    scale = _compute_scale(np.linalg.norm(rows, axis=0) / np.sqrt(weights.sum()))
    rows /= scale
    left, singular, right = np.linalg.svd(rows, full_matrices=False)
    basis = np.hstack([root_weights / np.linalg.norm(root_weights), left])
    targets = root_weights * (targets - np.average(targets, axis=0, weights=weights))
    blocks = _group_rows_by_subject(subjects)

    def compute_held_out_errors(penalty: float) -> np.ndarray:
        factor = basis * np.sqrt([1, *(singular**2 / (singular**2 + penalty))])
        errors = targets - factor @ (factor.T @ targets)
        for block in blocks:
            leverage = factor[block] @ factor[block].mT
            errors[block] = np.linalg.solve(np.eye(block.shape[1]) - leverage, errors[block])
        return errors

    errors = {penalty: compute_held_out_errors(penalty) for penalty in PENALTIES}
    best_penalty = min(errors, key=lambda penalty: float(np.linalg.norm(errors[penalty])))
    coef = right.T * (singular / (singular**2 + best_penalty)) @ (left.T @ targets) / scale[:, None]
    return coef, (compute_held_out_errors(np.inf) - errors[best_penalty]) / root_weights


def _compute_scale(standard_deviation: np.ndarray) -> np.ndarray:
    """Return divisors that standardise the columns without amplifying near-constant ones, and give rows unit length."""
    standard_deviation = standard_deviation * (standard_deviation > 1e-9)
    if not standard_deviation.any():
        return np.full_like(standard_deviation, np.inf)
    scale = standard_deviation + 0.1 * standard_deviation.mean()
    return scale * np.linalg.norm(standard_deviation / scale)


def _group_rows_by_subject(subjects: np.ndarray) -> list[np.ndarray]:
    """Return an array of row indices, (subjects, rows), for each number of rows, so that each is solved as a batch."""
    rows = list(pd.Series(subjects).groupby(subjects).indices.values())
    return [np.array([indices for indices in rows if len(indices) == size]) for size in set(map(len, rows))]
