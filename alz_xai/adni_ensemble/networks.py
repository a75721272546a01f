"""The custom CNN and the heads of Algorithms 2 to 4, with how each member trains."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from common.backend import keras
from common.models.heads import dense_layers
from common.models.layers import Tensor

CNN_TAP = "last_fine_convolution"


def build_custom_cnn(size: int, width: int = 32, shrink: int = 1) -> keras.Model:
    """Return Algorithm 2's blocks for images of `size`, made `shrink` times smaller. The first has `width` filters."""
    x = image = keras.Input((size, size, 3))
    if shrink > 1:
        x = keras.layers.AveragePooling2D(shrink)(x)
    for block in range(count_cnn_blocks(size // shrink)):
        is_tap = 9 <= x.shape[1] < 20  # the blocks after it are too coarse for a heat map
        x = keras.layers.Conv2D(width * 2**block, 3, activation="relu", name=CNN_TAP if is_tap else None)(x)
        x = keras.layers.MaxPooling2D()(x)
    return keras.Model(image, x)


def count_cnn_blocks(size: int) -> int:
    """Return six, or as many blocks as an image of `size` allows: each takes a side of n to (n - 2) // 2."""
    return min(6, int(math.log2((size + 2) / 3)))


def apply_cnn_head(x: Tensor) -> Tensor:
    """Apply the custom CNN's dense layers to the feature map `x`."""
    return dense_layers(keras.layers.Flatten()(x), [(512, 0), (512, 0), (256, 0), (128, 0.5)])


def apply_dense_head(x: Tensor) -> Tensor:
    """Apply the dense layers of MobileNetV2 and ResNet50 to the features `x`."""
    return dense_layers(x, [(1024, 0.5), (512, 0.5), (256, 0.3)])


def apply_normalised_head(x: Tensor) -> Tensor:
    """Apply the dense layers of EfficientNet and DenseNet, with batch normalisation, to the features `x`."""
    return dense_layers(x, [(1024, 0.5), (512, 0.5), (256, 0.3)], batch_norm=True)


def apply_vgg_head(x: Tensor) -> Tensor:
    """Apply VGG19's dense layers to the features `x`."""
    return dense_layers(x, [(4096, 0.5), (2048, 0.5), (1024, 0.5), (512, 0.5), (256, 0.3)], batch_norm=True)


def apply_vit_head(x: Tensor) -> Tensor:
    """Apply the ViT's dense layers to the class token `x`."""
    x = dense_layers(keras.layers.LayerNormalization(epsilon=1e-6)(x), [(1024, 0.5)], batch_norm=True, l2=1e-3)
    return dense_layers(x, [(512, 0.5)], batch_norm=True)


@dataclass(frozen=True)
class Design:
    """One member's head and training."""

    head: Callable[[Tensor], Tensor] = apply_normalised_head
    tuned_layers: int = 20
    learning_rate: float = 1e-4
    optimizer: Literal["Adam", "AdamW"] = "Adam"
    monitor: Literal["val_loss", "val_accuracy"] = "val_loss"
    plateau: int | None = None


# A backbone that the paper does not name gets the default design.
DESIGNS = {
    "cnn": Design(apply_cnn_head, learning_rate=1e-3),
    "mobilenetv2": Design(apply_dense_head, tuned_layers=0, learning_rate=1e-3),
    "vgg19": Design(apply_vgg_head, tuned_layers=0, learning_rate=1e-3),
    "resnet50": Design(apply_dense_head),
    "efficientnetb0": Design(),
    "densenet201": Design(),
    # Algorithm 4's last ten layers: eight encoder blocks, the final norm, and the class token's selection.
    "vit-b16": Design(apply_vit_head, tuned_layers=9, optimizer="AdamW", monitor="val_accuracy", plateau=5),
}
