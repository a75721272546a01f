"""Where a tapped layer's grid of cells lies on the image, and how its values are resampled onto the pixels."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage

from common.xai.coordinates import CoordinateField

MAX_EXTRA_TOKEN_COUNT = 9  # a class token and up to eight registers


@dataclass(frozen=True, eq=False)
class Placement:
    """An affine transform. The cell at `index` is centred on the image coordinates `matrix @ index + origin`."""

    image_size: tuple[int, ...]
    grid_size: tuple[int, ...]
    channel_axis: int
    extra_token_count: int  # tokens that precede the grid's
    matrix: np.ndarray
    origin: np.ndarray
    bounds: np.ndarray

    def reshape_to_grid(self, features: np.ndarray) -> np.ndarray:
        """Return `features`, a batch of the layer's outputs, with the shape (n, *grid_size, channels)."""
        features = np.moveaxis(features, self.channel_axis, -1)
        return features[:, self.extra_token_count :].reshape(len(features), *self.grid_size, features.shape[-1])

    def resample_to_pixels(self, cells: np.ndarray, smoothing: float, visible_mask: np.ndarray | None) -> np.ndarray:
        """Resample cell values onto the image, as a density, so that a fine grid and a coarse one count alike.

        Args:
            cells: float32 of shape (n, *grid_size, channels).
            smoothing: The standard deviation of a Gaussian blur, in cells.
            visible_mask: The pixels that preprocessing keeps, or None for all. A cell without any counts as 0.

        Returns:
            float32 of shape (n, *image_size, channels), which is 0 outside the grid.
        """
        cells = cells * np.float32(math.prod(self.image_size) / abs(np.linalg.det(self.matrix)))
        if visible_mask is not None:
            is_visible = np.zeros((*self.grid_size, 1), bool)
            is_visible[tuple(self._cell_indices[visible_mask & self._coverage].T)] = True
            cells = cells * is_visible
        if self._is_full_image:
            height, width = self.image_size
            enlarged = [cv2.resize(part, (width, height)) for part in cells]
            blur = smoothing * width / self.grid_size[1]
            return np.stack([cv2.GaussianBlur(part, (0, 0), blur) for part in enlarged] if blur else enlarged)

        inverse, sigmas = np.linalg.inv(self.matrix), smoothing * np.linalg.norm(self.matrix, axis=1)
        offset = inverse @ (0.5 - self.origin)
        result = np.empty((len(cells), *self.image_size, cells.shape[-1]), np.float32)
        for index, channel in np.ndindex(len(cells), cells.shape[-1]):
            plane = cells[index, ..., channel]
            plane = ndimage.affine_transform(plane, inverse, offset, self.image_size, order=1, mode="nearest")
            result[index, ..., channel] = ndimage.gaussian_filter(plane, sigmas) * self._coverage
        return result

    @cached_property
    def _is_full_image(self) -> bool:
        steps = np.divide(self.image_size, self.grid_size)
        is_stretched = np.allclose(np.c_[self.matrix, self.origin], np.c_[np.diag(steps), steps / 2], atol=1e-2)
        return len(steps) == 2 and is_stretched and bool(self._coverage.all())

    @cached_property
    def _cell_indices(self) -> np.ndarray:
        """For each pixel, the index of its cell: (*image_size, image axes)."""
        centres = np.moveaxis(np.indices(self.image_size), 0, -1) + 0.5
        return np.rint((centres - self.origin) @ np.linalg.inv(self.matrix).T).astype(np.int32)

    @cached_property
    def _coverage(self) -> np.ndarray:
        centres = np.moveaxis(np.indices(self.image_size), 0, -1) + 0.5
        is_in_grid = (self._cell_indices >= 0) & (self._cell_indices < self.grid_size)
        return (is_in_grid & (centres >= self.bounds[0]) & (centres <= self.bounds[1])).all(axis=-1)


def fit_placement(fields: list[CoordinateField], image_size: tuple[int, ...]) -> Placement | None:
    """Fit the transform from a tensor's cells to the image.

    Args:
        fields: The tensor's coordinate fields.
        image_size: The image's spatial shape.

    Returns:
        The placement, or None unless the tensor is one regular grid on which all of `fields` agree.
    """
    if not fields or fields[0].shape[0] != 1 or len(fields[0].shape) not in (3, len(image_size) + 2):
        return None
    for channel_axis in (len(fields[0].shape) - 1, 1):
        means = [mean for field in fields if (mean := field.average_axes([channel_axis]))]
        if len(means) < len(fields) or means[0].position_count == 1 < fields[0].position_count:
            continue
        points = np.array([mean.expand_values().reshape(len(image_size), -1).T for mean in means])
        lengths = np.delete(means[0].shape, [0, channel_axis]).tolist()
        is_sequence = len(lengths) < len(image_size)
        layouts = _list_token_layouts(points[0]) if is_sequence else [(0, tuple(lengths))]
        for extra_count, grid_size in layouts:
            if transform := _fit_affine(points[:, extra_count:], grid_size, image_size):
                return Placement(image_size, grid_size, channel_axis, extra_count, *transform, fields[0].bounds)
    return None


def _list_token_layouts(points: np.ndarray) -> list[tuple[int, tuple[int, ...]]]:
    """List each count of leading tokens without coordinates, with each grid that the others could fill."""
    leading_count = min(int(np.isfinite(points[:, 0]).argmax()), MAX_EXTRA_TOKEN_COUNT)
    counts = range(leading_count, -1, -1)
    return [(count, size) for count in counts for size in _list_factorisations(len(points) - count, points.shape[1])]


def _list_factorisations(count: int, rank: int) -> list[tuple[int, ...]]:
    if rank == 1:
        return [(count,)]
    divisors = [divisor for divisor in range(1, count + 1) if count % divisor == 0]
    return [(divisor, *rest) for divisor in divisors for rest in _list_factorisations(count // divisor, rank - 1)]


def _fit_affine(
    points: np.ndarray, grid_size: tuple[int, ...], image_size: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Fit `points`, of shape (fields, cells, image axes), by least squares. Return None if a cell deviates."""
    is_located = np.isfinite(points).all(axis=(0, 2))
    if not is_located.any():
        return None
    indices = np.indices(grid_size).reshape(len(grid_size), -1).T
    design = np.c_[indices, np.ones(len(indices))][is_located]
    solution = np.linalg.lstsq(design, points.mean(axis=0)[is_located], rcond=None)[0]
    matrix, origin = solution[:-1].T.copy(), solution[-1]
    # A grid axis of one cell has no slope: it spans the image axis that no other follows, around its centre.
    free_axes = list(np.flatnonzero(np.abs(matrix).sum(axis=1) < 1e-3))
    for grid_axis, image_axis in zip(np.flatnonzero(np.equal(grid_size, 1)), free_axes, strict=False):
        matrix[image_axis, grid_axis] = 2 * min(origin[image_axis], image_size[image_axis] - origin[image_axis])
    if np.linalg.svd(matrix, compute_uv=False).min() < 1e-2:
        return None

    # Repeated cells, as after nearest-neighbour upsampling, form steps that are wider than the fitted cell.
    grid = points[0].reshape(*grid_size, -1)
    steps = [np.linalg.norm(np.diff(grid, axis=axis), axis=-1) for axis in range(len(grid_size))]
    step = min((np.median(s[s > 1e-3]) for s in steps if (s > 1e-3).any()), default=1)
    errors = np.abs(points[:, is_located] - design @ solution)
    return (matrix, origin) if errors.max() <= 0.51 * max(step, 1) else None
