"""One prediction per scan, from the mean descriptor of its images."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import cv2
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.ensembling.base import Estimator, compute_clipped_log, compute_cross_entropy, softmax
from common.errors import InputError
from common.scans.descriptor import LAYOUT, TEXTURE, WIDTH, compute_pixel_attributions, describe
from common.scans.pooling import Scans, build_scan_table
from common.scans.ridge import fit_ridge

# Logits per standard deviation of the score. The prior is sceptical: three to one that there is no
# signal, and a strong one is rarer than a weak one.
SLOPES = np.array([0, *np.geomspace(0.25, 8, 11)])
SLOPE_PRIOR = np.array([3, *(1 / SLOPES[1:] / np.sum(1 / SLOPES[1:]))]) / 4
MAP_BLUR = 0.02  # a standard deviation, as a fraction of the image's side


@dataclass(eq=False)
class ScanModel(Estimator):
    """The sum of ridge regressions on layout and on texture, calibrated by leaving out one subject at a time.

    Attributes:
        n_classes: The number of classes, including any that the training rows lack.
        learned_: The probability that the scores are informative for new subjects. If they are not, every prediction
            is close to the class frequencies.

    Example:
        >>> pixels = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
        >>> X, scans = describe(pixels), list("aabbccdd")
        >>> model = ScanModel(n_classes=2).fit(X, [0, 0, 1, 1] * 2, groups=scans)
        >>> model.predict_scans(X, scans).index.tolist()
        ['a', 'b', 'c', 'd']
        >>> contributions, maps = model.explain(pixels[:2], target=1)
        >>> contributions.shape, maps.shape
        ((2,), (2, 32, 32))
    """

    n_classes: int

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, scans: ArrayLike | None = None) -> Self:
        """Fit the regressions and their calibration.

        Args:
            X: A row of `describe` for each image.
            y: The class index of each image. A scan's target is the fraction of its images in each class.
            groups: The subject of each image.
            scans: The scan id of each image. By default, each subject has one scan.

        Returns:
            Self.
        """
        X, y = self._start_fit(X, y, self.n_classes)
        if X.shape[1] != WIDTH:
            raise InputError(f"X must have the {WIDTH} columns of describe(pixels); got {X.shape[1]}.")
        self._warn_of_absent_classes(y, "it will never be predicted")
        pooled = Scans(groups if scans is None else scans, len(X), groups)
        means, targets = pooled.average_by_scan(X), pooled.average_by_scan(np.eye(self.n_classes)[y])
        subjects, weights = pooled.subjects, pooled.weights

        coef, scores = np.zeros((WIDTH, self.n_classes)), np.zeros(targets.shape)
        if len(set(subjects)) > 2:
            for columns in (LAYOUT, TEXTURE):
                coef[columns], held_out_scores = fit_ridge(means[:, columns], targets, subjects)
                scores += held_out_scores

        self.prior_ = np.average(targets, axis=0, weights=weights)
        slope, self.learned_ = _estimate_slope(scores, targets, weights, self.prior_)
        self.mean_descriptor_, self.coef_, scores = np.average(means, 0, weights), slope * coef, slope * scores
        self.offsets_ = _fit_offsets(scores, weights, self.prior_)
        self.scans_, self.held_out_ = pooled.ids, softmax(compute_clipped_log(self.prior_) + self.offsets_ + scores)

        self.slices_ = float(1 / np.mean(1 / pooled.sizes))
        self.slice_variance_ = _compute_within_variance(pooled, X @ self.coef_)
        self.scan_variance_ = _compute_within_variance(Scans(targets.argmax(axis=1), len(targets)), scores)
        return self

    def predict_scans(self, X: ArrayLike, scans: ArrayLike | None) -> pd.DataFrame:
        """Predict each scan from all of its images.

        Args:
            X: A row of `describe` for each image.
            scans: The scan id of each image. With None, each image is a scan.

        Returns:
            Probabilities indexed by scan, in sorted order, with a column for each class index.
        """
        X = self._validate_input(X)
        pooled = Scans(scans, len(X))
        evidence = pooled.average_by_scan(X @ self.coef_) - self.mean_descriptor_ @ self.coef_ + self.offsets_
        logits = compute_clipped_log(self.prior_) + self._compute_reliability(pooled.sizes)[:, None] * evidence
        return build_scan_table(softmax(logits), pooled.ids)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the class probabilities for each row of `X`, as if it were a scan of one image."""
        return self.predict_scans(X, None).to_numpy(copy=True)

    def get_held_out_probabilities(self) -> pd.DataFrame:
        """Return the table of `predict_scans` for the training scans, each from a fit without its subject."""
        return build_scan_table(self.held_out_, self.scans_)

    def explain(self, pixels: np.ndarray, target: int) -> tuple[np.ndarray, np.ndarray]:
        """Attribute the logit of a class to the images and the pixels of one scan.

        Args:
            pixels: The scan's images, as uint8 of shape (n, size, size, 3).
            target: The class index.

        Returns:
            Each image's contribution, of shape (n,), and maps of shape (n, size, size) that sum to those. Both are
            signed, and relative to the mean training image.
        """
        X = self._validate_input(describe(pixels))
        if target not in self.classes_ or len(X) == 0:
            raise InputError(f"Expected images and a class index below {self.n_classes}; got {len(X)} and {target=}.")
        weights = self.coef_[:, target] * self._compute_reliability(np.array(len(X))) / len(X)
        maps = [compute_pixel_attributions(image, weights, self.mean_descriptor_) for image in pixels]
        blur = partial(cv2.GaussianBlur, ksize=(0, 0), sigmaX=MAP_BLUR * pixels.shape[1], borderType=cv2.BORDER_REFLECT)
        return (X - self.mean_descriptor_) @ weights, np.stack([blur(values.astype(np.float32)) for values in maps])

    def _compute_reliability(self, image_counts: np.ndarray) -> np.ndarray:
        """Return the factor that shrinks the log odds of a noisier mean, over fewer images than in training."""
        noise = self.slice_variance_ * np.maximum(1 / image_counts - 1 / self.slices_, 0)
        return 1 - noise / (noise + self.scan_variance_ + 1e-12)


def _estimate_slope(scores: np.ndarray, y: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> tuple[float, float]:
    """Return the posterior mean of the factor from scores to logits, and the probability that it is not zero."""
    deviation = np.sqrt(np.mean(scores**2))
    if deviation < 1e-9:
        return 0.0, 0.0
    logits = [slope / deviation * scores for slope in SLOPES]
    predictions = [softmax(compute_clipped_log(prior) + _fit_offsets(z, weights, prior) + z) for z in logits]
    losses = weights.sum() * np.array([compute_cross_entropy(p, y, weights) for p in predictions])
    # Halved, as each pair of subjects is counted twice: each is in the training set of the other.
    posterior = softmax(np.log(SLOPE_PRIOR) - losses / 2)
    return float(posterior @ SLOPES / deviation), float(1 - posterior[0])


def _fit_offsets(logits: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Find, by iterative scaling, the offsets to `logits` under which the probabilities average to `prior`."""
    offsets = np.zeros_like(prior)
    for _ in range(100):
        predicted = weights @ softmax(compute_clipped_log(prior) + offsets + logits) / weights.sum()
        offsets += compute_clipped_log(prior) - compute_clipped_log(predicted)
    return offsets


def _compute_within_variance(grouping: Scans, values: np.ndarray) -> float:
    deviations = values - grouping.average_by_scan(values)[grouping.scan_indices]
    return float(np.sum(deviations**2) / max(len(values) - len(grouping.ids), 1))
