"""Shortcut learning from an endoscope's overlays: classification with all of the tissue masked."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier

from common.console import track_progress
from common.data.dataset import Dataset
from common.data.plan import Fold
from common.evaluation.bootstrap import label_estimate
from common.evaluation.metrics import estimate_metrics
from common.preprocessing.endoscopy import overlay_mask
from common.runs.results import FINAL, Results

THUMBNAIL_SIZE = 16


def shortcut_scores(
    dataset: Dataset, folds: Sequence[Fold], prepare: Callable[[np.ndarray], np.ndarray]
) -> pd.DataFrame:
    """Score a classifier that sees only the overlays, before and after preprocessing, and by chance.

    Args:
        dataset: Labelled frames.
        folds: The classifier is fitted on each fold's training rows, and scored on its test rows.
        prepare: Preprocesses a batch of images. Overlays are detected again in its output, so a blank region in
            the shape of an overlay still counts.

    Returns:
        Three rows with accuracy and balanced accuracy per image, and their 95% intervals. The chance row always
        predicts the majority class.

    Example:
        >>> from pathlib import Path
        >>> from common.data.dataset import read_dataset
        >>> from common.data.phantoms import write_phantoms
        >>> from common.data.plan import make_plan
        >>> dataset = read_dataset(write_phantoms(Path("overlay-phantoms"), subjects_per_class=4, slices=1))
        >>> folds = make_plan(dataset.rows, "subject", folds=2, test=0.2, held_out=0.2, seed=0)
        >>> shortcut_scores(dataset, folds, lambda images: images)["evidence"].tolist()
        ['overlays, as given', 'overlays, after preprocessing', 'chance']
    """
    before, after = np.zeros((2, len(dataset.rows), THUMBNAIL_SIZE**2 * 4), np.uint8)
    for index in track_progress(range(len(dataset.rows)), "Overlays"):
        batch = dataset.pixels([index])
        before[index], after[index] = _extract_overlays(batch[0]), _extract_overlays(prepare(batch)[0])
    features = {"overlays, as given": before, "overlays, after preprocessing": after, "chance": before[:, :1] * 0}
    folds = [fold for fold in folds if len(fold.test)]
    return pd.DataFrame(
        {"evidence": name, "unit": "image", **_score_features(X, dataset.rows, folds)} for name, X in features.items()
    )


def _extract_overlays(image: np.ndarray) -> np.ndarray:
    """Return a flat thumbnail of the overlays' colours and of their mask."""
    mask = overlay_mask(image)
    channels = np.dstack([image, np.full(mask.shape, 255, np.uint8)]) * mask[..., None]
    return cv2.resize(channels, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA).ravel()


def _score_features(X: np.ndarray, rows: pd.DataFrame, folds: Sequence[Fold]) -> dict[str, float]:
    classes, y = np.unique(rows["label"].to_numpy(str), return_inverse=True)
    classifier = ExtraTreesClassifier(random_state=0)
    predictions = np.concatenate([classifier.fit(X[f.training], y[f.training]).predict(X[f.test]) for f in folds])
    test_rows = rows.iloc[np.concatenate([fold.test for fold in folds])]
    results = Results("", classes.tolist(), [], test_rows, {FINAL: np.eye(len(classes))[predictions]})
    estimates, metrics = estimate_metrics(results, FINAL), ("accuracy", "balanced_accuracy")
    return {title: value for metric in metrics for title, value in label_estimate(metric, estimates[metric]).items()}
