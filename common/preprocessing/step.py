"""A paper's preprocessing as plain data, so that a run can store it and apply it again."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, JsonValue

from common.code_digest import compute_code_digest
from common.components import find_component, identify_component
from common.errors import InputError
from common.files import compute_digest

NO_STEP = "none"


class Preprocessing(BaseModel):
    """A registered step with its options. It changes the values of pixels but not their positions, so maps stay valid.

    A step is a function from one uint8 RGB image and the options to an image of the same shape, from 0 to 255, or a
    class that takes the options and whose instances are such functions. A step that blanks a fixed region has an
    attribute `transform_visible_region`, a function that applies a flip or a rotation and keeps that region blank.

    Attributes:
        kind: The step's registered name. The constructor also takes the step itself.
        options: Its keyword arguments, as JSON values.

    Example:
        >>> images = np.zeros((2, 32, 32, 3), np.uint8)
        >>> Preprocessing(kind="fusion", options={"gamma": 0.8})(images).shape
        (2, 32, 32, 3)
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str = NO_STEP
    options: dict[str, JsonValue] = {}

    def __init__(self, kind: Any = NO_STEP, **fields: Any) -> None:
        super().__init__(kind=kind if isinstance(kind, str) else identify_component(kind).name, **fields)

    @property
    def step(self) -> Any:
        """The registered function or class, or None."""
        return None if self.kind == NO_STEP else find_component(self.kind).value

    @property
    def hides_pixels(self) -> bool:
        """Whether the step blanks a fixed region of every image."""
        return hasattr(self.step, "transform_visible_region")

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Return the batch `images` with the step applied to each."""
        if (step := self.step) is None:
            return images
        function = step(**self.options) if isinstance(step, type) else partial(step, **self.options)
        outputs = np.stack([function(image.copy()) for image in images])
        if outputs.shape != images.shape:
            raise InputError(f"The step {self.kind!r} must keep the shape {images.shape[1:]}; got {outputs.shape[1:]}.")
        return outputs

    def compute_visible_mask(self, size: Sequence[int]) -> np.ndarray | None:
        """Return the pixels that are not blanked in an image of `size` (height, width), or None if none is blanked."""
        return self(np.full((1, *size, 3), 255, np.uint8))[0].any(axis=-1) if self.hides_pixels else None

    def transform_images(self, prepared: np.ndarray, transform: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return the `prepared` images after `transform`, such as a flip. A blanked region stays where it is."""
        return self.step.transform_visible_region(prepared, transform) if self.hides_pixels else transform(prepared)

    def compute_digest(self) -> str:
        """Return a cache key that covers the options and the code."""
        transform = getattr(self.step, "transform_visible_region", None)
        version = self.step and find_component(self.kind).version
        return compute_digest(self.model_dump(), version, compute_code_digest(__name__, self.step, transform))
