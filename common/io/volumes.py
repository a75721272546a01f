"""Reorienting volumes and cutting them into slices."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, get_args

import cv2
import numpy as np
from nibabel import orientations

from common.io.intensity import apply_window, replace_non_finite
from common.io.limits import UnusableFileError
from common.io.options import Plane, ReadOptions

MIN_SLICES = 16
"""A stack of fewer slices cannot be cut in another plane, so its slices are used as they were acquired."""
_AXES = (("S", "I"), ("A", "P"), ("R", "L"))
"""With axes that run to inferior, posterior and left, a slice across any of them is in radiological orientation."""


class Volume(NamedTuple):
    """Voxels and their geometry."""

    voxels: np.ndarray
    affine: np.ndarray
    """From the first three indices to millimetres toward right, anterior and superior."""


def iterate_stored_slices(volume: Volume) -> Iterator[np.ndarray]:
    """Yield the slices of `volume` along its third axis, then any further ones, in radiological orientation."""
    orientation = _compute_orientation(volume)
    orientation[2, 1] = 1
    voxels = replace_non_finite(volume.voxels).reshape((*volume.voxels.shape[:3], -1), order="F")
    stack = voxels.reshape((*voxels.shape[:2], -1), order="F")
    black, bright, white = np.percentile(_clear_slices(stack, _find_saturated_slices(stack, 2), 2), [0, 99.5, 100])
    if bright > black:  # a few hot voxels should not darken the others
        white = min(white, black + 2 * (bright - black))
    for time_point in np.moveaxis(orientations.apply_orientation(voxels, orientation), 3, 0):
        for plane in np.moveaxis(time_point, int(orientation[2, 0]), 0):
            yield apply_window(plane, black, white)


def extract_slices(
    volume: Volume,
    options: ReadOptions,
    locate_region: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None,
    margin: float = 1,
    default_range: tuple[float, float] = (0, 1),
) -> Iterator[np.ndarray]:
    """Cut evenly spaced slices through a region of a volume.

    Args:
        volume: The volume. One of fewer than MIN_SLICES slices yields its stored slices.
        options: The plane, range and number of the slices.
        locate_region: From a tissue mask and the voxel spacing, whose axes run to inferior, posterior and left,
            to the region's first and last index on each axis. None is the entire field of view.
        margin: The side of a slice, relative to the region.
        default_range: The range to use if `options.slice_range` is None.

    Yields:
        Square uint8 slices with square pixels, centred on the region.

    Raises:
        UnusableFileError: If a saturated slice crosses the plane.
    """
    if min(volume.voxels.shape) < MIN_SLICES:
        yield from iterate_stored_slices(volume)
        return
    orientation = _compute_orientation(volume)
    voxels = orientations.apply_orientation(replace_non_finite(volume.voxels), orientation)
    spacing = np.linalg.norm(volume.affine[:3, :3], axis=0)[orientation[:, 0].argsort()]
    axis = get_args(Plane).index(options.plane)
    if any(_find_saturated_slices(voxels, other) for other in range(3) if other != axis):
        raise UnusableFileError(f"damaged: a slice of one bright value crosses every {options.plane} slice")
    voxels = _clear_slices(voxels, _find_saturated_slices(voxels, axis), axis)
    black, white, tissue = _find_tissue(voxels)
    start, end = locate_region(tissue, spacing) if locate_region else (np.zeros(3), np.array(voxels.shape) - 1)

    slice_range, count = options.slice_range or default_range, options.slice_count
    fractions = np.linspace(*slice_range, count) if count > 1 else np.mean([slice_range], axis=1)
    slice_indices = (end[axis] - fractions * (end - start)[axis]).round().astype(int)

    in_plane = np.arange(3) != axis
    centre, pixel_spacing = ((start + end) / 2)[in_plane], spacing[in_plane]
    side_mm = margin * ((end - start + 1) * spacing)[in_plane].max()
    side = min(round(side_mm / pixel_spacing.min()), 2 * max(voxels.shape))
    zoom = pixel_spacing * side / side_mm
    shift = (side - 1) / 2 - zoom * centre
    matrix = np.array([[zoom[1], 0, shift[1]], [0, zoom[0], shift[0]]])
    for index in dict.fromkeys(slice_indices):
        plane = apply_window(np.moveaxis(voxels, axis, 0)[index], black, white)
        # A constant slice stays constant, so that the black margin is not mistaken for content.
        yield cv2.warpAffine(plane if np.ptp(plane) else np.zeros_like(plane), matrix, (side, side))


def _find_saturated_slices(voxels: np.ndarray, axis: int) -> list[int]:
    """Return the indices along `axis` of the constant slices that are brighter than the background and the mean."""
    planes = np.moveaxis(voxels, axis, 0)
    corners = planes[:, 0, 0]
    candidates = np.flatnonzero(corners > planes[:, ::4, ::4].mean())
    constant = [int(index) for index in candidates if (planes[index] == corners[index]).all()]
    other_corners = np.delete(corners, constant)
    return [index for index in constant if other_corners.size and corners[index] > np.median(other_corners)]


def _clear_slices(voxels: np.ndarray, indices: list[int], axis: int) -> np.ndarray:
    """Set slices to the darkest value, so that they decide neither the window nor the region."""
    if indices:
        voxels = voxels.copy()
        np.moveaxis(voxels, axis, 0)[indices] = voxels.min()
    return voxels


def _compute_orientation(volume: Volume) -> np.ndarray:
    return orientations.axcodes2ornt(orientations.aff2axcodes(volume.affine), labels=_AXES)


def _find_tissue(voxels: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Return the values to display as black and white, and a mask of the voxels that are not air."""
    subsample = voxels[::2, ::2, ::2]
    black, bright = np.percentile(subsample, [1, 99.5])
    threshold = black + 0.15 * (bright - black)
    foreground = subsample[subsample > threshold]
    if not foreground.size:
        return black, voxels.max(), np.ones(voxels.shape, bool)
    return black, np.percentile(foreground, 99.5), voxels > threshold
