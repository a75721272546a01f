"""xaimed's implementation of each benchmark. `predict_one` goes through the command line."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import xaimed
from benchmarks import work
from benchmarks.measure import Timer


def train_frozen_on_subset(directory: Path, timer: Timer) -> float:
    """Time training on the subset in `directory` with `timer`, and return the best validation accuracy."""
    return _train_frozen(directory / "few.csv", timer)


def train_frozen(directory: Path, timer: Timer) -> float:
    """Time training on all files in `directory` with `timer`, and return the best validation accuracy."""
    return _train_frozen(directory / "all.csv", timer)


def run_tuning_steps(directory: Path, timer: Timer) -> float:
    """Time fine-tuning steps on the subset in `directory` with `timer`, after one warm-up step. Return NaN."""
    from common.pipeline.members import create_learner

    keras_fit_settings = {"tuned_layers": "all", "update_batch_norm": True, "learning_rate": 1e-4}
    experiment = _create_experiment(directory / "few.csv", batch_size=work.TUNING_BATCH, **keras_fit_settings)
    learner, _ = create_learner(experiment, experiment.members[0], experiment.final_fold)
    rows = np.arange(work.TUNING_BATCH * work.TUNING_STEPS)
    learner.train_epoch(rows[: work.TUNING_BATCH], 0)
    with timer():
        learner.train_epoch(rows, 1)
    return np.nan


def train_first_run(directory: Path, timer: Timer, seed: int = 0) -> float:
    """Train an ensemble with `seed` in `directory`, and return NaN. The process is timed, so `timer` is unused."""
    members = work.ENSEMBLE
    xaimed.train(
        "adni-ensemble", directory / "all.csv", out=directory / f"run-{seed}", members=members, folds=1, seed=seed
    )
    return np.nan


def train_second_run(directory: Path, timer: Timer) -> float:
    """Train again in `directory` with another seed and a full cache, and return NaN. `timer` is unused."""
    return train_first_run(directory, timer, seed=1)


def predict_all(directory: Path, timer: Timer) -> np.ndarray:
    """Return the first run's probabilities for all files in `directory`. The process is timed, so `timer` is unused."""
    return xaimed.load_run(directory / "run-0").predict(directory / "all.csv").filter(like="p_").to_numpy()


def predict_one(directory: Path, timer: Timer) -> np.ndarray:
    """Return the first run's probabilities for one file in `directory`. The process is timed, so `timer` is unused."""
    from common.files import read_csv
    from xaimed.cli import main

    main(["predict", str(directory / "run-0"), str(directory / "one.csv"), "--out", str(directory / "predictions.csv")])
    return read_csv(directory / "predictions.csv").filter(like="p_").to_numpy()


def explain_with_gradcam(directory: Path, timer: Timer) -> np.ndarray:
    """Time Grad-CAM of the classifier and images in `directory` with `timer`, and return the maps."""
    model, images, explain = _load_classifier(directory), np.load(directory / "images.npy"), xaimed.explain
    with timer():
        return explain(model, images, "gradcam", target=0).maps


def explain_with_lime(directory: Path, timer: Timer) -> np.ndarray:
    """Time LIME of the classifier in `directory` with `timer`, and return its map."""
    model, images, explain = _load_classifier(directory), np.load(directory / "images.npy")[:1], xaimed.explain
    with timer():
        return explain(
            model, images, "lime", target=0, samples=work.LIME_SAMPLES, segments=work.make_segments(), fill=0
        ).maps


def explain_all_with_lime(directory: Path, timer: Timer) -> np.ndarray:
    """Time LIME of every model of the first run in `directory` with `timer`, and return the stacking map."""
    from common.xai.explain import explain_system

    run = xaimed.load_run(directory / "run-0")
    image, models = run.read(directory / "one.csv").pixels([0]), [*work.ENSEMBLE, "hard-voting", "stacking"]
    with timer():
        explanations = explain_system(
            run.predictor,
            image,
            "lime",
            models=models,
            targets=0,
            samples=work.LIME_SAMPLES,
            segments=work.make_segments(),
            fill=0,
        )
    return explanations["stacking"].maps


def run_chaotic_evolution(directory: Path, timer: Timer) -> np.ndarray:
    """Time the search for ensemble weights with `timer`, and return them. `directory` is unused."""
    from common.ensembling.weights import ChaoticWeights

    X, y = work.generate_predictions()
    with timer():
        return ChaoticWeights(generations=work.GENERATIONS).fit(X, y).weights_


def read_dicom(directory: Path, timer: Timer) -> float:
    """Time reading the DICOM files in `directory` with `timer`, and return a mean of their pixels."""
    from benchmarks.reading import read_with_xaimed

    with timer():
        return read_with_xaimed(directory / "dicom-files")


def _train_frozen(data: Path, timer: Timer) -> float:
    """Reading, frozen features and every epoch of the head. The peers write no report, so it is excluded."""
    import keras_hub  # noqa: F401 (the peers' imports are not timed either)

    from common.pipeline.combining import read_history
    from common.pipeline.members import train_members

    with timer():
        train_members(experiment := _create_experiment(data))
    return read_history(experiment).val_accuracy.max()


def _create_experiment(data: Path, **changes: Any) -> Any:
    """One backbone under a linear head, with every fifth file held out."""
    from alz_xai.ceoe_net.paper import CeoeNet
    from common.data.dataset import read_dataset
    from common.data.plan import Fold
    from common.pipeline.experiment import Experiment

    linear_head = {"fusion": "none", "attention": "none", "stft_window": 0, "hidden_units": 0, "patience": None}
    schedule = {"members": work.BACKBONE, "epochs": work.EPOCHS, "batch_size": work.BATCH, "learning_rate": 1e-3}
    paper, dataset = CeoeNet.resolve_settings(linear_head | schedule | changes, {"recipe": "fast"}), read_dataset(data)
    held = np.arange(len(dataset)) % 5 == 0
    fold = Fold("image", 1, np.flatnonzero(~held), np.flatnonzero(held), np.empty(0, int))
    return Experiment(paper, dataset, [fold], Path(tempfile.mkdtemp(dir=data.parent)))


def _load_classifier(directory: Path) -> Any:
    from common.backend import keras

    return keras.saving.load_model(directory / "classifier.keras")
