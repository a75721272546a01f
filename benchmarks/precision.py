"""What bf16 does to a finished run's predictions and maps, on the images that its members were not fitted to.

python -m benchmarks.precision RUN DATA
"""

import sys
import time

import numpy as np
import pandas as pd

import xaimed
from common.data.dataset import Dataset
from common.evaluation.metrics import compute_scores
from common.models.engine import Precision, resolve_precision
from common.runs.predictor import Predictor
from common.runs.results import FINAL
from common.xai.explain import explain_system
from common.xai.runner import PASSES_TO_COMPILE

LIME_IMAGES = 4


def predict_classes(predictor: Predictor, dataset: Dataset, y: np.ndarray, precision: Precision) -> np.ndarray:
    """Return the classes that `predictor` gives `dataset` at `precision`, and print the scores against `y`."""
    predictor = predictor.copy_with_precision(precision)
    predictor.predict_probabilities(dataset.pixels([0]))  # compiles
    start_time = time.perf_counter()
    probabilities = predictor.predict_dataset(dataset)[0].probabilities[FINAL]
    seconds, scores = time.perf_counter() - start_time, compute_scores(y, probabilities)
    print(f"{precision}: {seconds:.1f} s, accuracy {scores['accuracy']:.3f}, AUC {scores['auc']:.3f}")
    return probabilities.argmax(axis=1)


def compare_maps(predictor: Predictor, dataset: Dataset, method: str, count: int, changes: list[dict]) -> None:
    """Print how each of `changes` alters `predictor`'s fp32 maps by `method` for `count` images of `dataset`."""
    images = dataset.pixels(np.linspace(0, len(dataset) - 1, count, dtype=int))
    reference_maps = explain_system(predictor, images, method, precision="fp32")[FINAL].maps
    for change in changes:
        maps = explain_system(predictor, images, method, **{"precision": "fp32"} | change)[FINAL].maps
        correlations = [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(reference_maps, maps, strict=True)]
        median = np.median(correlations)
        print(f"{method} of {count} with {change}: correlation {median:.3f}, at worst {min(correlations):.3f}")


if __name__ == "__main__":
    if resolve_precision("bf16") != "bf16":
        sys.exit("This processor has no bf16.")
    run = xaimed.load_run(sys.argv[1])
    unfitted = run.manifest[run.manifest["{}_fold_{}".format(*run.record["kept_fold"])] != "fit"]
    dataset = run.read(sys.argv[2])
    dataset = dataset.select_rows(np.flatnonzero(dataset.rows.digest.isin(unfitted.digest)))
    y = pd.Index(run.classes).get_indexer(dataset.rows.digest.map(unfitted.groupby("digest").label.first()))

    fp32_classes, bf16_classes = (predict_classes(run.predictor, dataset, y, name) for name in ("fp32", "bf16"))
    print(f"The same class for {np.mean(fp32_classes == bf16_classes):.1%} of {len(y):,} images")
    compare_maps(run.predictor, dataset, "gradcam", PASSES_TO_COMPILE, [{"precision": "bf16"}])
    compare_maps(run.predictor, dataset, "lime", LIME_IMAGES, [{"precision": "bf16"}, {"seed": 1}])
