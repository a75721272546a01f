"""The overlap of a map with a region: the anatomy, or a ground-truth mask."""

from collections.abc import Sequence

import cv2
import numpy as np


def resize_mask(mask: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return the boolean `mask` at the height and width `size`."""
    return cv2.resize(mask.astype(np.uint8), (size[1], size[0]), interpolation=cv2.INTER_NEAREST_EXACT) > 0


def clip_region(region: np.ndarray, visible_mask: np.ndarray | None) -> np.ndarray:
    """Return the part of `region` inside `visible_mask`, or all of `visible_mask` if that part is empty."""
    if visible_mask is None:
        return region
    return region & visible_mask if (region & visible_mask).any() else visible_mask


def compute_fraction_inside(values: np.ndarray, region: np.ndarray) -> float:
    """Return the fraction of the positive `values` that lies inside `region`, or NaN if none is positive."""
    evidence = values.clip(0)
    return float(evidence[region].sum() / evidence.sum()) if evidence.any() else np.nan


def score_against_mask(values: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """Score a map against a ground-truth mask.

    Args:
        values: The map.
        mask: A boolean mask of any size.

    Returns:
        The pointing game's score and the fraction inside the mask, which are 0 for a map with no evidence, and the
        pointing scores of a random point and of the centre.
    """
    mask, has_evidence = resize_mask(mask, values.shape), values.max() > 0
    return {
        "pointing": float(mask[values == values.max()].mean()) if has_evidence else 0.0,  # the mean over tied peaks
        "inside_mask": compute_fraction_inside(values, mask) if has_evidence else 0.0,
        "random_point": float(mask.mean()),
        "centre_point": float(mask[mask.shape[0] // 2, mask.shape[1] // 2]),
    }
