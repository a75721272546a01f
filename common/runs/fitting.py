"""Fitting the combiners, only ever on out-of-sample predictions."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from common.ensembling.refitting import fit_copy, iterate_inner_folds
from common.runs.combiners import (
    CALIBRATION,
    SCAN_BLEND,
    SCAN_MODEL,
    SCAN_THRESHOLD,
    THRESHOLD,
    Combiners,
    MemberOutputs,
)
from common.runs.results import FINAL, Results

TrainingFeatures = tuple[np.ndarray, np.ndarray, np.ndarray]  # with their class indices and subjects


def fit_on_held_out(
    unfitted: Combiners,
    held_out: MemberOutputs,
    y: np.ndarray,
    subjects: np.ndarray,
    frozen: TrainingFeatures | None = None,
) -> tuple[Combiners, dict[str, np.ndarray]]:
    """Fit the ensembles, the calibration and the threshold.

    Args:
        unfitted: The combiners to copy and fit.
        held_out: The members' outputs for rows that they were not fitted on.
        y: The class indices of those rows.
        subjects: Their subjects.
        frozen: The features of the members' own training rows, if the trunks are frozen and so learned from no row.

    Returns:
        The fitted combiners, and every model's out-of-sample probabilities for the held-out rows.
    """
    combiners, probabilities = Combiners({}, dict(unfitted.extras)), dict(held_out.probabilities)
    for name, ensemble in unfitted.ensembles.items():
        rows = (held_out.select_input(ensemble), y, subjects)
        if ensemble.reads == "features" and frozen:
            combiners.ensembles[name] = fit_copy(ensemble, *map(np.concatenate, zip(frozen, rows, strict=True)))
            probabilities[name] = fit_copy(ensemble, *frozen).predict_proba(rows[0])
        else:
            combiners.ensembles[name] = fit_copy(ensemble, *rows)
            probabilities[name] = _predict_out_of_fold(combiners.ensembles[name], *rows)

    extras = combiners.extras
    if CALIBRATION in extras:
        extras[CALIBRATION] = fit_copy(extras[CALIBRATION], probabilities[combiners.main], y, subjects)
    probabilities[FINAL] = combiners.calibrate_probabilities(probabilities[combiners.main])
    if THRESHOLD in extras:
        extras[THRESHOLD] = fit_copy(extras[THRESHOLD], probabilities[FINAL], y, subjects)
    return combiners, probabilities


def fit_scan_threshold(combiners: Combiners, held_out: Results) -> Combiners:
    """Fit the sensitivity threshold for whole scans, whose probabilities are less extreme than their slices'.

    Args:
        combiners: One fold's fitted combiners, with its scan model and blend if it has them.
        held_out: That fold's out-of-sample predictions. A scan is diseased if any of its images is.

    Returns:
        `combiners` with the scan threshold, or unchanged if no sensitivity was requested.
    """
    extras = combiners.extras
    if THRESHOLD not in extras:
        return combiners
    scan_ids, scan_probabilities = held_out.rows["scan"].to_numpy(), {}
    if SCAN_MODEL in extras:
        out_of_sample = extras[SCAN_MODEL].get_held_out_probabilities()
        scan_probabilities[FINAL] = extras[SCAN_BLEND].predict_scans(
            held_out.probabilities[FINAL], scan_ids, out_of_sample
        )
    scans = replace(held_out, scan_probabilities=scan_probabilities).per_scan
    is_diseased = pd.Series(np.isin(held_out.y, extras[THRESHOLD].diseased))
    y = held_out.y[is_diseased.groupby(scan_ids).idxmax().loc[scans.rows["scan"]]]
    threshold = fit_copy(extras[THRESHOLD], scans.probabilities[FINAL], y, scans.subjects)
    return replace(combiners, extras=extras | {SCAN_THRESHOLD: threshold})


def _predict_out_of_fold(ensemble: Any, X: np.ndarray, y: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    probabilities = ensemble.predict_proba(X)  # in sample only where a single subject is held out
    for mask in iterate_inner_folds(y, subjects, seed=0):
        if not mask.all():
            probabilities[mask] = fit_copy(ensemble, X[~mask], y[~mask], subjects[~mask]).predict_proba(X[mask])
    return probabilities
