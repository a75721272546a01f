"""Stored values of any type converted to 8-bit intensities."""

import cv2
import numpy as np

MAX_OUTLIER_FRACTION = 0.005  # at each end of the range
_MIN_INLIER_LEVELS = 16  # with fewer, the outliers are the content


def stretch_intensity(values: np.ndarray) -> np.ndarray:
    """Return `values` scaled by min-max to uint8. A constant image is black."""
    if values.dtype in (np.uint8, np.uint16, np.int16):
        return cv2.normalize(values, np.empty(values.shape, np.uint8), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    values = replace_non_finite(values.astype(np.float64))
    return apply_window(values, values.min(), values.max())


def stretch_inliers(values: np.ndarray) -> np.ndarray:
    """Scale by min-max, clipping isolated extremes such as saturated or dead pixels.

    Args:
        values: An array of any numeric type.

    Returns:
        uint8 of the same shape. Without such outliers, it equals `stretch_intensity(values)`.
    """
    values = replace_non_finite(values)
    black, white = _find_inlier_range(values)
    has_outliers = (black, white) != (values.min(), values.max())
    return apply_window(values, black, white) if has_outliers else stretch_intensity(values)


def is_underexposed(values: np.ndarray, bit_count: int) -> bool:
    """Check whether colour samples of more than 8 bits need `stretch_inliers`.

    Args:
        values: Unsigned integer samples.
        bit_count: The declared bits per sample.

    Returns:
        True if `bit_count` exceeds 8 and the samples, outliers aside, span less than half of its range.
    """
    return bit_count > 8 and bool(np.ptp(_find_inlier_range(values)) < 2 ** (bit_count - 1))


def _find_inlier_range(values: np.ndarray) -> tuple[float, float]:
    """Return the range without the few extreme values that a gap wider than that range separates from the rest."""
    flat = values.ravel()
    count = max(1, int(MAX_OUTLIER_FRACTION * flat.size))
    if flat.size > 2 * count + _MIN_INLIER_LEVELS:
        partitioned = np.partition(flat, [count, -count - 1])
        low, high = (np.sort(tail).astype(np.float64) for tail in (partitioned[: count + 1], partitioned[-count - 1 :]))
        low_gaps = np.flatnonzero(np.diff(low) > high[0] - low[1:])
        high_gaps = np.flatnonzero(np.diff(high) > high[:-1] - low[-1])
        if (low_gaps.size or high_gaps.size) and np.unique(partitioned[count:-count]).size >= _MIN_INLIER_LEVELS:
            return low[low_gaps[-1] + 1 if low_gaps.size else 0], high[high_gaps[0] if high_gaps.size else -1]
    return float(flat.min()), float(flat.max())


def apply_window(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Return `values` mapped linearly to uint8, with `black` and below at 0 and `white` and above at 255."""
    scale = 255 / (float(white) - float(black)) if white > black else 0
    return ((values - np.float64(black)) * scale).clip(0, 255).round().astype(np.uint8)


def replace_non_finite(values: np.ndarray) -> np.ndarray:
    """Return `values` with the minimum instead of NaN and infinity, which mark the outside of masked scans."""
    finite = np.isfinite(values)
    return values if finite.all() else np.where(finite, values, values[finite].min() if finite.any() else 0)


def convert_to_rgb(image: np.ndarray) -> np.ndarray:
    """Return the greyscale or RGB `image` with three channels."""
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image
