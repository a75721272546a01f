"""Concealment of images whose header declares burned-in text. No detector is certain to find all of such text."""

import cv2
import numpy as np

CELL_COUNT = 16  # along the longer side
CONCEALMENT_NOTE = (
    "Images whose DICOM header declares burned-in text (BurnedInAnnotation=YES) are blurred here, with their maps, "
    "so that no name can be read."
)
RETOUCHING_CAPTION = "Burned-in text and glints are painted over for display, which can smudge tissue."


def blur_beyond_legibility(image: np.ndarray) -> np.ndarray:
    """Return `image`, or a map of it, at the same size but with only `CELL_COUNT` cells of detail across."""
    height, width = image.shape[:2]
    grid_size = [max(round(CELL_COUNT * length / max(height, width)), 1) for length in (width, height)]
    return cv2.resize(cv2.resize(image, grid_size, interpolation=cv2.INTER_AREA), (width, height))
