"""From the members' stored outputs to each fold's combiners and results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from common.data.plan import Fold
from common.ensembling.base import Estimator
from common.ensembling.calibration import Temperature
from common.ensembling.thresholds import SensitivityThreshold
from common.files import read_csv
from common.pipeline.experiment import Experiment
from common.pipeline.scans import fit_scan_model
from common.runs.combiners import CALIBRATION, THRESHOLD, Combiners, MemberOutputs
from common.runs.fitting import fit_on_held_out, fit_scan_threshold
from common.runs.results import Results


@dataclass(frozen=True)
class FoldResult:
    """A fold's fitted combiners, and its predictions. A refit has no test rows."""

    fold: Fold
    combiners: Combiners
    held_out: Results
    test: Results | None


def combine_members(experiment: Experiment, fold: Fold, descriptors: np.ndarray | None = None) -> FoldResult:
    """Fit and apply the combiners of `experiment` on `fold`. With the images' `descriptors`, fit a scan model too."""
    y, rows = experiment.y, experiment.dataset.rows
    subjects, names = pd.factorize(rows.subject, sort=True)[0], [member.name for member in experiment.members]

    frozen = None
    if all((experiment.get_stage_directory(fold, name) / "fit.npz").exists() for name in names):
        frozen = (_load_member_outputs(experiment, fold, "fit").features, y[fold.fit], subjects[fold.fit])
    outputs = _load_member_outputs(experiment, fold, "held_out")
    combiners, probabilities = fit_on_held_out(
        _build_combiners(experiment), outputs, y[fold.held_out], subjects[fold.held_out], frozen
    )
    held_out = Results(
        fold.split, experiment.classes, names, _select_rows(experiment, fold, fold.held_out), probabilities
    )
    if descriptors is not None:
        combiners.extras.update(fit_scan_model(experiment, fold, descriptors, held_out))
    combiners = fit_scan_threshold(combiners, held_out)
    if len(fold.test) == 0:
        return FoldResult(fold, combiners, held_out, None)

    probabilities = combiners.predict_images(_load_member_outputs(experiment, fold, "test"))
    test = Results(fold.split, experiment.classes, names, _select_rows(experiment, fold, fold.test), probabilities)
    test = combiners.add_scan_predictions(test, None if descriptors is None else descriptors[fold.test])
    return FoldResult(fold, combiners, held_out, test)


def concatenate_results(parts: Sequence[Results]) -> Results:
    """Return the folds' results, `parts`, as one. In a fold without a scan model, `final` averages its slices."""
    first, rows = parts[0], pd.concat([part.rows for part in parts], ignore_index=True)
    per_image = {model: np.concatenate([part.probabilities[model] for part in parts]) for model in first.probabilities}
    per_scan = {
        model: pd.concat(
            pd.DataFrame(part.per_scan.probabilities[model], index=part.per_scan.rows["scan"]) for part in parts
        )
        for model in dict.fromkeys(model for part in parts for model in part.scan_probabilities)
        if all(model in part.per_scan.probabilities for part in parts)
    }
    decisions = [part.decisions for part in parts if part.decisions is not None]
    # The image split divides a scan among folds, so no fold's threshold applies to the whole scan.
    scan_decisions = [p.scan_decisions for p in parts if p.scan_decisions is not None and p.split != "image"]
    return replace(
        first,
        rows=rows,
        probabilities=per_image,
        scan_probabilities=per_scan,
        decisions=np.hstack(decisions) if decisions else None,
        scan_decisions=pd.concat(scan_decisions) if scan_decisions else None,
    )


def read_history(experiment: Experiment) -> pd.DataFrame:
    """Return a row for each epoch of each member and fold of `experiment`."""
    stages = [
        experiment.get_stage_directory(fold, member.name) for fold in experiment.folds for member in experiment.members
    ]
    return pd.concat([read_csv(stage / "history.csv") for stage in stages], ignore_index=True)


def _build_combiners(experiment: Experiment) -> Combiners:
    config = experiment.config
    extras: dict[str, Estimator] = {}
    if config.calibrate:
        extras[CALIBRATION] = Temperature()
    if config.sensitivity:
        diseased = tuple(map(experiment.classes.index, config.diseased))
        extras[THRESHOLD] = SensitivityThreshold(diseased, config.sensitivity)
    return Combiners(experiment.ensembles, extras)


def _load_member_outputs(experiment: Experiment, fold: Fold, part: str) -> MemberOutputs:
    probabilities, features = {}, []
    for member in experiment.members:
        with np.load(experiment.get_stage_directory(fold, member.name) / f"{part}.npz") as stored:
            probabilities[member.name] = stored["probabilities"]
            features.append(stored["features"])
    return MemberOutputs(probabilities, np.concatenate(features, axis=1))


def _select_rows(experiment: Experiment, fold: Fold, indices: np.ndarray) -> pd.DataFrame:
    return (
        experiment.dataset.rows.iloc[indices]
        .drop(columns="given_split")
        .assign(fold=fold.number)
        .reset_index(drop=True)
    )
