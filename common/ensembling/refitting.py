"""Fitting copies of a combiner on subsets of the rows."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from common.ensembling.base import SmallSampleWarning

INNER_FOLDS = 5


def iterate_inner_folds(y: np.ndarray, groups: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield each fold's mask of rows. `groups` are shuffled by `seed` and assigned in turn within each class of `y`."""
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first_rows)), y[first_rows]))
    fold_indices = order.argsort()[group_indices] % INNER_FOLDS
    return (fold_indices == index for index in np.unique(fold_indices))


def fit_copy(estimator: Any, *arguments: Any) -> Any:
    """Return a copy of `estimator` fitted on `arguments`. A run reports its small samples, so this does not warn."""
    with warnings.catch_warnings(action="ignore", category=SmallSampleWarning):
        return type(estimator)(**estimator.get_params()).fit(*arguments)
