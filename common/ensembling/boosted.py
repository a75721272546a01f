"""XGBoost, LightGBM and an SVC on features, under a logistic meta-classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.ensembling import learners
from common.ensembling.base import Estimator, compute_clipped_log, compute_cross_entropy, softmax
from common.ensembling.calibration import Temperature
from common.ensembling.linear import IMPOSSIBLE_LOGIT, compute_standardisation
from common.ensembling.refitting import iterate_inner_folds
from common.errors import InputError

BASES = ("XGBoost", "LightGBM", "SVC")
MAX_Z_SCORE = 5.0  # a feature that was almost constant in training must not dominate the others later
# The meta-classifier's prior: the SVC alone, which is the most reliable base classifier on few rows.
PRIOR_WEIGHTS = np.array([0.0, 0.0, 1.0])
WEIGHT_PRIOR_DEVIATION, INTERCEPT_PRIOR_DEVIATION = 0.3, 0.5


@dataclass(eq=False)
class BoostedStack(Estimator):
    """Predicts softmax(`weights_` @ the base classifiers' log probabilities + `intercept_`).

    The meta-classifier is fitted on out-of-fold probabilities. Rows that the base classifiers misclassify count up to
    twice.

    Attributes:
        n_classes: The number of classes, including any that the training rows lack.
        diseased: The indices of the diseased classes.
        diseased_weight: The weight of a row of a diseased class.
        seed: Seeds the inner folds, the principal axes and the trees.

    Example:
        >>> X, y = np.eye(2).repeat(10, axis=0), [0] * 10 + [1] * 10
        >>> BoostedStack(2, diseased=(1,), diseased_weight=2).fit(X, y).predict(np.eye(2)).tolist()
        [0, 1]
    """

    n_classes: int
    diseased: tuple[int, ...] = ()
    diseased_weight: float = 1.0
    seed: int = 0

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on the features `X`, the class indices `y` and each row's subject in `groups`, and return self."""
        X, y = self._start_fit(X, y, self.n_classes)
        if not self.diseased_weight > 0:
            raise InputError(f"diseased_weight must be above zero; got {self.diseased_weight!r}.")
        if not set(self.diseased) <= set(self.classes_):
            raise InputError(f"diseased must hold class indices below {self.n_classes}; got {self.diseased!r}.")
        absent = self._warn_of_absent_classes(y, "it will never be predicted")
        groups = np.arange(len(y)) if groups is None else np.asarray(groups)
        self.mean_, self.standard_deviation_ = compute_standardisation(X)
        X = self._scale_features(X)
        self.axes_ = _compute_principal_axes(X, self.seed)
        folds = [mask for mask in iterate_inner_folds(y, groups, self.seed) if not mask.all()]
        self.pairwise_ = max((True, False), key=lambda pairwise: self._count_svc_hits(X, y, folds, pairwise))

        # Out-of-fold probabilities are valid only for rows whose class occurs in the other folds.
        probabilities, is_valid = np.zeros((len(y), len(BASES), self.n_classes)), np.zeros(len(y), bool)
        for mask in folds:
            is_valid[mask] = np.isin(y[mask], y[~mask])
            if is_valid[mask].any():
                probabilities[mask] = self._predict_bases(self._fit_bases(X[~mask], y[~mask]), X[mask])
        self._fit_meta_classifier(probabilities[is_valid], y[is_valid], groups[is_valid])
        self.intercept_[absent] = IMPOSSIBLE_LOGIT
        self.bases_ = self._fit_bases(X, y)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the class probabilities for the features `X`."""
        logits = compute_clipped_log(self.predict_base_probabilities(X))
        return softmax(self.weights_ @ logits + self.intercept_)

    def predict_base_probabilities(self, X: ArrayLike) -> np.ndarray:
        """Return each base classifier's calibrated probabilities for the features `X`, as (rows, 3, classes)."""
        X = self._scale_features(self._validate_input(X))
        return self._calibrate_bases(self._predict_bases(self.bases_, X))

    def describe(self, members: Sequence[str], classes: Sequence[str]) -> pd.DataFrame:
        """Return the terms of the meta-loss, and their weighted sum. `members` and `classes` are unused.

        The losses are NaN if no row could be held out.

        Example:
            >>> BoostedStack(2).fit([[0.0], [1.0]], [0, 1]).describe([], []).classifier.tolist()
            ['XGBoost', 'LightGBM', 'SVC', 'meta-classifier', 'meta-loss']
        """
        columns = {"weight": [*self.weights_, 1, np.nan], "cross-entropy": [*self.losses_, self.meta_loss_]}
        return pd.DataFrame({"classifier": [*BASES, "meta-classifier", "meta-loss"], **columns})

    @property
    def meta_loss_(self) -> float:
        """Eq 13: the weighted sum of the base classifiers' cross-entropies, plus the meta-classifier's."""
        return float(self.losses_ @ [*self.weights_, 1])

    def _scale_features(self, X: np.ndarray) -> np.ndarray:
        """Standardise the columns, then scale the rows to unit length."""
        X = ((X - self.mean_) / self.standard_deviation_).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-12)

    def _count_svc_hits(self, X: np.ndarray, y: np.ndarray, folds: list[np.ndarray], pairwise: bool) -> int:
        """Count the correct out-of-fold predictions of this kind of SVC."""
        models = [(learners.fit_svc(X[~mask], y[~mask], self.n_classes, pairwise), mask) for mask in folds]
        return sum(np.sum(learners.predict_svc(model, X[mask]).argmax(axis=1) == y[mask]) for model, mask in models)

    def _fit_bases(self, X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
        components = X @ self.axes_.T
        return {
            "XGBoost": learners.fit_xgboost(components, y, self.n_classes, self.seed),
            "LightGBM": learners.fit_lightgbm(components, y, self.n_classes, self.seed),
            "SVC": learners.fit_svc(X, y, self.n_classes, self.pairwise_),
        }

    def _predict_bases(self, bases: dict[str, Any], X: np.ndarray) -> np.ndarray:
        components = X @ self.axes_.T
        xgboost = learners.predict_xgboost(bases["XGBoost"], components)
        lightgbm = learners.predict_lightgbm(bases["LightGBM"], components)
        return np.stack([xgboost, lightgbm, learners.predict_svc(bases["SVC"], X)], axis=1)

    def _calibrate_bases(self, probabilities: np.ndarray) -> np.ndarray:
        return softmax(compute_clipped_log(probabilities) / self.temperatures_[:, None])

    def _fit_meta_classifier(self, probabilities: np.ndarray, y: np.ndarray, groups: np.ndarray) -> None:
        class_weights = np.where(np.isin(self.classes_, self.diseased), self.diseased_weight, 1.0)
        self.weights_, self.intercept_ = PRIOR_WEIGHTS.copy(), np.log(class_weights)
        self.temperatures_, self.losses_ = np.ones(len(BASES)), np.full(len(BASES) + 1, np.nan)
        if len(y) == 0:
            return
        by_base = probabilities.swapaxes(0, 1)
        self.temperatures_ = np.array([Temperature().fit(base, y, groups).temperature_ for base in by_base])
        probabilities = self._calibrate_bases(probabilities)
        row_weights = class_weights[y] * (1 + (probabilities.argmax(axis=2) != y[:, None]).mean(axis=1))
        logits = compute_clipped_log(probabilities)
        self.weights_, self.intercept_ = _fit_blend(logits, y, row_weights, self.intercept_)
        terms = [*probabilities.swapaxes(0, 1), softmax(self.weights_ @ logits + self.intercept_)]
        self.losses_ = np.array([compute_cross_entropy(term, y, row_weights) for term in terms])


def _compute_principal_axes(X: np.ndarray, seed: int) -> np.ndarray:
    """Return the axes onto which the trees' input is projected. With thousands of columns they would split on noise."""
    from sklearn.utils.extmath import randomized_svd

    return randomized_svd(X, int(np.clip(len(X) // 8, 2, 64)), random_state=seed)[2]


def _fit_blend(logits: np.ndarray, y: np.ndarray, row_weights: np.ndarray, prior_intercept: np.ndarray) -> list:
    """Fit a logistic regression, and return a non-negative weight per base classifier and an intercept per class."""
    from scipy.optimize import minimize

    prior, sizes = np.r_[PRIOR_WEIGHTS, prior_intercept], [len(BASES), len(prior_intercept)]
    deviations = np.repeat([WEIGHT_PRIOR_DEVIATION, INTERCEPT_PRIOR_DEVIATION], sizes)

    def compute_loss(values: np.ndarray) -> float:
        loss = compute_cross_entropy(softmax(values[: len(BASES)] @ logits + values[len(BASES) :]), y, row_weights)
        return len(y) * loss + np.sum(((values - prior) / deviations) ** 2) / 2

    bounds = [(lower_bound, np.inf) for lower_bound in np.repeat([0, -np.inf], sizes)]
    return np.split(minimize(compute_loss, prior, bounds=bounds).x, [len(BASES)])
