"""Three small backbones that train from random weights in seconds, for the demo, the notebooks and tests."""

from collections.abc import Callable

from common.backend import keras
from common.models.layers import Tensor


def build_sequential(size: int) -> keras.Model:
    """Return a network without skip connections, for images of `size` pixels."""
    return _build_network(size, lambda x: _apply_convolution(x, 32))


def build_residual(size: int) -> keras.Model:
    """Return a network with one residual block, for images of `size` pixels."""
    return _build_network(size, lambda x: keras.layers.Add()([x, _apply_convolution(x, 32)]))


def build_dense(size: int) -> keras.Model:
    """Return a network with one densely connected block, for images of `size` pixels."""
    return _build_network(size, lambda x: keras.layers.Concatenate()([x, _apply_convolution(x, 16)]))


def _build_network(size: int, block: Callable[[Tensor], Tensor]) -> keras.Model:
    image = keras.Input((size, size, 3))
    x = _apply_convolution(_apply_convolution(image, 16, strides=2), 32, strides=2)
    return keras.Model(image, _apply_convolution(block(x), 64, kernel=1))


def _apply_convolution(x: Tensor, filters: int, strides: int = 1, kernel: int = 3) -> Tensor:
    x = keras.layers.Conv2D(filters, kernel, strides, padding="same", use_bias=False)(x)
    # A low momentum, since training may take only a few hundred steps.
    return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.8)(x))
