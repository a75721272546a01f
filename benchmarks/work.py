"""The workload of every implementation. BENCHMARK_SCALE scales it down, to test the benchmarks."""

import os
from pathlib import Path

import numpy as np

SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))

BACKBONE, REPOSITORY = "efficientnetb0", "timm/efficientnet_b0.ra_in1k"
LAST_LAYER = "top_activation"
ENSEMBLE = ("efficientnetb0", "resnet18")
SIZE, BATCH, CLASSES = 224, 32, 3
EPOCHS = max(round(30 * SCALE), 1)
FILES = max(round(1000 * SCALE), 60)
FEW_FILES = 120  # a standard fit passes each through the backbone in every epoch
TUNING_BATCH, TUNING_STEPS = 8, 15
MAPS, LIME_SAMPLES = max(round(500 * SCALE), 4), max(round(1000 * SCALE), 20)
DICOM_FILES = max(round(5000 * SCALE), 10)
GENERATIONS = 3


def prepare_files(directory: Path) -> None:
    """Write phantoms as DICOM and as an array, and a flat Keras classifier for the explainers, to `directory`."""
    from common.backend import keras
    from common.data.dataset import read_dataset
    from common.data.phantoms import write_phantoms
    from common.files import write_csv
    from common.models.registry import IMAGENET, find_backbone
    from common.models.weights import load_backbone

    dataset = read_dataset(write_phantoms(directory / "phantoms", FILES // 30 + 1, 10, SIZE))
    rows = dataset.rows.assign(file=dataset.rows.path.str.rpartition("phantom")[2]).sort_values("file")[:FILES]
    for name, count in {"all": FILES, "few": FEW_FILES, "one": 1}.items():
        write_csv(rows[["path", "label", "subject"]][:count].sort_values("path"), directory / f"{name}.csv")
    np.save(
        directory / "images.npy",
        ((dataset.pixels(rows.index[:MAPS]) - IMAGENET.mean) / IMAGENET.standard_deviation).astype(np.float32),
    )

    backbone = load_backbone(find_backbone(BACKBONE, prefer_hub=True), SIZE, None)
    keras.utils.set_random_seed(0)
    head = keras.layers.Dense(CLASSES)
    logits = head(keras.layers.GlobalAveragePooling2D()(backbone.output))
    keras.Model(backbone.input, logits).save(directory / "classifier.keras")
    np.save(directory / "head.npy", head.kernel.numpy())


def generate_predictions() -> tuple[np.ndarray, np.ndarray]:
    """Return probabilities and labels of three members with about the CEOE-Net paper's accuracies and test size."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=7630)
    margins = (2 * y - 1)[:, None] * [1.2, 1.4, 1.2] + 0.7 * (
        random.normal(size=(7630, 1)) + random.normal(size=(7630, 3))
    )
    positive_probabilities = 1 / (1 + np.exp(-2 * margins))
    return np.stack([1 - positive_probabilities, positive_probabilities], axis=-1), y


def make_segments() -> np.ndarray:
    """Return 49 square segments. Both implementations get the same ones, so that their weights are comparable."""
    return np.arange(49).reshape(7, 7).repeat(SIZE // 7, 0).repeat(SIZE // 7, 1)
