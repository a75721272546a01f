"""The inputs of a member's trainable model: cached features where a branch has a trunk, pixels where it has none."""

from functools import partial
from typing import Any

import numpy as np

from common.backend import tf
from common.data.dataset import Dataset
from common.models.engine import Precision
from common.models.member import Augmentation
from common.models.network import Network
from common.preprocessing.augmentation import flip_images
from common.preprocessing.step import Preprocessing
from common.training.features import FeatureStore


class Inputs:
    """Loads batches for a network's trainable model.

    Args:
        network: The network.
        dataset: The images.
        preprocessing: Applied to each image before any flip or augmentation.
        augment: The random transformation of training images, if any.
        views: The number of flipped views of each image that training samples from.
        precision: The precision of the trunks.
    """

    def __init__(
        self,
        network: Network,
        dataset: Dataset,
        preprocessing: Preprocessing,
        augment: Augmentation | None = None,
        views: int = 1,
        precision: Precision = "fp32",
    ) -> None:
        self.dataset, self.preprocessing, self.augment, self.view_count = dataset, preprocessing, augment, views
        self.shapes = [chain.trunk_shape for chain in network.chains]
        self._branches = [
            [FeatureStore(chain, dataset, preprocessing, v, precision) for v in range(views) if chain.frozen_count]
            for chain in network.chains
        ]
        self.stores = [store for stores in self._branches for store in stores]
        self._pipeline = tf.function(self._build_pipeline, autograph=False)

    def load_batch(self, rows: np.ndarray, random: np.random.Generator | None = None) -> list[np.ndarray]:
        """Return an array of `rows` for each branch. With `random`, each image gets a random view and augmentation."""
        is_augmented = bool(self.augment and random)
        views = random.integers(self.view_count, size=len(rows)) if random else np.zeros(len(rows), int)
        if is_augmented or not all(self._branches):
            pixels = self.preprocessing(self.dataset.pixels(rows))
            if is_augmented or views.any():
                pixels = self.preprocessing.transform_images(pixels, partial(self._augment_images, views, random))
            pixels = pixels.astype(np.float32)
        if is_augmented:  # features of augmented images are never cached, so a frozen trunk runs again
            return [stores[0].run_trunk(pixels)[0] if stores else pixels for stores in self._branches]
        return [_read_cached_features(stores, rows, views) if stores else pixels for stores in self._branches]

    def _augment_images(self, views: np.ndarray, random: Any, images: np.ndarray) -> np.ndarray:
        images = flip_images(images, views)
        return self.augment(images, random) if self.augment else images

    def stream_batches(self, batches: np.ndarray, seed: int | None = None) -> tf.data.Dataset:
        """Load batches in a background thread, ahead of their use.

        Args:
            batches: Row indices of shape (batch count, batch size).
            seed: Seeds the views and the augmentation. With None, there is neither.

        Returns:
            For each batch, a tuple with a tensor for each branch.
        """
        if self.augment and seed is not None:
            for stores in filter(None, self._branches):
                _ = stores[0].trunk  # compiled here, since the loading thread cannot trace a model
        return self._pipeline(batches, tf.constant(seed or 0, tf.int64), seed is not None)

    def _build_pipeline(self, batches: tf.Tensor, seed: tf.Tensor, is_random: bool) -> tf.data.Dataset:
        def load_arrays(seed: np.ndarray, index: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
            return self.load_batch(rows, np.random.default_rng([int(seed), int(index)]) if is_random else None)

        @tf.autograph.experimental.do_not_convert
        def load_tensors(index: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
            arrays = tf.numpy_function(load_arrays, [seed, index, rows], [tf.float32] * len(self.shapes))
            pairs = zip(tf.nest.flatten(arrays), self.shapes, strict=True)
            return tuple(tf.ensure_shape(array, (batches.shape[1], *shape)) for array, shape in pairs)

        options = tf.data.Options()  # tuning a pipeline takes longer than an epoch of a head
        options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
        indexed_batches = tf.data.Dataset.from_tensor_slices((tf.range(batches.shape[0]), batches))
        return indexed_batches.map(load_tensors).prefetch(2).with_options(options)


def _read_cached_features(stores: list[FeatureStore], rows: np.ndarray, views: np.ndarray) -> np.ndarray:
    features = stores[0][rows]
    for view, store in enumerate(stores[1:], start=1):
        features[views == view] = store[rows[views == view]]
    return features
