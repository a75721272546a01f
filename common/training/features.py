"""The feature store: a frozen trunk runs once per image, and its output is cached."""

import math
from functools import cached_property, partial

import numpy as np

from common.cache import CacheNamespace
from common.code_digest import compute_code_digest
from common.console import track_progress
from common.data.dataset import Dataset
from common.files import compute_digest
from common.models.engine import Forward, Precision, compile_once, resolve_precision
from common.models.network import Chain
from common.preprocessing.augmentation import flip_images
from common.preprocessing.step import Preprocessing

BATCH_SIZE = 64
MAX_IN_MEMORY_BYTES = 256e6


class FeatureStore:
    """One trunk's outputs for one flipped view of a data set, indexed by row.

    Cache keys cover the image's content, the preprocessing, the view, the trunk with its weights, and the precision.
    """

    def __init__(self, chain: Chain, dataset: Dataset, step: Preprocessing, view: int, precision: Precision) -> None:
        self.chain, self.dataset, self.preprocessing, self.view_number = chain, dataset, step, view
        self.precision, self.keys = resolve_precision(precision), dataset.rows.digest.to_list()
        code_digest = compute_code_digest(__name__, "common.io.pixel_store", flip_images)
        key = compute_digest(chain.trunk_key, step.compute_digest(), view, self.precision, code_digest)
        self.namespace = CacheNamespace(f"features-{key}")
        self.row_bytes = 4 * math.prod(chain.trunk_shape)

    def find_missing_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return those of `rows` whose features are not cached."""
        return rows[[not self.namespace.has_entry(self.keys[row]) for row in rows]]

    def store_missing_rows(self, rows: np.ndarray) -> None:
        """Compute the features of those of `rows` that are not cached, with a progress bar."""
        rows = self.find_missing_rows(rows)
        with track_progress(None, f"{self.chain.name}: frozen features", len(rows)) as bar:
            for start in range(0, len(rows), BATCH_SIZE):
                bar.update(len(self.compute_features(rows[start : start + BATCH_SIZE])))

    def compute_features(self, rows: np.ndarray) -> np.ndarray:
        """Compute, cache and return the features of `rows`."""
        images = self.preprocessing(self.dataset.pixels(rows))
        if self.view_number:
            images = self.preprocessing.transform_images(images, partial(flip_images, views=self.view_number))
        features = self.run_trunk(images)[0]
        for row, values in zip(rows, features, strict=True):
            self.namespace.write_entry(self.keys[row], values.tobytes())
        return features

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        fits_in_memory = len(self.keys) * self.row_bytes < MAX_IN_MEMORY_BYTES
        return self._all_features[rows] if fits_in_memory else self._read_features(rows)

    def _read_features(self, rows: np.ndarray) -> np.ndarray:
        features = np.empty((len(rows), *self.chain.trunk_shape), np.float32)
        for values, row in zip(features, rows, strict=True):
            entry = self.namespace.read_entry(self.keys[row])
            stored = np.frombuffer(entry, np.float32) if entry else self.compute_features(np.array([row]))
            values[...] = stored.reshape(values.shape)
        return features

    @cached_property
    def _all_features(self) -> np.ndarray:
        return self._read_features(np.arange(len(self.keys)))

    def run_trunk(self, images: np.ndarray) -> list[np.ndarray]:
        """Return the trunk's outputs for preprocessed `images`, without caching them."""
        return self.trunk(images, self.precision)

    @cached_property
    def trunk(self) -> Forward:
        """The compiled trunk."""
        return compile_once(self.chain.trunk_key, lambda: self.chain.trunk)
