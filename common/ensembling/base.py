"""The base class of combiners: scikit-learn's conventions, without the cost of importing it."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.errors import InputError, create_unknown_name_error

SENSITIVITY_STEP = 0.25  # wide, since a combiner may be piecewise constant
AXES = {
    "probabilities": ("rows", "members", "classes"),
    "ensemble": ("rows", "classes"),
    "features": ("rows", "features"),
}


class SmallSampleWarning(UserWarning):
    """An estimator was fitted on too few rows to do all that was asked."""


class AbsentClassWarning(SmallSampleWarning):
    """An estimator was fitted on rows that lack one of its classes."""


class Estimator:
    """A classifier that `clone`, `cross_val_score` and `storage.save` accept.

    A subclass defines `fit(X, y, groups)` and `predict_proba(X)`. Its constructor only stores its parameters. `fit`
    stores what it learns under names that end in an underscore, as arrays, numbers, text or other estimators, or as
    lists, tuples and dictionaries of those.

    Attributes:
        reads: What X is: the members' "probabilities", their pooled "features", or an "ensemble"'s probabilities.

    Example:
        >>> class MedianVote(Estimator):
        ...     reads = "probabilities"
        ...
        ...     def predict_proba(self, X):
        ...         medians = np.median(X, axis=1)
        ...         return medians / medians.sum(axis=1, keepdims=True)
        >>> MedianVote().predict([[[0.1, 0.9], [0.6, 0.4], [0.7, 0.3]]])
        array([0])
    """

    reads: ClassVar[str] = "features"
    classes_: np.ndarray
    row_shape_: tuple[int, ...]
    predict_proba: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments by name. `deep` is unused."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        """Set the constructor's `parameters`, and return self."""
        for name, value in parameters.items():
            if name not in self.get_params():
                raise create_unknown_name_error("setting", name, self.get_params())
            setattr(self, name, value)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(three_d_array=self.reads == "probabilities")
        return Tags("classifier", TargetTags(True), classifier_tags=ClassifierTags(), input_tags=inputs)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class index for each row of `X`."""
        return self.predict_proba(X).argmax(axis=1)

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Return the accuracy on the rows `X` with class indices `y`."""
        return float(np.mean(self.predict(X) == np.asarray(y)))

    def sensitivity(self, X: ArrayLike, targets: ArrayLike) -> np.ndarray:
        """Compute how much each member moves the probability of a class, by which gradient maps weigh the members.

        Args:
            X: The members' probabilities, of shape (rows, members, classes).
            targets: A class index, or one for each row.

        Returns:
            Slopes of shape (rows, members), from moving one member's probabilities towards and away from the target.
        """
        X = np.asarray(X, float)
        is_target = np.eye(X.shape[2])[np.broadcast_to(targets, len(X))][:, None]
        others = (X + 1e-12) * (1 - is_target)
        ends = [X + SENSITIVITY_STEP * (end - X) for end in (is_target, others / others.sum(axis=2, keepdims=True))]
        slopes = []
        for is_member in np.eye(X.shape[1], dtype=bool)[..., None]:
            raised, lowered = (self.predict_proba(np.where(is_member, end, X)) for end in ends)
            slopes.append(((raised - lowered) * is_target[:, 0]).sum(axis=1) / SENSITIVITY_STEP)
        return np.column_stack(slopes)

    def describe(self, members: Sequence[str], classes: Sequence[str]) -> pd.DataFrame:
        """Return the report's table for this combiner of `members` over `classes`: by default, its parameters."""
        parameters = [(name, repr(value)) for name, value in self.get_params().items()]
        return pd.DataFrame([("class", type(self).__name__), *parameters], columns=["parameter", "value"])

    def _start_fit(self, X: ArrayLike, y: ArrayLike, n_classes: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Validate the training rows and store their shape. Without `n_classes`, the last axis of `X` gives it."""
        X, y = self._convert_input(X), np.asarray(y)
        if len(X) == 0 or y.shape != (len(X),):
            raise InputError(f"X must have rows, and y a label for each; got {len(X)} rows and {y.size} labels.")
        classes = np.arange(n_classes or X.shape[-1])
        if not np.isin(y, classes).all():
            raise InputError(f"y must hold class indices from 0 to {classes[-1]}; got {y[~np.isin(y, classes)][0]}.")
        self.classes_, self.row_shape_ = classes, X.shape[1:]
        return X, y.astype(int)

    def _start_stack_fit(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return flat rows and their labels. A class that `y` lacks gets a row in which all members predict it."""
        X, y = self._start_fit(X, y)
        absent = self._warn_of_absent_classes(y, "it will seldom be predicted")
        synthetic_rows = np.tile(np.eye(len(self.classes_))[absent], X.shape[1])
        return np.vstack([X.reshape(len(X), -1), synthetic_rows]), np.r_[y, absent]

    def _validate_input(self, X: ArrayLike) -> np.ndarray:
        name, X = type(self).__name__, self._convert_input(X)
        if not hasattr(self, "row_shape_"):
            raise InputError(f"{name} is not fitted yet. Call fit first.")
        if X.shape[1:] != self.row_shape_:
            axes = " x ".join(AXES[self.reads][1:])
            raise InputError(f"{name} was fitted on {self.row_shape_} {axes}; got X with {X.shape[1:]}.")
        return X

    def _convert_input(self, X: ArrayLike) -> np.ndarray:
        name, axes, X = type(self).__name__, AXES[self.reads], np.asarray(X, dtype=float)
        if X.ndim != len(axes):
            raise InputError(f"{name} expects X of shape ({', '.join(axes)}); got shape {X.shape}.")
        if not np.isfinite(X).all():
            raise InputError(f"{name} got NaN or infinite values in X. Check that no member's training diverged.")
        return X

    def _warn_of_absent_classes(self, y: np.ndarray, consequence: str) -> np.ndarray:
        absent = np.setdiff1d(self.classes_, y)
        if absent.size:
            message = f"{type(self).__name__} has no rows of class {', '.join(map(str, absent))}: {consequence}."
            warnings.warn(message, AbsentClassWarning, stacklevel=3)
        return absent


def compute_subject_weights(groups: ArrayLike | None, row_count: int) -> np.ndarray:
    """Return row weights under which each of `groups` counts once, or `row_count` ones if there are no groups."""
    if groups is None:
        return np.ones(row_count)
    _, subject_indices, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    return 1 / sizes[subject_indices]


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of `logits` over the last axis. Importing SciPy's would slow the start of `predict`."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def compute_clipped_log(probabilities: np.ndarray) -> np.ndarray:
    """Return the logarithm of `probabilities`, which is finite at zero too."""
    return np.log(np.maximum(probabilities, 1e-12))


def compute_cross_entropy(probabilities: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the mean loss of `probabilities` under row `weights`. `y` has class indices, or rows of fractions."""
    if np.ndim(y) == 1:
        return float(np.average(-compute_clipped_log(probabilities[np.arange(len(y)), y]), weights=weights))
    return float(np.average(-(y * compute_clipped_log(probabilities)).sum(axis=1), weights=weights))
