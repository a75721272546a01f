"""The usual implementation of each benchmark. Each imports only what it needs, so it can run in any environment."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import work
from benchmarks.measure import Timer

MEAN, STANDARD_DEVIATION = np.array([0.485, 0.456, 0.406], "f4") * 255, np.array([0.229, 0.224, 0.225], "f4") * 255


def fit_with_keras(directory: Path, timer: Timer) -> float:
    """Time a standard fit on the subset in `directory` with `timer`, and return the best validation accuracy."""
    import keras_hub  # noqa: F401

    with timer():
        images, y = _read_manifest(directory / "few.csv")
        backbone = _load_backbone()
        backbone.trainable = False
        return _fit_model(_add_head(backbone), (images - MEAN) / STANDARD_DEVIATION, y)


def fit_on_cached_features(directory: Path, timer: Timer) -> float:
    """Time a fit on precomputed features of `directory` with `timer`, and return the best validation accuracy."""
    import keras
    import keras_hub  # noqa: F401

    with timer():
        images, y = _read_manifest(directory / "all.csv")
        pooled = keras.Sequential([_load_backbone(), keras.layers.GlobalAveragePooling2D()])
        features = pooled.predict((images - MEAN) / STANDARD_DEVIATION, batch_size=8, verbose=0)
        return _fit_model(keras.Sequential([keras.layers.Dense(work.CLASSES)]), features, y)


def run_tuning_steps(directory: Path, timer: Timer) -> float:
    """Time fine-tuning steps on the subset in `directory` with `timer`, after one warm-up step. Return NaN."""
    images, y = (part[: work.TUNING_BATCH * work.TUNING_STEPS] for part in _read_manifest(directory / "few.csv"))
    model, x = _compile_model(_add_head(_load_backbone()), 1e-4), (images - MEAN) / STANDARD_DEVIATION
    model.fit(x, y, work.TUNING_BATCH, steps_per_epoch=1, verbose=0)
    with timer():
        model.fit(x, y, work.TUNING_BATCH, verbose=0)
    return np.nan


def predict_all(directory: Path, timer: Timer, name: str = "all") -> np.ndarray:
    """Return the first run's probabilities for the manifest `name` in `directory`. `timer` is unused."""
    members, combiners, images = *_load_members(directory), _read_manifest(directory / f"{name}.csv")[0]
    probabilities = np.stack([member.predict(images, batch_size=8, verbose=0) for member in members], axis=1)
    return combiners["calibration"].predict_proba(combiners["stacking"].predict_proba(probabilities))


def predict_one(directory: Path, timer: Timer) -> np.ndarray:
    """Return the first run's probabilities for one file in `directory`. The process is timed, so `timer` is unused."""
    return predict_all(directory, timer, "one")


