"""Selection of the images to explain."""

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from common.data.dataset import Dataset
from common.xai.system import BATCH_SIZE, System


def sample_balanced_indices(rows: pd.DataFrame, count: int, seed: int) -> np.ndarray:
    """Sample rows round-robin over the classes, and within a class over the subjects.

    Args:
        rows: Rows of a data set. Their order does not affect the result.
        count: The maximum number of rows.
        seed: The random seed.

    Returns:
        The index labels of the sampled rows.
    """
    shuffled = rows.sort_values("digest", kind="stable").sample(frac=1, random_state=np.random.default_rng(seed))
    for columns in (["label", "subject"], ["label"]):
        shuffled = shuffled.iloc[np.argsort(shuffled.groupby(columns).cumcount().to_numpy(), kind="stable")]
    return shuffled.index[:count].to_numpy()


def add_predictions(system: System, dataset: Dataset, indices: np.ndarray) -> pd.DataFrame:
    """Return the rows of `dataset` at `indices`, with the class that `system` predicts as the column `predicted`."""
    batches = (dataset.pixels(indices[batch]) for batch in gen_batches(len(indices), BATCH_SIZE))
    probabilities = np.vstack([system.predict_probabilities(images, ["final"])["final"] for images in batches])
    return dataset.rows.loc[indices].assign(predicted=np.take(system.classes, probabilities.argmax(axis=1)))
