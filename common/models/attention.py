"""CEOE-Net's channel attention, and the three blocks that its ablation compares it with."""

from typing import Any

from common.backend import keras
from common.models.layers import AverageAndMax, Tensor, ops, saveable


@saveable
class ChannelAttention(keras.Layer):
    """Gates each channel by a shared perceptron of its average and its maximum (Woo et al. 2018).

    The gate is one number per channel, so the average of the gated map is the gated average. The layer therefore needs
    only the `AverageAndMax` of a map, which is all that has to be cached for a frozen backbone.

    Args:
        ratio: The number of channels divided by the number of hidden units.
        use_max: With False, only the average is used, as in squeeze-and-excitation.
        **kwargs: Passed to `keras.Layer`.

    Example:
        >>> ChannelAttention()(ops.ones((2, 7, 7, 32))).numpy().shape
        (2, 7, 7, 32)
    """

    def __init__(self, ratio: int = 16, use_max: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ratio, self.use_max = ratio, use_max

    def build(self, shape: tuple[int, ...]) -> None:
        """Create the perceptron for inputs of this `shape`."""
        self.pool = AverageAndMax()
        self.squeeze = keras.layers.Dense(max(shape[-1] // self.ratio, 1), activation="relu")
        self.excite = keras.layers.Dense(shape[-1])
        self.squeeze.build((None, 2, shape[-1]))
        self.excite.build((None, 2, self.squeeze.units))

    def call(self, features: Tensor) -> Tensor:
        """Return the gated map if `features` is a map, or the gated average if it is an `AverageAndMax` pair."""
        if len(features.shape) == 4:
            return features * self._compute_gate(self.pool(features))[:, None, None]
        return features[:, 0] * self._compute_gate(features)

    def _compute_gate(self, pooled: Tensor) -> Tensor:
        scores = self.excite(self.squeeze(pooled if self.use_max else pooled[:, :1]))
        return ops.sigmoid(ops.sum(scores, axis=1))


@saveable
class SpatialAttention(keras.Layer):
    """Gates each position by a convolution of its average and its maximum across channels."""

    def build(self, shape: tuple[int, ...]) -> None:
        """Create the convolution for maps of this `shape`."""
        self.gate = keras.layers.Conv2D(1, 7, padding="same", activation="sigmoid")
        self.gate.build((*shape[:-1], 2))

    def call(self, features: Tensor) -> Tensor:
        """Return the gated map `features`."""
        pooled = ops.stack([ops.mean(features, axis=-1), ops.max(features, axis=-1)], axis=-1)
        return features * self.gate(pooled)


def apply_cbam(features: Tensor) -> Tensor:
    """Return the average of the map `features` after channel attention and spatial attention."""
    return keras.layers.GlobalAveragePooling2D()(SpatialAttention()(ChannelAttention()(features)))


def apply_residual_block(features: Tensor, ratio: int = 16) -> Tensor:
    """Return the average of the map `features` after a bottleneck block with `ratio` times fewer channels."""
    x = keras.layers.Conv2D(max(features.shape[-1] // ratio, 1), 1, activation="relu")(features)
    x = keras.layers.Conv2D(x.shape[-1], 3, padding="same", activation="relu")(x)
    x = keras.layers.Add()([features, keras.layers.Conv2D(features.shape[-1], 1)(x)])
    return keras.layers.GlobalAveragePooling2D()(keras.layers.ReLU()(x))
