"""The majority vote."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.ensembling.base import Estimator

TIE_BREAK_WEIGHT = 0.01  # relative to a vote: too small to overturn one


@dataclass(eq=False)
class HardVote(Estimator):
    """One vote per member. A tie goes to the tied class with the highest mean probability.

    Example:
        >>> X = [[[0.9, 0.1], [0.4, 0.6]], [[0.2, 0.8], [0.6, 0.4]]]  # 2 rows, 2 members, 2 classes
        >>> HardVote().fit(X, [0, 1]).predict(X).tolist()
        [0, 1]
    """

    reads = "probabilities"

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Validate the members' probabilities `X` and the class indices `y`, and return self. `groups` is unused."""
        self._start_fit(X, y)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the vote fractions for each row of `X`, with the mean probability as a small extra vote."""
        X = self._validate_input(X)
        votes = (X.argmax(axis=2)[:, :, None] == self.classes_).sum(axis=1)
        return (votes + TIE_BREAK_WEIGHT * X.mean(axis=1)) / (X.shape[1] + TIE_BREAK_WEIGHT)

    def sensitivity(self, X: ArrayLike, targets: ArrayLike) -> np.ndarray:
        """Return a weight for each row of `X` and each member, since a vote has no gradient.

        The members that voted for the row's class in `targets` have equal weights. If there are none, all members do.
        """
        voters = self._validate_input(X).argmax(axis=2) == np.reshape(targets, (-1, 1))
        voters[~voters.any(axis=1)] = True
        return voters / voters.sum(axis=1, keepdims=True)

    def describe(self, members: Sequence[str], classes: Sequence[str]) -> pd.DataFrame:
        """Return a table with one vote for each of `members`. `classes` is unused."""
        return pd.DataFrame({"member": members, "votes": 1})
