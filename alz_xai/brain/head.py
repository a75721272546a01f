"""Locating the head in a volume."""

import numpy as np

MARGIN = 1.15
"""The side of a slice, relative to the head."""
SLICE_RANGE = (0.2, 0.7)
"""In the axial plane, from the temporal lobes to above the ventricles."""


def locate_head(tissue: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the bounding box of the head.

    Scans differ in how much neck and face they include. So the head is measured from its top, is assumed to be
    no taller than it is wide, and gets its length and width from its upper half.

    Args:
        tissue: A mask of the voxels that are not air, whose axes run to inferior, posterior and left.
        spacing: The voxel size along each axis.

    Returns:
        The first and the last index of the head on each axis.
    """
    top, bottom = _find_extent(tissue.sum(axis=(1, 2)))
    right, left = _find_extent(tissue[top : (top + bottom) // 2 + 1].sum(axis=(0, 1)))
    bottom = min(bottom, top + round((left - right) * spacing[2] / spacing[0]))
    front, back = _find_extent(tissue[top : (top + bottom) // 2 + 1].sum(axis=(0, 2)))
    return np.array([top, front, right]), np.array([bottom, back, left])


def _find_extent(profile: np.ndarray) -> tuple[int, int]:
    """Return the first and the last index at which `profile` exceeds its noise floor."""
    floor = min(profile.min(), 0.5 * profile.max())
    indices = np.flatnonzero(profile - floor >= 0.05 * (profile.max() - floor))
    return int(indices[0]), int(indices[-1])
