"""A decision rule that reaches a requested sensitivity."""

import math
import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from common.ensembling.base import Estimator, SmallSampleWarning, compute_subject_weights
from common.errors import InputError


def count_required_subjects(sensitivity: float) -> float:
    """Count the diseased subjects that a threshold needs to guarantee `sensitivity` on average; infinite for 1."""
    return math.ceil(sensitivity / (1 - sensitivity) - 1e-6) if sensitivity < 1 else math.inf


@dataclass(eq=False)
class SensitivityThreshold(Estimator):
    """Predicts the most probable diseased class once the diseased classes' probabilities sum to `threshold_`.

    Other rows keep their most probable class, so a prediction never changes from diseased to healthy.

    Attributes:
        diseased: The indices of the diseased classes.
        sensitivity: The required fraction of diseased subjects that are predicted to have any diseased class.

    Example:
        >>> X = [[0.9, 0.1], [0.7, 0.3], [0.2, 0.8]]
        >>> SensitivityThreshold((1,), 0.6).fit(X, [0, 1, 1]).predict(X).tolist()
        [0, 1, 1]
    """

    diseased: tuple[int, ...]
    sensitivity: float  # type: ignore[assignment]  # a threshold combines no members, so needs no such method
    reads = "ensemble"

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on the probabilities `X`, the class indices `y` and each row's subject in `groups`, and return self."""
        X, y = self._start_fit(X, y)
        if not 0 < self.sensitivity <= 1:
            raise InputError(f"sensitivity must be in the interval (0, 1]; got {self.sensitivity!r}.")
        if not set() < set(self.diseased) < set(self.classes_):
            raise InputError(f"For a sensitivity, diseased must hold some but not all classes; got {self.diseased!r}.")
        is_diseased = np.isin(y, self.diseased)
        scores = X[is_diseased][:, np.unique(self.diseased)].sum(axis=1)
        weights = compute_subject_weights(None if groups is None else np.asarray(groups)[is_diseased], len(scores))
        self.threshold_ = self._compute_threshold(scores, weights)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return a class index for each row of the probabilities `X`, of shape (rows, classes)."""
        X, diseased = self._validate_input(X), np.unique(self.diseased)
        is_flagged = X[:, diseased].sum(axis=1) >= self.threshold_
        return np.where(is_flagged, diseased[X[:, diseased].argmax(axis=1)], X.argmax(axis=1))

    def _compute_threshold(self, scores: np.ndarray, weights: np.ndarray) -> float:
        """Return the highest threshold that would keep the sensitivity if one more subject were added and missed.

        That is conformal risk control: on average, the sensitivity then holds on new cases too.
        """
        subject_count, order = round(weights.sum()), scores.argsort()
        allowed_misses = (subject_count + 1) * (1 - self.sensitivity) - 1 + 1e-9
        if subject_count < count_required_subjects(self.sensitivity):
            message = f"{subject_count} diseased subjects are too few to guarantee sensitivity={self.sensitivity:g}."
            warnings.warn(message, SmallSampleWarning, stacklevel=3)
        miss_count = np.searchsorted(weights[order].cumsum()[:-1], allowed_misses, side="right")
        return float(scores[order[miss_count]]) if subject_count else np.inf
