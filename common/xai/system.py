"""The interface through which an explainer uses a trained run."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from common.backend import keras
from common.models.engine import Precision

BATCH_SIZE = 32  # images in memory at once, however many there are to explain or perturb


class System(Protocol):
    """Members, and the ensembles built on them. `images` are uint8 (n, size, size, 3), before preprocessing."""

    classes: list[str]
    members: list[str]
    ensembles: list[str]  # "final" among them

    def prepare(self, images: np.ndarray) -> np.ndarray:
        """Return `images` after preprocessing, such as fusion or masking, which never moves a pixel."""

    def compute_visible_mask(self, size: Sequence[int]) -> np.ndarray | None:
        """Return the pixels that `prepare` does not blank, as bool of shape `size`, or None if it blanks none."""

    def predict_probabilities(self, images: np.ndarray, models: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """Return the probabilities of `images` for each of `models`; by default, every member and ensemble."""

    def copy_with_precision(self, precision: Precision) -> "System":
        """Return a system that runs the same models at `precision`, or this one if that would change nothing."""

    def network(self, member: str) -> keras.Model:
        """Return the Keras model of `member`, from preprocessed float32 images to probabilities."""

    def get_taps(self, member: str) -> dict[str, keras.Layer]:
        """Return the layer that Grad-CAM reads in each branch of `member`. If empty, the layers are inferred."""

    def compute_sensitivity(self, ensemble: str, images: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by member, the slope of `ensemble`'s probability of `targets` by the member's, for `images`."""

    def find_anatomy(self, images: np.ndarray) -> np.ndarray:
        """Return the foreground masks of `images`, as bool (n, size, size)."""

    def prepare_for_display(self, image: np.ndarray) -> np.ndarray:
        """Return `image` as it may be displayed, with burned-in text hidden."""
