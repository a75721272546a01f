"""CEOE-Net's short-time Fourier transform, taken along a feature vector."""

from typing import Any

import numpy as np

from common.backend import keras
from common.models.layers import Tensor, ops, saveable

_EPSILON = 1e-12  # without it, the square root of an all-zero window has no gradient


@saveable
class STFTMagnitude(keras.Layer):
    """The magnitude of the short-time Fourier transform of each vector, with a Hann window and no padding.

    Args:
        window: The length of a frame.
        hop: The distance between the starts of consecutive frames.
        **kwargs: Passed to `keras.Layer`.

    Example:
        >>> STFTMagnitude(window=256, hop=128)(ops.ones((2, 512))).numpy().shape
        (2, 3, 129)
    """

    def __init__(self, window: int = 256, hop: int = 128, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.window, self.hop = window, hop
        # The transform as one matrix: as fast as an FFT at this size, and every engine can run it.
        spectrum = np.fft.rfft(np.diag(np.hanning(window + 1)[:-1]))
        self.basis = np.concatenate([spectrum.real, spectrum.imag], axis=1).astype(np.float32)

    def call(self, features: Tensor) -> Tensor:
        """Return magnitudes of shape (batch, frames, window // 2 + 1) for `features` of shape (batch, channels)."""
        starts = range(0, features.shape[-1] - self.window + 1, self.hop)
        frames = ops.stack([features[:, start : start + self.window] for start in starts], axis=1)
        real, imaginary = ops.split(ops.matmul(frames, self.basis), 2, axis=-1)
        return ops.sqrt(ops.square(real) + ops.square(imaginary) + _EPSILON)
