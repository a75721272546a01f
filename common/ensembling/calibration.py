"""Temperature scaling, regularised for a small number of held-out subjects."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from common.ensembling import base

LOG_TEMPERATURE_BOUNDS = (-np.log(50), np.log(50))


@dataclass(eq=False)
class Temperature(base.Estimator):
    """Softens or sharpens probabilities of shape (rows, classes), and never changes the predicted class.

    Each subject counts once, against a standard normal prior on the log of the temperature. So a few subjects change
    it little, even when all are classified correctly, and many move it to the maximum-likelihood value.

    Example:
        >>> X = [[0.99, 0.01]] * 4  # confident, but correct only half the time
        >>> Temperature().fit(X, [0, 1, 0, 1]).temperature_ > 1
        True
    """

    reads = "ensemble"

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on the probabilities `X`, the class indices `y` and each row's subject in `groups`, and return self."""
        from scipy.optimize import minimize_scalar

        X, y = self._start_fit(X, y)
        weights, logits = base.compute_subject_weights(groups, len(y)), base.compute_clipped_log(X)

        def compute_loss(log_temperature: float) -> float:
            scaled = base.softmax(logits / np.exp(log_temperature))
            return weights.sum() * base.compute_cross_entropy(scaled, y, weights) + log_temperature**2 / 2

        self.temperature_ = float(np.exp(minimize_scalar(compute_loss, bounds=LOG_TEMPERATURE_BOUNDS).x))
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the calibrated probabilities `X`."""
        X = self._validate_input(X)
        scaled = base.softmax(base.compute_clipped_log(X) / self.temperature_)
        # Rounding can turn a very small margin into a tie.
        scaled[np.arange(len(X)), X.argmax(axis=1)] = np.nextafter(scaled.max(axis=1), 1)
        return scaled
