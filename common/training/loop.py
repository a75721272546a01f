"""The training loop, with early stopping, restoration of the best weights, and a checkpoint to resume from."""

import json
import time
from pathlib import Path

import numpy as np

from common.console import print_message, track_progress
from common.errors import InputError
from common.files import create_path_atomically, derive_seed
from common.models.member import Schedule
from common.training.steps import Learner

History = list[dict[str, float]]

HISTORY_COLUMNS = ("epoch", "loss", "accuracy", "val_loss", "val_accuracy", "seconds")
MIN_CHECKPOINT_INTERVAL = 2  # seconds; shorter epochs are cheaper to repeat than to save
CHECKPOINT_INTERVAL_FACTOR = 10  # the interval is at least this multiple of the time that saving took


def fit_member(
    learner: Learner, rows: np.ndarray, held_out: np.ndarray, schedule: Schedule, seed: int, path: Path, label: str
) -> History:
    """Train a member, and leave it with the weights of its best epoch.

    Args:
        learner: The member's trainable model and optimiser.
        rows: Indices of the training rows.
        held_out: Indices of the validation rows.
        schedule: The epoch limit, and the rules for early stopping and the learning rate.
        seed: Seeds each epoch's shuffling and augmentation.
        path: The checkpoint file. Training resumes from it if it exists.
        label: Names the member in the progress bar and in messages.

    Returns:
        The `HISTORY_COLUMNS` of each epoch.

    Raises:
        InputError: If the loss is not finite in the first epoch.
    """
    history, best_weights = _restore_checkpoint(learner, path) if path.exists() else ([], [])
    next_save_time = time.perf_counter() + MIN_CHECKPOINT_INTERVAL
    with track_progress(None, label, schedule.epochs, "epoch") as bar:
        bar.update(len(history))
        for epoch in range(len(history) + 1, schedule.epochs + 1):
            if _count_epochs_since_best(history, schedule.monitor) == schedule.patience:
                break
            start_time = time.perf_counter()
            scores = (*learner.train_epoch(rows, derive_seed(seed, epoch)), *learner.score_rows(held_out))
            if not np.isfinite(scores).all():
                _report_divergence(label, epoch, float(learner.optimizer.learning_rate), bool(best_weights))
                break
            history.append(dict(zip(HISTORY_COLUMNS, (epoch, *scores, time.perf_counter() - start_time), strict=True)))

            if _count_epochs_since_best(history, schedule.monitor) == 0:
                best_weights = learner.model.get_weights()
            plateau_length = _count_epochs_since_best(history, "val_loss")
            if schedule.plateau and plateau_length and plateau_length % schedule.plateau == 0:
                learner.optimizer.learning_rate = learner.optimizer.learning_rate / 2
            if (save_time := time.perf_counter()) > next_save_time:
                _save_checkpoint(learner, history, best_weights, path)
                now = time.perf_counter()
                next_save_time = now + max(MIN_CHECKPOINT_INTERVAL, CHECKPOINT_INTERVAL_FACTOR * (now - save_time))
            bar.set_postfix_str(f"held-out accuracy {scores[3]:.1%}", refresh=False)
            bar.update()
    learner.model.set_weights(best_weights)
    return history


def _count_epochs_since_best(history: History, monitor: str) -> int:
    costs = [epoch[monitor] if monitor == "val_loss" else -epoch[monitor] for epoch in history]
    return len(costs) - 1 - int(np.argmin(costs)) if costs else 0


def _report_divergence(label: str, epoch: int, rate: float, has_best_weights: bool) -> None:
    cause = f"{label}: the loss became NaN or infinite in epoch {epoch}, with learning_rate={rate:g}."
    if not has_best_weights:
        raise InputError(f"{cause} Start a new run with a lower rate, such as --set learning_rate={rate / 10:g}.")
    print_message(f"{cause} Training stops, and the weights of the best earlier epoch are restored.")


def _save_checkpoint(learner: Learner, history: History, best_weights: list[np.ndarray], path: Path) -> None:
    with create_path_atomically(path) as temporary_path:
        np.savez(temporary_path, *(v.numpy() for v in learner.state), *best_weights, history=json.dumps(history))


def _restore_checkpoint(learner: Learner, path: Path) -> tuple[History, list[np.ndarray]]:
    with np.load(path) as checkpoint:
        arrays = [checkpoint[f"arr_{index}"] for index in range(len(checkpoint.files) - 1)]
        for variable, value in zip(learner.state, arrays, strict=False):
            variable.assign(value)
        return json.loads(str(checkpoint["history"])), arrays[len(learner.state) :]
