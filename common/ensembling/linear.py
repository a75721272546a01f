"""Logistic regression, fitted by scikit-learn and stored as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.ensembling.base import Estimator, softmax

IMPOSSIBLE_LOGIT = -1e4  # a logit whose probability is exactly zero


@dataclass(eq=False)
class LogisticBaseline(Estimator):
    """Logistic regression on standardised features: the baseline that a stack should match or exceed.

    Attributes:
        n_classes: The number of classes, including any that the training rows lack.
        C: The inverse of the L2 penalty, as in scikit-learn.

    Example:
        >>> LogisticBaseline(2).fit([[0.0], [1.0]], [0, 1]).predict([[0.2], [0.9]]).tolist()
        [0, 1]
    """

    n_classes: int
    C: float = 1.0

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on the features `X` and the class indices `y`, and return self. `groups` is unused."""
        X, y = self._start_fit(X, y, self.n_classes)
        self._warn_of_absent_classes(y, "it will never be predicted")
        mean, deviation = compute_standardisation(X)
        coef, intercept = fit_logistic((X - mean) / deviation, y, self.n_classes, self.C)
        self.coef_ = coef / deviation
        self.intercept_ = intercept - self.coef_ @ mean
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the class probabilities for the features `X`."""
        return softmax(self._validate_input(X) @ self.coef_.T + self.intercept_)

    def describe(self, members: Sequence[str], classes: Sequence[str]) -> pd.DataFrame:
        """Return a table with the norm of the coefficients of each of `classes`. `members` is unused."""
        return pd.DataFrame({"class": classes, "size of coefficients": np.linalg.norm(self.coef_, axis=1)})


def fit_logistic(X: np.ndarray, y: np.ndarray, n_classes: int, C: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Fit a softmax regression over all classes, including those that have no rows.

    Args:
        X: Features of shape (rows, features).
        y: The class index of each row.
        n_classes: The number of classes.
        C: The inverse of the L2 penalty.

    Returns:
        Coefficients of shape (classes, features), and intercepts. An absent class has `IMPOSSIBLE_LOGIT`.
    """
    from sklearn.linear_model import LogisticRegression

    present = np.unique(y)
    coef, intercept = np.zeros((n_classes, X.shape[1])), np.full(n_classes, IMPOSSIBLE_LOGIT)
    intercept[present] = 0
    if len(present) > 1:
        model = LogisticRegression(C=C, max_iter=1000).fit(X, y)
        scored_classes = present[-len(model.coef_) :]  # of two classes, scikit-learn scores only the second
        coef[scored_classes], intercept[scored_classes] = model.coef_, model.intercept_
    return coef, intercept


def compute_standardisation(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each column of `X`, with a deviation of 1 for a constant column."""
    deviation = X.std(axis=0)
    return X.mean(axis=0), np.where(deviation > 1e-8, deviation, 1)
