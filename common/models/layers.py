"""Serialisable layers that adapt a backbone to a member, written in keras.ops."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from common.backend import keras
from common.components import register_component

ops = keras.ops
Tensor = Any
saveable = register_component


@saveable
class InputScaling(keras.Layer):
    """Converts RGB pixels from 0 to 255 into the input that a backbone's weights expect. See `registry.Scaling`."""

    def __init__(
        self, mean: Sequence, standard_deviation: Sequence, blue_first: bool = False, grey: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.mean, self.standard_deviation = np.array(mean, np.float32), np.array(standard_deviation, np.float32)
        self.blue_first, self.grey = blue_first, grey

    def call(self, pixels: Tensor) -> Tensor:
        """Return the standardised `pixels`, averaged over the channels if `grey` is set."""
        scaled = ((ops.flip(pixels, axis=-1) if self.blue_first else pixels) - self.mean) / self.standard_deviation
        return ops.mean(scaled, axis=-1, keepdims=True) if self.grey else scaled


@saveable
class ClassTokenAndPositions(keras.Layer):
    """The part of a ViT's embedding that follows the patch projection."""

    def build(self, shape: tuple[int, ...]) -> None:
        """Create the class token and the position embeddings for patches of this `shape`."""
        self.token = self.add_weight((1, 1, shape[-1]), "zeros", name="token")
        self.positions = self.add_weight((1, shape[1] + 1, shape[-1]), "zeros", name="positions")

    def call(self, patches: Tensor) -> Tensor:
        """Return `patches` with the class token prepended and the position embeddings added."""
        token = ops.zeros_like(patches[:, :1]) + self.token
        return ops.concatenate([token, patches], axis=1) + self.positions


@saveable
class ClassToken(keras.Layer):
    """A transformer's class token as its feature vector."""

    def call(self, tokens: Tensor) -> Tensor:
        """Return the first of `tokens`."""
        return tokens[:, 0]


@saveable
class TokenGrid(keras.Layer):
    """A transformer's patch tokens as a feature map."""

    def call(self, tokens: Tensor) -> Tensor:
        """Return `tokens` as a square feature map, without the class token that may precede the patches."""
        side = math.isqrt(tokens.shape[1])
        return ops.reshape(tokens[:, -side * side :], (-1, side, side, tokens.shape[2]))


@saveable
class VisibleCells(keras.Layer):
    """Weights each cell of a feature map by the fraction of it inside `outline`, a polygon in relative coordinates.

    Cells over a blanked region are not zero: EfficientNet-B3's corner cell can outweigh all the others.
    """

    def __init__(self, outline: Sequence[Sequence[float]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.outline = np.array(outline)

    def build(self, shape: tuple[int, ...]) -> None:
        """Compute the cell weights for maps of this `shape`."""
        mask = cv2.fillPoly(np.zeros((512, 512), np.float32), [np.rint(512 * self.outline).astype(np.int32)], 1)
        self.cell_weights = cv2.resize(mask, (shape[2], shape[1]), interpolation=cv2.INTER_AREA)[..., None]

    def call(self, features: Tensor) -> Tensor:
        """Return the weighted map `features`."""
        return features * self.cell_weights


@saveable
class AverageAndMax(keras.Layer):
    """The two poolings of a feature map that channel attention reads."""

    def call(self, features: Tensor) -> Tensor:
        """Return the average and the maximum of each channel of the map `features`, as (batch, 2, channels)."""
        return ops.stack([ops.mean(features, axis=(1, 2)), ops.max(features, axis=(1, 2))], axis=1)


@saveable
class Summary(keras.Layer):
    """A branch's output as a feature vector."""

    def call(self, features: Tensor) -> Tensor:
        """Return one value per channel of `features`: a vector, an `AverageAndMax` pair or a feature map."""
        if len(features.shape) == 4:
            return ops.mean(features, axis=(1, 2))
        return features[:, 0] if len(features.shape) == 3 else features
