"""Weighted averages of the members' probabilities."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.ensembling.base import Estimator
from common.ensembling.chaos import Cost, minimise

BLOCK_SIZE = 2**17  # rows times candidates scored at once: small enough to stay in the processor's cache


class WeightedAverage(Estimator):
    """The base class of combiners that learn `weights_`, one for each member."""

    reads = "probabilities"
    weights_: np.ndarray

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the weighted average of the members' probabilities `X`."""
        return np.einsum("nmc,m->nc", self._validate_input(X), self.weights_)

    def sensitivity(self, X: ArrayLike, targets: ArrayLike) -> np.ndarray:
        """Return the weights once for each row of `X`. They do not depend on `targets`."""
        return np.tile(self.weights_, (len(self._validate_input(X)), 1))

    def describe(self, members: Sequence[str], classes: Sequence[str]) -> pd.DataFrame:
        """Return a table with the weight of each of `members`. `classes` is unused."""
        return pd.DataFrame({"member": members, "weight": self.weights_})


@dataclass(eq=False)
class EqualWeights(WeightedAverage):
    """The unweighted mean.

    Example:
        >>> X = [[[0.9, 0.1], [0.4, 0.6]], [[0.2, 0.8], [0.6, 0.4]]]  # 2 rows, 2 members, 2 classes
        >>> EqualWeights().fit(X, [0, 1]).predict_proba(X).round(2).tolist()
        [[0.65, 0.35], [0.4, 0.6]]
    """

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Validate the members' probabilities `X` and the class indices `y`, and return self. `groups` is unused."""
        self._start_fit(X, y)
        self.weights_ = normalise_weights(np.ones(self.row_shape_[0]))
        return self


@dataclass(eq=False)
class ChaoticWeights(WeightedAverage):
    """The most accurate weights that chaotic evolution finds. The parameters are those of `chaos.minimise`.

    Attributes:
        weights_: A weight for each member. They sum to 1.
        history_: The best accuracy in each generation.

    Example:
        >>> X = [[[0.9, 0.1], [0.4, 0.6]], [[0.2, 0.8], [0.6, 0.4]]]  # 2 rows, 2 members, 2 classes
        >>> ChaoticWeights(population=10, samples=5).fit(X, [1, 0]).predict(X).tolist()
        [1, 0]
    """

    population: int = 100
    samples: int = 50
    seed: int = 0
    generations: int = 200

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on the members' probabilities `X` and the class indices `y`, and return self. `groups` is unused."""
        X, y = self._start_fit(X, y)
        self.weights_, errors = search_weights(build_error_function(X, y), X.shape[1], **self.get_params())
        self.history_ = 1 - errors
        return self


def search_weights(error: Cost, member_count: int, **options: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the weights with the lowest error.

    Many weights tie on a small data set. Equal weights are preferred, and then the centroid of the best candidates,
    which has the widest margin on new rows.

    Args:
        error: Computes the error of each row of an array of normalised weights.
        member_count: The number of weights.
        **options: Passed to `chaos.minimise`.

    Returns:
        The weights, and the lowest error in each generation.
    """
    search = minimise(lambda points: error(normalise_weights(points)), member_count, **options)
    optima = normalise_weights(search.points[search.costs == search.costs[0]])
    centroid = optima.mean(axis=0)
    order = np.linalg.norm(optima - centroid, axis=1).argsort()
    candidates = np.vstack([normalise_weights(np.ones(member_count)), centroid, optima[order]])
    return candidates[np.argmin(error(candidates))], search.history


def build_error_function(X: np.ndarray, y: np.ndarray) -> Cost:
    """Build a function that computes the error rate of a weighted average, for many weight vectors at once.

    A row is misclassified when another class exceeds the true one. That margin is linear in the weights, so only the
    classes on which the members disagree need any arithmetic.

    Args:
        X: The members' probabilities, of shape (rows, members, classes).
        y: The class index of each row.

    Returns:
        A function from weights of shape (candidates, members) to error rates of shape (candidates,).
    """
    margins = X[np.arange(len(y)), :, y][:, :, None] - X
    is_always_wrong = (margins < 0).all(axis=1).any(axis=1)
    is_competing = (margins <= 0).any(axis=1) & (np.arange(X.shape[2]) != y[:, None])
    is_undecided = is_competing.any(axis=1) & ~is_always_wrong
    margins, is_competing, labels = margins[is_undecided], is_competing[is_undecided], y[is_undecided]
    comparisons = [
        (rows, margins[rows, :, class_index], is_error)
        for class_index, class_mask in enumerate(is_competing.T)
        # As in argmax, a tie goes to the lower class.
        for label_mask, is_error in [(labels < class_index, operator.lt), (labels > class_index, operator.le)]
        if (rows := np.flatnonzero(class_mask & label_mask)).size
    ]
    step = max(64, BLOCK_SIZE // max(len(labels), 1))

    def compute_error_rates(weights: np.ndarray) -> np.ndarray:
        counts = []
        for block in np.split(weights, range(step, len(weights), step)):
            is_wrong = np.zeros((len(labels), len(block)), bool)
            for rows, class_margins, is_error in comparisons:
                is_wrong[rows] |= is_error(class_margins @ block.T, 0)
            counts.append(is_wrong.sum(axis=0, dtype=np.int32))
        return (is_always_wrong.sum() + np.concatenate(counts)) / len(y)

    return compute_error_rates


def normalise_weights(weights: np.ndarray) -> np.ndarray:
    """Return `weights` scaled to a sum of 1 along the last axis. All zeros become equal weights."""
    positive = weights + 1e-12
    return positive / positive.sum(axis=-1, keepdims=True)
