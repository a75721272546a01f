"""Any Keras classifier, as a system of one member."""

import copy
from collections.abc import Sequence
from typing import Self

import cv2
import numpy as np

from common.backend import keras
from common.models.engine import Precision, resolve_precision
from common.preprocessing.anatomy import compute_anatomy_masks
from common.xai.methods import Options
from common.xai.runner import Runner
from common.xai.trace import Trace

MEMBER_NAME = "model"


class StandaloneModel(Runner):
    """A runner that implements `System`. Its images are on the scale that the model takes."""

    def __init__(self, trace: Trace, options: Options, pass_count: int) -> None:
        super().__init__(trace, options, pass_count)
        self.members, self.ensembles = [MEMBER_NAME], list[str]()
        self.classes = [f"class {index}" for index in range(trace.scores["probabilities"].shape[1])]

    def prepare(self, images: np.ndarray) -> np.ndarray:
        """Return `images` unchanged."""
        return images

    def predict_probabilities(self, images: np.ndarray, models: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """Return the only member's probabilities of `images`, whatever `models` names."""
        return {MEMBER_NAME: self.run_head(images, np.zeros(len(images), int))[0]}

    def copy_with_precision(self, precision: Precision) -> Self:
        """Return a copy that runs at `precision`, or this object if it is not compiled or has that precision."""
        if not self._compiled_trunk or resolve_precision(precision) == self._precision:
            return self
        other = copy.copy(self)
        other._precision, other._last_pass = resolve_precision(precision), (None, [])
        return other

    def network(self, member: str) -> keras.Model:
        """Return the model, which is the only `member`."""
        return self.trace.model

    def get_taps(self, member: str) -> dict[str, keras.Layer]:
        """Return no layers, so that those of `member` are inferred."""
        return {}

    def compute_sensitivity(self, ensemble: str, images: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
        """Return 1 for each of `images`, whatever the `ensemble` and `targets`."""
        return {MEMBER_NAME: np.ones(len(images))}

    def compute_visible_mask(self, size: Sequence[int]) -> None:
        """Return None, since no pixel is blanked at any `size`."""

    def find_anatomy(self, images: np.ndarray) -> np.ndarray:
        """Return the foreground masks of `images`. A volume's slices are stacked, so that they share one threshold."""
        rgb = np.stack([self.prepare_for_display(image) for image in images])
        return compute_anatomy_masks(rgb.reshape(len(images), -1, *rgb.shape[-2:])).reshape(images.shape[:-1])

    def prepare_for_display(self, image: np.ndarray) -> np.ndarray:
        """Return `image` as uint8 RGB, rescaled to the full range."""
        rgb = image if image.shape[-1] == 3 else image.mean(axis=-1, keepdims=True).repeat(3, axis=-1)
        rows = rgb.reshape(-1, *rgb.shape[-2:])
        return cv2.normalize(rows, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U).reshape(rgb.shape)
