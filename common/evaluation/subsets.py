"""The cost of each member, and the ensemble's score on subsets of its members."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from common.ensembling.refitting import fit_copy, iterate_inner_folds
from common.evaluation.compare import compute_paired_differences
from common.evaluation.metrics import compute_scores, resample_scores
from common.runs.results import Results

SELECTION_METRIC = "balanced_accuracy"  # accuracy would accept a subset that ignores a small class
_FAST_SEARCH = {"samples": 4}  # a full chaotic search for each of dozens of refits would take minutes

_Folds = list[tuple[Results, np.ndarray]]  # the rows to fit on, and a mask of the rows to predict


def compute_efficiency(accuracy: pd.Series, costs: pd.DataFrame) -> pd.Series:
    """Divide `accuracy` by the milliseconds and the megabytes of memory in `costs`. Both are indexed by member."""
    return (accuracy / (costs["inference_ms"] * costs["memory_mb"])).replace(np.inf, np.nan)


def score_without_each_member(test: Results, held_out: Results, combiner: Any, seed: int) -> pd.DataFrame:
    """Measure the change in test accuracy when each member is left out.

    Args:
        test: The members' predictions on the test rows.
        held_out: Their predictions on each fold's held-out rows, on which `combiner` is refitted.
        combiner: The estimator to refit. It is not modified.
        seed: Seeds the bootstrap.

    Returns:
        A row per member, with both accuracies and their paired difference.
    """
    test_folds, held_out_folds = test.rows["fold"].to_numpy(), held_out.rows["fold"].to_numpy()
    folds = [(held_out.select_rows(held_out_folds == k), test_folds == k) for k in np.unique(test_folds)]
    full_ensemble, differences = _predict_after_refit(combiner, test.members, folds, test), {}
    for member in test.members:
        subset = _predict_after_refit(combiner, [other for other in test.members if other != member], folds, test)
        paired = replace(test, probabilities={"subset": subset, "full": full_ensemble})
        differences[member] = compute_paired_differences(paired, "subset", "full", seed).loc["accuracy"]
    titles = {"b": "accuracy with", "a": "accuracy without", "difference": "change"}
    return pd.DataFrame(differences).T[[*titles, "low", "high", "p"]].rename(columns=titles).rename_axis("left out")


def find_cheapest_subset(held_out: Results, combiner: Any, cost: Mapping[str, float], seed: int = 0) -> list[str]:
    """Find the cheapest members whose score is within one standard error of the full ensemble's.

    Args:
        held_out: The members' predictions on held-out rows. No test row is used.
        combiner: The estimator to refit. Each subset is scored on subjects that it was not fitted on.
        cost: The cost of each member.
        seed: Seeds the inner folds and the bootstrap.

    Returns:
        The names of the members; all of them if no smaller subset suffices.
    """
    members, y = held_out.members, held_out.y
    if held_out.subjects.max() == 0:
        return members
    folds = [(held_out.select_rows(~mask), mask) for mask in iterate_inner_folds(y, held_out.subjects, seed)]
    full_ensemble = replace(held_out, probabilities={"full": _predict_after_refit(combiner, members, folds, held_out)})
    draws = resample_scores(full_ensemble, "full", seed)[SELECTION_METRIC][0]
    min_score = draws[0] - draws[1:].std() - 1e-9

    def is_sufficient(subset: Sequence[str]) -> bool:
        return compute_scores(y, _predict_after_refit(combiner, subset, folds, held_out))[SELECTION_METRIC] >= min_score

    # A member that all the others together cannot replace belongs to every subset, which avoids most refits.
    required = {m for m in members if len(members) == 1 or not is_sufficient([o for o in members if o != m])}
    subsets = [list(s) for size in range(1, len(members)) for s in combinations(members, size) if required <= set(s)]
    return next(filter(is_sufficient, sorted(subsets, key=lambda s: sum(cost[member] for member in s))), members)


def _predict_after_refit(combiner: Any, members: Sequence[str], folds: _Folds, results: Results) -> np.ndarray:
    """Predict probabilities for the rows of `results`, with `combiner` refitted on `members` in each of `folds`."""
    fast = type(combiner)(**{name: _FAST_SEARCH.get(name, value) for name, value in combiner.get_params().items()})
    probabilities = np.empty((len(results.y), len(results.classes)))
    for training, mask in folds:
        X_training, X = (np.stack([r.probabilities[member] for member in members], axis=1) for r in (training, results))
        probabilities[mask] = fit_copy(fast, X_training, training.y, training.subjects).predict_proba(X[mask])
    return probabilities
