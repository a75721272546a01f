"""CEOE-Net's image fusion: a CLAHE copy and a gamma-corrected copy, merged in the wavelet domain."""

from typing import Literal

import cv2
import numpy as np
import pywt

DetailRule = Literal["mean", "min", "max"]

_RULES = {"min": np.minimum, "max": np.maximum}


def fuse(
    image: np.ndarray, details: DetailRule = "mean", gamma: float = 0.5, clip: float = 2.0, wavelet: str = "db1"
) -> np.ndarray:
    """Fuse an image's CLAHE copy with its gamma-corrected copy. Colour is fused on its luminance.

    Args:
        image: Grey (height, width) or RGB (height, width, 3). Integers span their type's range, and floats 0 to 1.
        details: The rule that merges the detail coefficients.
        gamma: The exponent of the gamma correction.
        clip: CLAHE's contrast limit.
        wavelet: The name of a PyWavelets wavelet.

    Returns:
        A uint8 image of the same shape.

    Example:
        >>> fused = fuse(np.linspace(0.2, 0.4, 1024).reshape(32, 32))
        >>> int(fused.min()), int(fused.max())
        (0, 255)
    """
    image = _convert_to_uint8(image)
    if image.ndim == 2:
        return fuse_wavelets(clahe(image, clip), gamma_correct(image, gamma), details, wavelet)
    ycrcb = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
    ycrcb[..., 0] = fuse(ycrcb[..., 0], details, gamma, clip, wavelet)
    return cv2.cvtColor(ycrcb, cv2.COLOR_YCrCb2RGB)


def clahe(grey: np.ndarray, clip: float = 2.0) -> np.ndarray:
    """Return the image `grey` as uint8 after adaptive histogram equalisation, with the contrast limit `clip`.

    Example:
        >>> clahe(np.eye(32)).dtype
        dtype('uint8')
    """
    return cv2.createCLAHE(clipLimit=clip, tileGridSize=(8, 8)).apply(_convert_to_uint8(grey))


def gamma_correct(grey: np.ndarray, gamma: float = 0.5) -> np.ndarray:
    """Return the image `grey` as uint8, with its relative intensities raised to the power `gamma`.

    Example:
        >>> gamma_correct(np.array([[0, 64, 255]], np.uint8)).tolist()
        [[0, 128, 255]]
    """
    return cv2.LUT(_convert_to_uint8(grey), np.rint(255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8))


def fuse_wavelets(first: np.ndarray, second: np.ndarray, details: DetailRule, wavelet: str = "db1") -> np.ndarray:
    """Merge two images in the wavelet domain. Their approximation coefficients are averaged.

    Args:
        first: A grey image.
        second: A grey image of the same shape.
        details: The rule that merges the detail coefficients.
        wavelet: The name of a PyWavelets wavelet.

    Returns:
        The reconstruction as uint8, stretched to the range 0 to 255.
    """
    if details == "mean":
        # The transform is linear, so averaging every coefficient is averaging the pixels.
        merged = (first.astype(np.float32) + second) / 2
    else:
        pyramids = [pywt.wavedec2(image.astype(np.float32), wavelet) for image in (first, second)]
        approximations, *levels = zip(*pyramids, strict=True)
        bands = [tuple(map(_RULES[details], *level)) for level in levels]
        # A side of odd length is reconstructed one pixel longer.
        merged = pywt.waverec2([sum(approximations) / 2, *bands], wavelet)[: len(first), : first.shape[1]]
    value_range = np.ptp(merged)
    return np.rint((merged - merged.min()) * (255 / value_range if value_range > 0.25 else 0)).astype(np.uint8)


def _convert_to_uint8(image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return np.ascontiguousarray(image)
    max_value = np.iinfo(image.dtype).max if image.dtype.kind in "iu" else 1
    return np.rint(np.clip(image / max_value, 0, 1) * 255).astype(np.uint8)
