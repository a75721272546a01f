"""Reading the frames of one file, outside any data set."""

from typing import Any

import numpy as np

from common.data.domain import get_domain
from common.errors import InputError
from common.io import memory
from common.io.images import read_frames


def read_image(path: Any) -> np.ndarray:
    """Read every frame of a file as a viewer displays it.

    Args:
        path: A raster image, or a DICOM, NIfTI or Analyze file. The frames of a volume are its stored slices.
            Also an array or a PIL image, or a batch or a list of one size, whose images are the frames.

    Returns:
        uint8 of shape (frames, height, width, 3).

    Raises:
        InputError: If the file is missing or cannot be decoded.

    Example:
        >>> import xaimed
        >>> from PIL import Image
        >>> Image.radial_gradient("L").save("gradient.png")
        >>> xaimed.read_image("gradient.png").shape
        (1, 256, 256, 3)
    """
    images = [read_frames(name, get_domain(None)) for name in memory.store_inputs(path)]
    if len(sizes := {image.shape[1:3] for image in images}) != 1:
        raise InputError(f"path must hold one or more images of one size; got the sizes {sorted(sizes)}.")
    return images[0] if len(images) == 1 else np.concatenate(images)
