"""Building blocks of the papers' classification heads."""

from collections.abc import Sequence

from common.backend import keras
from common.models.layers import Tensor


def dense_layers(x: Tensor, layers: Sequence[tuple[int, float]], *, batch_norm: bool = False, l2: float = 0) -> Tensor:
    """Apply a stack of fully connected ReLU layers.

    Args:
        x: Features of shape (batch, features).
        layers: The number of units and the dropout rate of each layer.
        batch_norm: Whether batch normalisation follows each layer.
        l2: The L2 penalty on the kernels.

    Returns:
        The last layer's output.

    Example:
        >>> dense_layers(keras.Input((64,)), [(32, 0.5), (16, 0.0)]).shape
        (None, 16)
    """
    penalty = keras.regularizers.L2(l2) if l2 else None
    for units, dropout in layers:
        x = keras.layers.Dense(units, activation="relu", kernel_regularizer=penalty)(x)
        if batch_norm:
            # Keras's default momentum averages over more steps than training on a small data set takes.
            x = keras.layers.BatchNormalization(momentum=0.9)(x)
        if dropout:
            x = keras.layers.Dropout(dropout)(x)
    return x


def standardise_features(x: Tensor) -> Tensor:
    """Return `x` with zero mean and unit variance per feature. A head on frozen features then converges much faster."""
    return keras.layers.BatchNormalization(momentum=0.8, center=False, scale=False, epsilon=1e-4)(x)


def logits(x: Tensor, classes: int, l2: float = 0.0) -> Tensor:
    """Return float32 logits for `classes` classes from the features `x`, with an `l2` penalty on the kernel.

    Example:
        >>> logits(keras.Input((64,)), 3).shape
        (None, 3)
    """
    penalty = keras.regularizers.L2(l2) if l2 else None
    return keras.layers.Dense(classes, kernel_regularizer=penalty, dtype="float32")(x)
