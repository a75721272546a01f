"""Aggregation of rows of images into rows of scans."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from common.ensembling.base import compute_subject_weights
from common.errors import InputError


class Scans:
    """The assignment of images to scans, and of scans to subjects.

    Args:
        scans: The scan id of each image. By default, each image is a scan.
        image_count: The number of images.
        groups: The subject of each image. By default, each scan is a subject.

    Attributes:
        ids: The sorted scan ids. All arrays with a row per scan have this order.
        scan_indices: The index into `ids` of each image.
        sizes: The number of images in each scan.
        subjects: The subject of each scan.
        weights: A weight for each scan, under which each subject counts once.
    """

    def __init__(self, scans: ArrayLike | None, image_count: int, groups: ArrayLike | None = None) -> None:
        scans = np.arange(image_count) if scans is None else np.asarray(scans)
        if scans.shape != (image_count,) or pd.isna(scans).any():
            raise InputError(f"scans must be complete; got {pd.notna(scans).sum()} scan ids for {image_count} images.")
        self.ids, first_rows, self.scan_indices, self.sizes = np.unique(
            scans.tolist(), return_index=True, return_inverse=True, return_counts=True
        )
        groups = self.ids[self.scan_indices] if groups is None else np.asarray(groups)
        if groups.shape != (image_count,):
            raise InputError(f"groups must be complete; got {groups.size} subjects for {image_count} images.")
        self.subjects = groups[first_rows]
        if (mixed_scans := scans[groups != self.subjects[self.scan_indices]]).size:
            raise InputError(f"Scan {mixed_scans[0]} has more than one subject in groups. Split it into two scans.")
        self.weights = compute_subject_weights(self.subjects, len(self.ids))

    def average_by_scan(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of `values`, of shape (images, columns), over each scan."""
        totals = np.zeros((len(self.ids), values.shape[1]))
        np.add.at(totals, self.scan_indices, values)
        return totals / self.sizes[:, None]


def build_scan_table(probabilities: np.ndarray, ids: ArrayLike) -> pd.DataFrame:
    """Return `probabilities` as a table that is indexed by the scan `ids`, with a column for each class index."""
    return pd.DataFrame(probabilities, index=pd.Index(ids, name="scan"))
