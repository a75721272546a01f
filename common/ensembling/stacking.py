"""Logistic regression on the members' probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.ensembling.base import Estimator, softmax
from common.ensembling.linear import fit_logistic


@dataclass(eq=False)
class LogisticStack(Estimator):
    """Logistic regression on the members' probabilities.

    Attributes:
        C: The inverse of the L2 penalty, as in scikit-learn.
        coef_: The coefficients, of shape (classes, members, classes).

    Example:
        >>> X = [[[0.9, 0.1], [0.4, 0.6]], [[0.2, 0.8], [0.6, 0.4]]]  # 2 rows, 2 members, 2 classes
        >>> LogisticStack().fit(X, [0, 1]).coef_.shape
        (2, 2, 2)
    """

    C: float = 1.0
    reads = "probabilities"

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on the members' probabilities `X` and the class indices `y`, and return self. `groups` is unused."""
        rows, y = self._start_stack_fit(X, y)
        coef, self.intercept_ = fit_logistic(rows, y, len(self.classes_), self.C)
        self.coef_ = coef.reshape(-1, *self.row_shape_)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the class probabilities for the members' probabilities `X`."""
        return softmax(np.einsum("nmc,kmc->nk", self._validate_input(X), self.coef_) + self.intercept_)

    def sensitivity(self, X: ArrayLike, targets: ArrayLike) -> np.ndarray:
        """Differentiate the target's probability as one member moves probability to the target from the other classes.

        Args:
            X: The members' probabilities, of shape (rows, members, classes). The other classes decrease in proportion.
            targets: A class index, or one for each row.

        Returns:
            Slopes of shape (rows, members). A member whose output the stack inverts has a negative slope.
        """
        X = self._validate_input(X)
        is_target = np.eye(len(self.classes_))[np.broadcast_to(targets, len(X))]
        others = (X + 1e-12) * (1 - is_target[:, None])
        direction = is_target[:, None] - others / others.sum(axis=2, keepdims=True)
        probabilities = self.predict_proba(X)
        slope_by_logit = (probabilities * is_target).sum(axis=1, keepdims=True) * (is_target - probabilities)
        return np.einsum("nk,kmc,nmc->nm", slope_by_logit, self.coef_, direction)

    def describe(self, members: Sequence[str], classes: Sequence[str]) -> pd.DataFrame:
        """Return the coefficients: a row for each pair of `members` and `classes`, and a column per output class."""
        inputs = [(member, name) for member in members for name in classes] + [("intercept", "")]
        table = pd.DataFrame(inputs, columns=["member", "probability of"])
        for name, coef, intercept in zip(classes, self.coef_, self.intercept_, strict=True):
            table[f"towards {name}"] = np.append(coef, intercept)
        return table
