"""An image's fine detail as a unit vector, and the search for the most similar such vectors.

Outline and brightness are common to all subjects of one acquisition protocol, so both are removed.
The remainder, such as the folds of the cortex, is specific to a subject and survives resizing and JPEG compression.
"""

import cv2
import numpy as np

from common.console import track_progress

SIZE = 64
FREQUENCY_COUNT = 48  # the lowest along each axis; compression alters the rest
SHAPE = (4, (FREQUENCY_COUNT // 2) ** 2)
MIN_DETAIL = 0.06  # a few edges on an empty frame, as in the outermost slice of a volume, are alike in all subjects
MIN_CONTRAST = 0.25  # grey levels; weaker detail is rounding error
SIMILARITY_BLOCK_SIZE = 2**23

# Attenuates the margin, where a device draws the same border and text on every image.
_RADIUS = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, SIZE, dtype=np.float32)] * 2))
_WINDOW = np.clip((1.05 - _RADIUS) / 0.3, 0, 1)


def compute_fingerprint(thumbnail: np.ndarray) -> np.ndarray:
    """Compute the cosine transform of a thumbnail's detail.

    A flip only negates the odd frequencies along its axis. So the coefficients are stored in four parts,
    by the parity of their row and column, and one comparison serves for every flip.

    Args:
        thumbnail: float32 greyscale of shape (SIZE, SIZE).

    Returns:
        An array of shape SHAPE with unit norm, or zeros if there is too little detail to distinguish subjects.
    """
    detail = thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), 0.7)
    contrast = np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 1.5))
    is_tissue = (contrast > MIN_CONTRAST) & (thumbnail > thumbnail.mean() / 2) & (_WINDOW > 0)
    median_contrast = np.median(contrast[is_tissue]) if is_tissue.any() else np.inf
    normalised_detail = _WINDOW * detail / (contrast + 0.3 * median_contrast + MIN_CONTRAST)
    if np.mean(normalised_detail**2) < MIN_DETAIL:
        return np.zeros(SHAPE, np.float32)
    # The strongest edges are outlines or the device's, which different subjects can have in common.
    spectrum = cv2.dct(normalised_detail / (1 + (contrast / (2 * median_contrast)) ** 4))
    parts = np.stack([spectrum[y:FREQUENCY_COUNT:2, x:FREQUENCY_COUNT:2].ravel() for y in (0, 1) for x in (0, 1)])
    return parts / np.linalg.norm(parts)


def compute_similarities(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the correlation of each fingerprint in `queries` with each in `references`, at the best of four flips."""
    even, odd_columns, odd_rows, odd = (queries[:, part] @ references[:, part].T for part in range(4))
    unmirrored = even + odd_columns + np.abs(odd_rows + odd)
    return np.maximum(unmirrored, even - odd_columns + np.abs(odd_rows - odd), out=unmirrored)


def find_nearest(queries: np.ndarray, references: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and similarities of the `count` best `references` for each of `queries`, best first."""
    indices, similarities = np.empty((len(queries), count), int), np.empty((len(queries), count), np.float32)
    step = max(1, SIMILARITY_BLOCK_SIZE // max(1, len(references)))
    for start in track_progress(range(0, len(queries), step), "Comparing images", unit="block"):
        block = slice(start, start + step)
        block_similarities = compute_similarities(queries[block], references)
        indices[block] = np.argpartition(block_similarities, -count)[:, -count:]
        similarities[block] = np.take_along_axis(block_similarities, indices[block], axis=1)
    order = np.argsort(-similarities, kind="stable")
    return np.take_along_axis(indices, order, axis=1), np.take_along_axis(similarities, order, axis=1)
