"""Fitting the two models that read pixels without a network: the scan model, and the novelty detector."""

from typing import Any

import numpy as np

from common.console import track_progress
from common.data.dataset import Dataset
from common.data.plan import Fold
from common.ensembling.refitting import fit_copy
from common.pipeline.experiment import Experiment
from common.runs.combiners import SCAN_BLEND, SCAN_MODEL
from common.runs.results import FINAL, Results
from common.scans.blend import ScanBlend
from common.scans.descriptor import describe
from common.scans.model import ScanModel
from common.scans.novelty import Familiarity


def needs_scan_model(experiment: Experiment, fold: Fold) -> bool:
    """Return whether `experiment` has a scan model on `fold`. It reads raw pixels, so it would see a blanked region."""
    has_slices = experiment.dataset.rows.scan.iloc[fold.training].value_counts().median() > 1
    is_allowed = experiment.config.scan_model and not experiment.preprocessing.hides_pixels
    return is_allowed and fold.split == "subject" and has_slices


def compute_descriptors(dataset: Dataset, batch_size: int = 256) -> np.ndarray:
    """Return the descriptor of every image in `dataset`, reading `batch_size` at a time."""
    batches = np.split(np.arange(len(dataset)), range(batch_size, len(dataset), batch_size))
    progress = track_progress(batches, "Describing the pixels", unit="batch")
    return np.concatenate([describe(dataset.pixels(indices)) for indices in progress])


def fit_scan_model(experiment: Experiment, fold: Fold, descriptors: np.ndarray, held_out: Results) -> dict[str, Any]:
    """Return the scan model of `experiment` on `fold`, from `descriptors`, and its blend with `held_out`'s `final`."""
    rows, y = experiment.dataset.rows.iloc[fold.training], experiment.y[fold.training]
    model = fit_copy(ScanModel(len(experiment.classes)), descriptors[fold.training], y, rows.subject, rows.scan)
    blend = ScanBlend().fit(held_out.probabilities[FINAL], held_out.y, held_out.rows.subject, held_out.rows.scan, model)
    return {SCAN_MODEL: model, SCAN_BLEND: blend}


def fit_familiarity(experiment: Experiment, fold: Fold, descriptors: np.ndarray) -> Familiarity:
    """Return the novelty detector, fitted on the `descriptors` of the training rows of `fold` in `experiment`."""
    return Familiarity().fit(descriptors[fold.training], groups=experiment.dataset.rows.subject.iloc[fold.training])
