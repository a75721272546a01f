"""Everything that is fitted after the members, and how it turns their outputs into the run's predictions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from common.runs.results import FINAL, Results

CALIBRATION, THRESHOLD, SCAN_MODEL, SCAN_BLEND = "calibration", "threshold", "scan-model", "scan-blend"
FAMILIARITY, SCAN_THRESHOLD = "familiarity", "scan-threshold"
RESERVED_NAMES = (FINAL, CALIBRATION, THRESHOLD, SCAN_MODEL, SCAN_BLEND, FAMILIARITY, SCAN_THRESHOLD)


@dataclass(frozen=True)
class MemberOutputs:
    """The members' outputs for some images: `probabilities` by member, and all branches' pooled `features`."""

    probabilities: dict[str, np.ndarray]
    features: np.ndarray

    def select_input(self, ensemble: Any) -> np.ndarray:
        """Return the array that `ensemble` reads."""
        return self.features if ensemble.reads == "features" else np.stack(list(self.probabilities.values()), axis=1)


@dataclass(frozen=True)
class Combiners:
    """A fold's `ensembles`, on the last of which `final` is built, and its `extras`, by the names above."""

    ensembles: dict[str, Any]
    extras: dict[str, Any]

    @property
    def main(self) -> str:
        """The name of the ensemble that `final` is built on."""
        return list(self.ensembles)[-1]

    def predict_images(self, outputs: MemberOutputs) -> dict[str, np.ndarray]:
        """Return the probabilities of each member, each ensemble and `final`, from the members' `outputs`."""
        combined = {name: model.predict_proba(outputs.select_input(model)) for name, model in self.ensembles.items()}
        return outputs.probabilities | combined | {FINAL: self.calibrate_probabilities(combined[self.main])}

    def calibrate_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return `probabilities` after calibration, if the run has one."""
        return self.extras[CALIBRATION].predict_proba(probabilities) if CALIBRATION in self.extras else probabilities

    def add_scan_predictions(self, results: Results, descriptors: np.ndarray | None) -> Results:
        """Return `results` with the scan model's predictions from `descriptors`, and the thresholds' decisions."""
        final, scan_ids = results.probabilities[FINAL], results.rows.scan
        if SCAN_MODEL in self.extras:
            by_scan = self.extras[SCAN_MODEL].predict_scans(descriptors, scan_ids)
            blended = self.extras[SCAN_BLEND].predict_scans(final, scan_ids, by_scan)
            results = replace(results, scan_probabilities={SCAN_MODEL: by_scan, FINAL: blended})
        if THRESHOLD not in self.extras:
            return results
        scans = results.per_scan
        scan_decisions = pd.Series(self.extras[SCAN_THRESHOLD].predict(scans.probabilities[FINAL]), scans.rows.scan)
        return replace(results, decisions=self.extras[THRESHOLD].predict(final), scan_decisions=scan_decisions)
