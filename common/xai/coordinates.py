"""For each element of a tensor, the image coordinates that it was computed from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class CoordinateField:
    """Coordinates are in pixels, and the centre of pixel `i` is `i + 0.5`. NaN marks an element without any."""

    values: np.ndarray  # (image axes, *shape), but of length 1 along each tensor axis on which they are constant
    shape: tuple[int, ...]
    bounds: np.ndarray  # (2, image axes): coordinates outside this box belong to padding

    @classmethod
    def from_image_shape(cls, shape: Sequence[int]) -> Self:
        """Return the field of a batch of one channels-last image of `shape`."""
        size = shape[:-1]
        return cls(np.indices(size)[:, None, ..., None] + 0.5, (1, *shape), np.array([np.zeros(len(size)), size]))

    @cached_property
    def position_count(self) -> int:
        """The number of distinct positions."""
        points = self.values.reshape(len(self.values), -1).round(1)
        keys = 1e5 ** np.arange(len(points)) @ points
        return len(np.unique(keys[np.isfinite(keys)]))

    def expand_values(self) -> np.ndarray:
        """Return `values` at the tensor's full shape."""
        return np.broadcast_to(self.values, (len(self.values), *self.shape))

    def replace_values(self, values: np.ndarray, shape: Sequence[int]) -> Self:
        """Return the field of a tensor of `shape`, with `values` collapsed along their constant axes."""
        for axis in reversed(range(1, values.ndim)):
            first, last = values.take([0], axis), values.take([-1], axis)
            if _are_close(first, last) and _are_close(first, values):
                values = first
        return replace(self, values=values, shape=tuple(shape))

    def reshape(self, shape: Sequence[int]) -> Self:
        """Return the field of the tensor reshaped to `shape`, without expanding its constant trailing axes."""
        values = self.values.reshape(np.trim_zeros(np.subtract(self.values.shape, 1), "b") + 1)
        leading_shape = self.shape[: values.ndim - 1]
        lengths = np.empty(self.shape, []).reshape(shape).shape  # resolves a length of -1, and allocates nothing
        rank = next(i for i in range(len(lengths) + 1) if math.prod(lengths[:i]) % math.prod(leading_shape) == 0)
        points = np.broadcast_to(values, (len(values), *leading_shape)).reshape(len(values), -1)
        points = points.repeat(math.prod(lengths[:rank]) // points.shape[1], axis=1)
        return self.replace_values(points.reshape(len(values), *lengths[:rank], *[1] * (len(lengths) - rank)), lengths)

    def broadcast_to(self, shape: tuple[int, ...]) -> Self:
        """Return the field of the tensor broadcast to `shape`."""
        new_axes = tuple(range(1, 1 + len(shape) - len(self.shape)))
        return self if shape == self.shape else replace(self, values=np.expand_dims(self.values, new_axes), shape=shape)

    def remove_axes(self, axes: Sequence[int]) -> Self:
        """Return the field of the tensor without `axes`, which have length 1."""
        shape = tuple(length for axis, length in enumerate(self.shape) if axis not in axes)
        return replace(self, values=self.values.squeeze(tuple(axis + 1 for axis in axes)), shape=shape)

    def transpose(self, axes: Sequence[int]) -> Self:
        """Return the field of the tensor with its axes in the order `axes`."""
        values = self.values.transpose(0, *(axis % len(axes) + 1 for axis in axes))
        return replace(self, values=values, shape=tuple(self.shape[axis] for axis in axes))

    def resample_axis(self, axis: int, indices: np.ndarray) -> Self:
        """Return the field at fractional `indices` along `axis`, by linear interpolation and extrapolation."""
        values, length = self.values, self.values.shape[axis + 1]
        if length > 1:
            lower = np.floor(indices).astype(int).clip(0, length - 2)
            weight = (indices - lower).reshape(-1, *[1] * (len(self.shape) - axis - 1))
            start, end = values.take(lower, axis + 1), values.take(lower + 1, axis + 1)
            values = np.where(weight == 0, start, np.where(weight == 1, end, start + weight * (end - start)))
        return replace(self, values=values, shape=(*self.shape[:axis], len(indices), *self.shape[axis + 1 :]))

    def average_axes(self, axes: Sequence[int]) -> Self | None:
        """Return the mean over `axes`, which keep length 1, or None if that merges distant parts of the image."""
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(self.shape))
        value_axes = tuple(axis + 1 for axis in axes if self.values.shape[axis + 1] > 1)
        if not value_axes:
            return replace(self, shape=shape)
        counts = np.isfinite(self.values).sum(value_axes, keepdims=True)
        means = np.nansum(self.values, value_axes, keepdims=True) / np.where(counts, counts, np.nan)
        result = self.replace_values(means, shape)
        spacing = self.bounds[1].max() / max(result.position_count, 1) ** (1 / len(means))
        return None if (np.abs(self.values - means) > spacing).any() else result


def select_finest_fields(fields: Sequence[CoordinateField]) -> list[CoordinateField]:
    """Return the distinct `fields` with the most positions, so that a skip connection overrides a pooled gate."""
    distinct: list[CoordinateField] = []
    for field in fields:
        if not any(field.values is other.values or _are_close(field.values, other.values, 1) for other in distinct):
            distinct.append(field)
    if len(distinct) < 2:
        return distinct
    max_count = max(field.position_count for field in distinct)
    return [field for field in distinct if field.position_count > max_count / 2]


def _are_close(first: np.ndarray, second: np.ndarray, tolerance: float = 1e-3) -> bool:
    return np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True)
