"""An image as histograms. Every pixel is counted in one bin of each.

So a linear model of the descriptor is a sum over pixels, which `compute_pixel_attributions` decomposes exactly.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from common.errors import InputError

SIDE = 224
GRID_SIZE = 14
INTENSITY_EDGES = (0.45, 0.82)  # dark | medium | bright, as fractions of the white level
CHROMA_EDGES = (4, 32, 96)  # the first bin is neutral grey, which a colour camera seldom produces
BACKGROUND_LEVEL = 0.1
BAND_COUNT, PATTERN_COUNT, SCALE_COUNT = 8, 10, 3

LAYOUT = slice(0, GRID_SIZE * GRID_SIZE // 2 * BAND_COUNT)
TEXTURE = slice(LAYOUT.stop, LAYOUT.stop + SCALE_COUNT * (len(INTENSITY_EDGES) + 1) * PATTERN_COUNT)
COLOUR = slice(TEXTURE.stop, TEXTURE.stop + len(CHROMA_EDGES) + 1)
WIDTH = COLOUR.stop

_CELL = np.arange(SIDE) * GRID_SIZE // SIDE
_MIRRORED_CELLS = _CELL[:, None] * (GRID_SIZE // 2) + np.minimum(_CELL, _CELL[::-1])
_NEIGHBOURS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
# Rotation-invariant uniform patterns (Ojala et al., 2002): the length of the brighter arc, or 9 if broken.
_PATTERN = np.where((np.roll(_BITS, 1, axis=1) != _BITS).sum(axis=1) <= 2, _BITS.sum(axis=1), 9).astype("u1")


class Histogram(NamedTuple):
    """One histogram for each region of an image."""

    shape: tuple[int, int]  # regions, bins
    bin_indices: np.ndarray  # for each pixel, region * bins + bin
    mask: np.ndarray  # the pixels that are counted

    def count_pixels(self) -> np.ndarray:
        """Return the number of pixels in each region and bin."""
        return np.bincount(self.bin_indices[self.mask], minlength=np.prod(self.shape)).reshape(self.shape)

    def compute_fractions(self) -> np.ndarray:
        """Return the fraction of its region's pixels in each bin, as one vector."""
        counts = self.count_pixels()
        return _divide_safely(counts, counts.sum(axis=1, keepdims=True)).ravel()


def describe(pixels: np.ndarray) -> np.ndarray:
    """Return a float32 row of `WIDTH` values for each image in `pixels`, uint8 of shape (n, height, width, 3).

    An image and its left-right mirror image get the same row.

    Example:
        >>> describe(np.zeros((2, 64, 64, 3), np.uint8)).shape
        (2, 878)
    """
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[-1] != 3:
        raise InputError(f"pixels must be uint8 of shape (n, height, width, 3); got {pixels.dtype} of {pixels.shape}.")
    rows = np.empty((len(pixels), WIDTH), np.float32)
    for row, image in zip(rows, pixels, strict=True):
        row[:] = np.concatenate([histogram.compute_fractions() for histogram in _iterate_histograms(image)])
    return rows


def compute_pixel_attributions(image: np.ndarray, weights: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Distribute a linear score, `weights @ (descriptor - reference)`, over the pixels of an image.

    A bin above its reference value is attributed to its pixels. Missing pixels have no position, so a bin below its
    reference value is attributed to its entire region.

    Args:
        image: A uint8 RGB image.
        weights: A weight for each value of the descriptor.
        reference: The descriptor whose score is zero.

    Returns:
        A map of the image's height and width, which sums to the score.
    """
    height, width = image.shape[:2]
    density, start = np.zeros((height, width)), 0
    for histogram in _iterate_histograms(image):
        columns = slice(start, start + histogram.shape[0] * histogram.shape[1])
        start = columns.stop
        weight, counts = weights[columns].reshape(histogram.shape), histogram.count_pixels()
        change = (histogram.compute_fractions() - reference[columns]).reshape(histogram.shape)
        surplus, deficit = weight * np.maximum(change, 0), (weight * np.minimum(change, 0)).sum(axis=1, keepdims=True)
        bin_values = _divide_safely(surplus, counts) + _divide_safely(deficit, counts.sum(axis=1, keepdims=True))
        pixel_values = np.where(histogram.mask, bin_values.ravel()[histogram.bin_indices], 0)
        density += cv2.resize(pixel_values * pixel_values.size, (width, height), interpolation=cv2.INTER_AREA)
    return density / density.size


def _iterate_histograms(image: np.ndarray) -> Iterator[Histogram]:
    image = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    grey = _normalise_by_white_level(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    band = np.minimum(grey * (BAND_COUNT - 1) + 0.5, BAND_COUNT - 1).astype(np.uint8)
    yield Histogram(
        (GRID_SIZE * GRID_SIZE // 2, BAND_COUNT), _MIRRORED_CELLS * BAND_COUNT + band, np.ones(grey.shape, bool)
    )

    chroma = np.ptp(cv2.split(image), axis=0)
    colour = Histogram((1, len(CHROMA_EDGES) + 1), _assign_bins(chroma, CHROMA_EDGES), grey > BACKGROUND_LEVEL)
    for _ in range(SCALE_COUNT):
        yield _compute_texture_histogram(grey)
        grey = cv2.resize(cv2.blur(grey, (3, 3)), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    yield colour


def _normalise_by_white_level(grey: np.ndarray) -> np.ndarray:
    """Intensity may have no physical unit, so divide by the white level: the foreground's upper quartile."""
    foreground = np.bincount(grey[grey >= grey.mean()]).cumsum()
    white_level = np.searchsorted(foreground, 0.75 * foreground[-1])
    return grey / np.float32(max(white_level, 1))


def _compute_texture_histogram(grey: np.ndarray) -> Histogram:
    """Count the local binary patterns of the eight neighbours, separately for each intensity range."""
    padded, side = np.pad(grey, 1, mode="edge"), len(grey)
    code = np.zeros(grey.shape, np.uint8)
    for row, column in _NEIGHBOURS:
        code = code * 2 + (padded[row : row + side, column : column + side] > grey)
    bin_indices = _assign_bins(grey, INTENSITY_EDGES) * PATTERN_COUNT + cv2.LUT(code, _PATTERN)
    return Histogram((1, (len(INTENSITY_EDGES) + 1) * PATTERN_COUNT), bin_indices, grey > BACKGROUND_LEVEL)


def _divide_safely(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.maximum(count, 1)


def _assign_bins(values: np.ndarray, edges: tuple[float, ...]) -> np.ndarray:
    """Compute `np.digitize(right=True)` without its search, which costs more than a few comparisons."""
    return sum((values > edge for edge in edges), start=np.zeros(values.shape, np.uint8))