def explain_with_tf_explain(directory: Path, timer: Timer) -> np.ndarray:
    """Time Grad-CAM of the classifier and images in `directory` with `timer`, and return the maps."""
    import cv2
    from tf_explain.core.grad_cam import GradCAM

    model, images, maps = _load_classifier(directory), np.load(directory / "images.npy"), []
    with timer():
        for batch in np.array_split(images, -(-len(images) // 8)):
            features, gradients = GradCAM.get_gradients_and_filters(model, batch, work.LAST_LAYER, 0, False)
            cams = GradCAM.generate_ponderated_output(features, gradients)
            maps += [cv2.resize(np.maximum(cam.numpy(), 0), (work.SIZE, work.SIZE)) for cam in cams]
    return np.array(maps)


def explain_with_xplique(directory: Path, timer: Timer) -> np.ndarray:
    """Time Grad-CAM of the classifier and images in `directory` with `timer`, and return the maps."""
    from xplique.attributions import GradCAM

    model, images = _load_classifier(directory), np.load(directory / "images.npy")
    with timer():
        targets = np.eye(work.CLASSES, dtype="f4")[[0] * len(images)]
        return GradCAM(model, batch_size=8, conv_layer=work.LAST_LAYER).explain(images, targets).numpy()[..., 0]


def explain_with_pytorch_grad_cam(directory: Path, timer: Timer) -> np.ndarray:
    """Time Grad-CAM of the classifier and images in `directory` with `timer`, and return the maps."""
    import timm
    import torch
    from pytorch_grad_cam import GradCAM
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    model = timm.create_model(f"hf_hub:{work.REPOSITORY}", pretrained=True, num_classes=work.CLASSES).eval()
    model.classifier.weight.data = torch.from_numpy(np.load(directory / "head.npy").T.copy())
    # With only the tapped layer left to need a gradient, the backward pass stops there.
    model.requires_grad_(False).bn2.requires_grad_(True)
    model = model.to(memory_format=torch.channels_last)
    images = torch.from_numpy(np.load(directory / "images.npy")).permute(0, 3, 1, 2)
    with timer(), GradCAM(model, [model.bn2]) as cam:
        return np.concatenate([cam(batch, [ClassifierOutputTarget(0)] * len(batch)) for batch in images.split(8)])


def explain_with_lime(directory: Path, timer: Timer) -> np.ndarray:
    """Time LIME of the classifier in `directory` with `timer`, and return its map."""
    from scipy.special import softmax

    model, image = _load_classifier(directory), np.load(directory / "images.npy")[0]
    with timer():
        return _run_lime(image, lambda batch: softmax(model.predict_on_batch(batch), axis=1))


def explain_each_with_lime(directory: Path, timer: Timer) -> np.ndarray:
    """Time LIME of every model of the first run in `directory` with `timer`, and return the stacking map."""
    image = _read_manifest(directory / "one.csv")[0][0]
    with timer():
        members, combiners = _load_members(directory)

        def create_predict_function(name: str) -> Any:
            return lambda x: combiners[name].predict_proba(np.stack([m.predict_on_batch(x) for m in members], axis=1))

        for model in [*(member.predict_on_batch for member in members), create_predict_function("hard-voting")]:
            _run_lime(image, model)
        return _run_lime(image, create_predict_function("stacking"))


def run_chaotic_evolution(directory: Path, timer: Timer) -> np.ndarray:
    """Time the search for ensemble weights with `timer`, and return them. `directory` is unused."""
    from sklearn.metrics import accuracy_score

    from common.ensembling.weights import search_weights

    X, y = work.generate_predictions()
    members = np.ascontiguousarray(X.swapaxes(0, 1))

    def compute_error_rates(candidates: np.ndarray) -> np.ndarray:
        return np.array([1 - accuracy_score(y, np.tensordot(w, members, 1).argmax(axis=1)) for w in candidates])

    with timer():
        return search_weights(compute_error_rates, 3, population=100, samples=50, seed=0, generations=work.GENERATIONS)[
            0
        ]


def read_dicom(directory: Path, timer: Timer) -> float:
    """Time reading the DICOM files in `directory` with `timer`, and return a mean of their pixels."""
    from benchmarks.reading import read_with_pydicom

    with timer():
        return read_with_pydicom(directory / "dicom-files")


def _read_manifest(manifest: Path) -> tuple[np.ndarray, np.ndarray]:
    import cv2
    import pandas as pd
    import pydicom

    table = pd.read_csv(manifest)
    grey = [
        cv2.normalize(pydicom.dcmread(path).pixel_array, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        for path in table.path
    ]
    return np.array(grey, np.float32)[..., None].repeat(3, axis=-1), pd.factorize(table.label, sort=True)[0]


def _load_backbone() -> Any:
    import keras_hub

    return keras_hub.models.Backbone.from_preset(f"hf://{work.REPOSITORY}", image_shape=(work.SIZE, work.SIZE, 3))


def _add_head(backbone: Any) -> Any:
    import keras

    return keras.Sequential([backbone, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(work.CLASSES)])


def _compile_model(model: Any, rate: float) -> Any:
    import keras

    model.compile(
        keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
    )
    return model


def _fit_model(model: Any, x: np.ndarray, y: np.ndarray) -> float:
    is_held_out = np.arange(len(y)) % 5 == 0
    fitted = _compile_model(model, 1e-3).fit(
        x[~is_held_out], y[~is_held_out], work.BATCH, work.EPOCHS, 0, validation_data=(x[is_held_out], y[is_held_out])
    )
    return max(fitted.history["val_accuracy"])


def _load_classifier(directory: Path) -> Any:
    import keras

    return keras.saving.load_model(directory / "classifier.keras")


def _load_members(directory: Path) -> tuple[list[Any], dict[str, Any]]:
    from common.ensembling.storage import load
    from common.runs.predictor import load_member

    models = directory / "run-0" / "models"
    combiners = {name: load(models / f"{name}.npz") for name in ("hard-voting", "stacking", "calibration")}
    return [load_member(models / f"{name}.keras") for name in work.ENSEMBLE], combiners


def _run_lime(image: np.ndarray, model: Any) -> np.ndarray:
    from lime.lime_image import LimeImageExplainer

    options = {"hide_color": 0, "num_samples": work.LIME_SAMPLES, "segmentation_fn": lambda _: work.make_segments()}
    # Without a seed for its segments it would draw one, and then draw other samples than xaimed does.
    explainer = LimeImageExplainer(random_state=0)
    explanation = explainer.explain_instance(image, model, (0,), top_labels=None, random_seed=0, **options)
    return np.array([weight for _, weight in sorted(explanation.local_exp[0])])[work.make_segments()][None]
