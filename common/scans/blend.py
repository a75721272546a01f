"""The final prediction for a scan: a mixture of the scan model's and the networks' mean over its images."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.ensembling.base import Estimator, compute_clipped_log, compute_cross_entropy, softmax
from common.errors import InputError
from common.scans.model import ScanModel
from common.scans.pooling import Scans, build_scan_table

CANDIDATE_WEIGHTS = np.linspace(0, 1, 51)


@dataclass(eq=False)
class ScanBlend(Estimator):
    """Learns one number, `scan_model_weight_`: the scan model's weight in the mixture.

    It is a posterior mean, so a few held-out subjects change it little and many determine it. Its prior mean is two
    thirds if the scan model has learned a signal, and zero if it has not.

    Example:
        >>> from common.scans.descriptor import WIDTH
        >>> y, scans = [0, 1, 0, 1], list("abcd")
        >>> model = ScanModel(2).fit(np.zeros((4, WIDTH)), y, scans)  # constant descriptors have no signal
        >>> round(ScanBlend().fit(np.eye(2)[y], y, scans, scans, model).scan_model_weight_, 3)
        0.0
    """

    reads = "ensemble"

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike, scans: ArrayLike, model: ScanModel) -> Self:
        """Learn the scan model's weight from held-out subjects.

        Args:
            X: The networks' probabilities for those subjects' images, of shape (images, classes).
            y: The class index of each image.
            groups: The subject of each image.
            scans: The scan id of each image.
            model: A scan model that was fitted on these scans too. Its out-of-sample probabilities are used.

        Returns:
            Self.
        """
        X, y = self._start_fit(X, y)
        pooled = Scans(scans, len(X), groups)
        scan_model, networks = _select_scans(model.get_held_out_probabilities(), pooled), pooled.average_by_scan(X)
        targets = pooled.average_by_scan(np.eye(X.shape[1])[y])

        prior = model.learned_ * CANDIDATE_WEIGHTS / CANDIDATE_WEIGHTS.sum()
        prior[0] = 1 - model.learned_
        mixtures = [weight * scan_model + (1 - weight) * networks for weight in CANDIDATE_WEIGHTS]
        losses = pooled.weights.sum() * np.array([compute_cross_entropy(p, targets, pooled.weights) for p in mixtures])
        self.scan_model_weight_ = float(softmax(compute_clipped_log(prior) - losses) @ CANDIDATE_WEIGHTS)
        return self

    def predict_scans(self, X: ArrayLike, scans: ArrayLike, scan_probabilities: pd.DataFrame) -> pd.DataFrame:
        """Mix the networks' mean probabilities with the scan model's.

        Args:
            X: The networks' probabilities, of shape (images, classes).
            scans: The scan id of each image.
            scan_probabilities: The result of `ScanModel.predict_scans` for the same scans.

        Returns:
            Probabilities indexed by scan, in sorted order, with a column for each class index.
        """
        X = self._validate_input(X)
        pooled, weight = Scans(scans, len(X)), self.scan_model_weight_
        mixture = weight * _select_scans(scan_probabilities, pooled) + (1 - weight) * pooled.average_by_scan(X)
        return build_scan_table(mixture, pooled.ids)


def _select_scans(table: pd.DataFrame, pooled: Scans) -> np.ndarray:
    if len(missing := pd.Index(pooled.ids).difference(table.index)):
        raise InputError(f"The scan model has no prediction for scan {missing[0]}. Pass it that scan's images too.")
    return table.loc[pooled.ids].to_numpy()
