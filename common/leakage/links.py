"""Links between images that are copies of each other, or neighbouring slices of one subject.

No fixed similarity identifies a subject: registered volumes are all similar, and video frames are not. So a match is
compared with each image's background similarity, which is that of a lower-ranked match.
"""

import io
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
from scipy import sparse

from common.cache import CacheNamespace
from common.code_digest import compute_code_digest
from common.console import track_progress
from common.data.dataset import Dataset
from common.files import compute_digest
from common.io.pixel_store import compute_resize_digest
from common.leakage.fingerprint import SHAPE, SIZE, compute_fingerprint, find_nearest

BACKGROUND_RANK, WIDE_BACKGROUND_RANK = 16, 128  # beyond a slice's neighbours, which are about three on each side
MIN_MARGIN, MIN_WIDE_MARGIN = 0.35, 0.7
MIN_SIMILARITY = 0.5
COPY_SIMILARITY = 0.96  # slices a millimetre apart stay below this
COPY_DIFFERENCE = 0.03  # and their thumbnails differ by more than this fraction of their standard deviation
THUMBNAIL_SIZE = 32


class ImageComparison(NamedTuple):
    """The comparison of a data set's distinct images, which are indexed in order of digest."""

    thumbnails: np.ndarray  # uint8 greyscale of shape (images, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    links: pd.DataFrame  # a, b, similarity, margin, is_copy


def compare_images(dataset: Dataset) -> ImageComparison:
    """Return the thumbnails of the distinct images in `dataset` and the links between them. The result is cached."""
    versions = compute_code_digest(__name__, compute_fingerprint.__module__), compute_resize_digest(), np.__version__
    cache, key = CacheNamespace("comparisons"), compute_digest(versions, dataset.size, sorted(set(dataset.rows.digest)))
    if entry := cache.read_entry(key):
        arrays = np.load(io.BytesIO(entry))
        return ImageComparison(arrays["thumbnails"], pd.DataFrame(arrays["links"]))
    fingerprints, thumbnails = read_fingerprints(dataset)
    links = _find_links(fingerprints)
    is_similar = [_are_thumbnails_equal(thumbnails[a], thumbnails[b]) for a, b in zip(links.a, links.b, strict=True)]
    links["is_copy"] = (links.similarity >= COPY_SIMILARITY) | np.array(is_similar, bool)
    np.savez(buffer := io.BytesIO(), thumbnails=thumbnails, links=links.to_records(index=False))
    cache.write_entry(key, buffer.getvalue())
    return ImageComparison(thumbnails, links)


def get_image_indices(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each distinct image's first row in `rows`, and the index of each row's distinct image."""
    return np.unique(pd.factorize(rows.digest, sort=True)[0], return_index=True, return_inverse=True)[1:]


def read_fingerprints(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the fingerprint and the thumbnail of each distinct image in `dataset`."""
    first_rows, _ = get_image_indices(dataset.rows)
    fingerprints = np.empty((len(first_rows), *SHAPE), np.float32)
    thumbnails = np.empty((len(first_rows), THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8)
    for index, row_index in enumerate(track_progress(first_rows, "Searching for copies")):
        grey = cv2.cvtColor(dataset.pixels([row_index])[0], cv2.COLOR_RGB2GRAY).astype(np.float32)
        grey = cv2.resize(grey, (SIZE, SIZE), interpolation=cv2.INTER_AREA)
        fingerprints[index] = compute_fingerprint(grey)
        thumbnails[index] = cv2.resize(grey, thumbnails.shape[1:], interpolation=cv2.INTER_AREA).round()
    return fingerprints, thumbnails


def compute_similarity_margin(similarity: np.ndarray, background_similarity: np.ndarray) -> np.ndarray:
    """Compute the normalised margin of each match.

    Args:
        similarity: Correlation of each image pair, at most 1.
        background_similarity: Correlation of each image with a lower-ranked match.

    Returns:
        The margins: 0 where `similarity` equals `background_similarity`, 1 where it equals 1.
    """
    return (similarity - background_similarity) / np.maximum(1 - background_similarity, 1e-3)


def find_components(links: pd.DataFrame, image_count: int) -> np.ndarray:
    """Return the index of the connected component of each of `image_count` images, with `links` as edges."""
    graph = sparse.coo_array((np.ones(len(links)), (links.a, links.b)), shape=(image_count, image_count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _are_thumbnails_equal(a: np.ndarray, b: np.ndarray) -> bool:
    """Compression removes much of a smooth image's fine detail, but leaves its thumbnail almost unchanged."""
    flips = (b, *(cv2.flip(b, axis) for axis in (0, 1, -1)))
    return min(cv2.norm(a, flipped, cv2.NORM_L1) for flipped in flips) < COPY_DIFFERENCE * a.std() * a.size


def _find_links(fingerprints: np.ndarray) -> pd.DataFrame:
    """Link the images that have a fingerprint.

    Augmented data sets hold many copies of each image. These raise its background similarity and hide its
    neighbouring slices, so the search is then repeated without the copies.
    """
    indices = np.flatnonzero(fingerprints.any(axis=(1, 2)))
    links = _find_links_among(fingerprints, indices)
    copies = links[links.similarity >= COPY_SIMILARITY]
    if np.bincount(np.r_[copies.a, copies.b]).max(initial=0) > BACKGROUND_RANK // 4:
        links = pd.concat([links, _find_links_among(fingerprints, np.setdiff1d(indices, copies.b))])
    return links.drop_duplicates(["a", "b"], keep="last", ignore_index=True)


def _find_links_among(fingerprints: np.ndarray, indices: np.ndarray) -> pd.DataFrame:
    """Link the images at `indices`. Every image is its own match at rank 0.

    Two kinds of match get their margin from the background at WIDE_BACKGROUND_RANK. Among many repeats, as in a time
    series, no match has a margin over the next ones, but all have one over that. And the close matches of a copy may
    be further copies.
    """
    count = len(indices)
    fingerprints = fingerprints[indices] if count < len(fingerprints) else fingerprints
    matches, ranked_similarities = find_nearest(fingerprints, fingerprints, min(WIDE_BACKGROUND_RANK + 1, count))
    matches, similarity = matches[:, : BACKGROUND_RANK + 1], ranked_similarities[:, : BACKGROUND_RANK + 1]
    queries, is_copy = np.arange(count)[:, None], similarity >= COPY_SIMILARITY

    def compute_margins(rank: int) -> np.ndarray:
        rank = min(rank, count // 2 + 1)
        background = ranked_similarities[:, rank] if rank < count else np.zeros(count, np.float32)
        return compute_similarity_margin(similarity, np.maximum(background[queries], background[matches]))

    margins, wide_margins = compute_margins(BACKGROUND_RANK), compute_margins(WIDE_BACKGROUND_RANK)
    has_margin = (similarity >= MIN_SIMILARITY) & (margins >= MIN_MARGIN) & (matches != queries)
    is_repeat = ~has_margin.any(axis=1, keepdims=True) & (wide_margins >= MIN_WIDE_MARGIN)
    is_link = (has_margin | is_repeat | is_copy) & (matches != queries)
    a, b = indices[np.minimum(queries, matches)], indices[np.maximum(queries, matches)]
    columns = {"a": a, "b": b, "similarity": similarity, "margin": np.where(is_repeat | is_copy, wide_margins, margins)}
    return pd.DataFrame({name: values[is_link] for name, values in columns.items()}).drop_duplicates(["a", "b"])
