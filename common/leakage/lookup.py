"""The score of a nearest-neighbour classifier on raw pixels, which shows how much a split inflates accuracy."""

import numpy as np
import pandas as pd

from common.data.plan import Split, get_predefined_test_mask, make_plan
from common.errors import InputError

FOLD_COUNT = 5
MAX_QUERY_COUNT = 5000  # more would not change the score by a percentage point
_QUERY_BLOCK_SIZE = 256


def compute_lookup_scores(rows: pd.DataFrame, thumbnails: np.ndarray) -> dict[str, dict[str, float] | None]:
    """Score the prediction of each test image's label from the nearest training image.

    Args:
        rows: The rows of a data set. Those without a label are ignored.
        thumbnails: An image for each row.

    Returns:
        The accuracy and balanced accuracy under the splits "given", "image" and "subject", or None for a split
        that the data does not allow.
    """
    rows = rows.assign(row_index=np.arange(len(rows))).query("label != ''")
    rows = rows.sort_values(["digest", "label", "subject"], ignore_index=True)  # makes ties deterministic
    pixels = thumbnails.reshape(len(thumbnails), -1)[rows.row_index].astype(np.float32) - 128
    predefined_test = np.flatnonzero(get_predefined_test_mask(rows))
    splits = {"given": [predefined_test] if len(predefined_test) else []}
    splits |= {"image": _list_test_sets(rows, "image"), "subject": _list_test_sets(rows, "subject")}
    return {name: _score_lookup(rows.label.to_numpy(), pixels, test_sets) for name, test_sets in splits.items()}


def _list_test_sets(rows: pd.DataFrame, split: Split) -> list[np.ndarray]:
    try:
        return [fold.test for fold in make_plan(rows, split, folds=FOLD_COUNT, test=0, held_out=0, seed=0)]
    except InputError:  # too few rows or subjects to cross-validate
        return []


def _score_lookup(labels: np.ndarray, pixels: np.ndarray, test_sets: list[np.ndarray]) -> dict[str, float] | None:
    if not test_sets or len(set(labels)) < 2:
        return None
    half_squared_norms, outcomes = np.einsum("ij,ij->i", pixels, pixels) / 2, []
    for test_indices in test_sets:
        penalties = half_squared_norms.copy()
        penalties[test_indices] = np.inf
        queries = test_indices[: MAX_QUERY_COUNT // len(test_sets)]  # in order of digest, which is a random order
        for block in np.split(queries, range(_QUERY_BLOCK_SIZE, len(queries), _QUERY_BLOCK_SIZE)):
            neighbours = np.argmax(pixels[block] @ pixels.T - penalties, axis=1)
            outcomes.append(pd.Series(labels[block] == labels[neighbours], index=labels[block]))
    correct = pd.concat(outcomes)
    return {"accuracy": float(correct.mean()), "balanced_accuracy": float(correct.groupby(level=0).mean().mean())}
