"""The definition of one member of an ensemble, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from common.models.registry import Backbone, Scaling

Loss = Literal["cross-entropy", "focal", "hinge"]
Pooling = Literal["vector", "average_and_max", "map"]
# Computes the logits from the branches' outputs and the number of classes.
Head = Callable[[list[Any], int], Any]
Augmentation = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Branch:
    """A backbone, and how a member uses it."""

    backbone: Backbone
    tuned_layers: int | Literal["all"] = 0  # how many of its last layers are trained
    pooling: Pooling = "vector"
    scaling: Scaling | None = None  # None: what the backbone's weights expect
    visible: tuple[tuple[float, float], ...] = ()  # the polygon outside which preprocessing blanks the image, if any


@dataclass(frozen=True)
class Schedule:
    """The hyperparameters of a member's training."""

    epochs: int
    batch_size: int
    learning_rate: float
    optimizer: Literal["Adam", "AdamW"] = "Adam"
    loss: Loss = "cross-entropy"
    monitor: Literal["val_loss", "val_accuracy"] = "val_loss"
    patience: int | None = None  # stop after this many epochs without a better `monitor`
    plateau: int | None = None  # halve the learning rate after this many epochs without a better val_loss


@dataclass(frozen=True)
class Member:
    """One network of an ensemble: backbones that read the same image, and a head that joins their outputs.

    Example:
        >>> from common.models.heads import logits
        >>> from common.models.registry import find_backbone
        >>> branch = Branch(find_backbone("resnet18", prefer_hub=True))
        >>> member = Member("linear", (branch,), lambda outputs, n: logits(outputs[0], n), Schedule(30, 32, 1e-3))
        >>> member.branches[0].backbone.name
        'resnet18'
    """

    name: str
    branches: tuple[Branch, ...]
    head: Head
    schedule: Schedule
    augment: Augmentation | None = None  # with it, a frozen trunk runs in every epoch instead of once
