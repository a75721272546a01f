"""Recognising a run's training images, and their subjects, in other data, without storing the images."""

import hashlib

import numpy as np
import pandas as pd

from common.data.dataset import Dataset
from common.leakage import links
from common.leakage.fingerprint import SHAPE, find_nearest
from common.leakage.groups import assign_groups

BITS_PER_PART = 256
# Stricter than for grouping: bits are a noisy measure, and one match excludes all images of a subject.
MIN_SIMILARITY, MIN_MARGIN = 0.65, 0.5


def compute_signatures(dataset: Dataset) -> np.ndarray:
    """Compute the signs of random projections of each image's fingerprint (Charikar 2002).

    Args:
        dataset: The images to recognise later.

    Returns:
        uint8 of shape (distinct signatures, 128), sorted.
    """
    return np.unique(_compute_image_signatures(dataset), axis=0)


def match_signatures(dataset: Dataset, signatures: np.ndarray) -> np.ndarray:
    """Find the rows that are copies or neighbouring slices of a signed image, or have the subject of such a row.

    Args:
        dataset: The rows to check. No other images are read, so a subset of a large data set is cheap.
        signatures: The result of `compute_signatures`.

    Returns:
        A boolean mask of the rows.
    """
    if not len(signatures):
        return np.zeros(len(dataset), bool)
    rank = min(links.BACKGROUND_RANK, len(signatures) // 2)
    queries = _unpack_signatures(_compute_image_signatures(dataset))
    similarities = np.sin(np.pi / 2 * find_nearest(queries, _unpack_signatures(signatures), rank + 1)[1])
    best, background = similarities[:, 0], similarities[:, rank]
    has_margin = (best >= MIN_SIMILARITY) & (links.compute_similarity_margin(best, background) >= MIN_MARGIN)
    is_match = (has_margin | (best >= links.COPY_SIMILARITY))[links.get_image_indices(dataset.rows)[1]]
    if is_match.all() or not is_match.any():  # grouping would change nothing
        return is_match
    subjects = assign_groups(dataset.rows, links.compare_images(dataset)).subject.to_numpy()
    return pd.Series(is_match).groupby(subjects).transform("any").to_numpy()


def _compute_image_signatures(dataset: Dataset) -> np.ndarray:
    """Return each distinct image's signature. Stored runs depend on RandomState, whose stream NumPy never changes."""
    fingerprints, digests = links.read_fingerprints(dataset)[0], sorted(set(dataset.rows.digest))
    directions = np.random.RandomState(0).standard_normal((SHAPE[1], BITS_PER_PART)).astype(np.float32)
    signs = fingerprints.reshape(-1, SHAPE[1]) @ directions > 0
    signatures = np.packbits(signs.reshape(len(fingerprints), -1), axis=1)
    for index in np.flatnonzero(~fingerprints.any(axis=(1, 2))):  # no fingerprint, so only an exact copy matches
        signatures[index] = list(hashlib.shake_128(digests[index].encode()).digest(signatures.shape[1]))
    return signatures


def _unpack_signatures(signatures: np.ndarray) -> np.ndarray:
    """Return unit vectors in the four parts of a fingerprint, so that `find_nearest` matches their flips too."""
    signs = np.unpackbits(signatures, axis=1).astype(np.float32) * 2 - 1
    return (signs / signs.shape[1] ** 0.5).reshape(len(signatures), SHAPE[0], BITS_PER_PART)
