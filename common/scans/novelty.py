"""Novelty detection: whether an image is of the kind that a run was trained on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from common.ensembling.base import Estimator
from common.scans.descriptor import COLOUR, LAYOUT, TEXTURE
from common.scans.pooling import Scans

PARTS = (LAYOUT, TEXTURE, COLOUR)
FOLD_COUNT = 10
MAX_IMAGE_COUNT = 5000  # enough for a mean, a standard deviation and a high percentile


@dataclass(eq=False)
class Familiarity(Estimator):
    """Flags an image whose layout, texture or colour is further from the training mean than held-out subjects' are.

    It stores only each feature's mean and standard deviation, and three limits.

    Example:
        >>> from common.scans.descriptor import describe
        >>> colour = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
        >>> grey = colour[..., [0, 0, 0]]
        >>> Familiarity().fit(describe(grey)).predict(describe(np.stack([grey[0], colour[0]]))).tolist()
        [False, True]
    """

    def fit(self, X: ArrayLike, y: None = None, groups: ArrayLike | None = None) -> Self:
        """Fit on the rows `X` of `describe` and each row's subject in `groups`, and return self. `y` is unused."""
        X = np.asarray(X)
        subject_indices = Scans(groups, len(X)).scan_indices
        sample = np.random.default_rng(0).permutation(len(X))[:MAX_IMAGE_COUNT]
        roots = np.sqrt(self._start_fit(X[sample], np.zeros(len(sample)), n_classes=2)[0])
        subject_count = subject_indices.max() + 1
        # A single subject cannot be held out, so its images are.
        folds = (subject_indices[sample] if subject_count > 1 else np.arange(len(roots))) % FOLD_COUNT
        distances = [
            _compute_distances(roots[mask], *_compute_statistics(roots[~mask] if len(roots) > 1 else roots))
            for mask in folds == np.unique(folds)[:, None]
        ]
        self.mean_, self.standard_deviation_ = _compute_statistics(roots)
        # A small sample underestimates the distance of a new subject.
        margin = 1 + 1.5 / np.sqrt(subject_count)
        self.limits_ = margin * np.maximum(np.quantile(np.vstack(distances), 0.995, axis=0), 1)
        return self

    def compute_novelty_scores(self, X: ArrayLike) -> np.ndarray:
        """Return the distance of each row of `X` from the training mean, as a multiple of the limit."""
        distances = _compute_distances(np.sqrt(self._validate_input(X)), self.mean_, self.standard_deviation_)
        return (distances / self.limits_).max(axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return True for each row of `X` that describes an unfamiliar image."""
        return self.compute_novelty_scores(X) > 1


def _compute_statistics(roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and the standard deviations, with a floor for features that were constant in training."""
    deviations = roots.std(axis=0)
    for part in PARTS:
        deviations[part] += 0.1 * deviations[part].mean() + 0.002
    return roots.mean(axis=0), deviations


def _compute_distances(roots: np.ndarray, mean: np.ndarray, standard_deviation: np.ndarray) -> np.ndarray:
    """Return root mean square z-scores, of shape (images, parts)."""
    squares = ((roots - mean) / standard_deviation) ** 2
    return np.sqrt(np.column_stack([squares[:, part].mean(axis=1) for part in PARTS]))
