"""Any classifier with scikit-learn's interface, as a combiner of the members' probabilities."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from common.ensembling.base import Estimator
from common.errors import InputError


@dataclass(eq=False)
class ClassifierStack(Estimator):
    """Fits a clone of `classifier` on rows of members x classes probabilities."""

    classifier: Any
    reads = "probabilities"

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on probabilities `X` and class indices `y`, and return self. `groups` is unused."""
        from sklearn.base import clone

        if not hasattr(self.classifier, "predict_proba"):
            raise InputError(f"A combiner must have predict_proba; got {self.classifier!r}.")
        self.classifier_ = clone(self.classifier, safe=False)
        self.classifier_.fit(*self._start_stack_fit(X, y))
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return probabilities of shape (rows, classes) for the members' probabilities `X`."""
        X = self._validate_input(X)
        return np.asarray(self.classifier_.predict_proba(X.reshape(len(X), -1)), float)
