"""Training, thresholds and predictions on scans whose slices have different labels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import xaimed
from common.data.phantoms import write_phantoms
from common.ensembling.thresholds import SensitivityThreshold
from common.files import read_csv, write_csv
from common.pipeline import train
from common.pipeline.combining import concatenate_results
from common.runs.combiners import SCAN_THRESHOLD, THRESHOLD, Combiners
from common.runs.fitting import fit_scan_threshold
from common.runs.results import Results
from tests.evaluation.simulated import simulate_results
from tests.tiny import QUICK_CEOE


def test_test_labels_change_no_prediction_when_the_folds_are_fixed(custom_backbone, no_report, tmp_path, monkeypatch):
    write_phantoms(tmp_path / "data", subjects_per_class=6, slices=3, size=32)
    manifest = read_csv(tmp_path / "data" / "manifest.csv")
    manifest["label"] = np.where((manifest.label != "healthy") & manifest.subject.duplicated(), "lesion", "healthy")
    options = QUICK_CEOE | {"members": custom_backbone, "diseased": "lesion", "sensitivity": 0.7}

    def train_run(name):
        write_csv(manifest, tmp_path / "data" / f"{name}.csv")
        return xaimed.train("ceoe-net", tmp_path / "data" / f"{name}.csv", out=tmp_path / name, **options)

    folds, plan_folds = [], train.create_folds
    monkeypatch.setattr(
        train, "create_folds", lambda *arguments: folds or folds.extend(plan_folds(*arguments)) or folds
    )
    original = train_run("original")
    manifest.loc[manifest.subject.isin(original.results().rows.subject), "label"] = "lesion"
    relabelled = train_run("relabelled")

    assert "scan-model" in original.record["extras"] and set(original.metrics.level) == {"image"}
    assert set(relabelled.metrics.level) == {"image", "scan"}
    for level in ("image", "scan"):
        expected, actual = original.results().get_level(level), relabelled.results().get_level(level)
        assert actual.rows.scan.equals(expected.rows.scan)
        np.testing.assert_array_equal(actual.probabilities["final"], expected.probabilities["final"])
        np.testing.assert_array_equal(actual.decisions, expected.decisions)
    predictions = original.predict(tmp_path / "data" / "original.csv", per="scan").set_index("scan")
    assert len(predictions) == manifest.subject.nunique()
    expected_classes = np.array(original.classes)[expected.decisions]
    assert predictions.at_sensitivity[expected.rows.scan].tolist() == expected_classes.tolist()


def test_the_scan_threshold_reaches_the_sensitivity_on_new_scans(tmp_path):
    held_out, test = (
        simulate_results(("ill", "well"), {"final": 1}, seed=seed, subject_count=4000, slice_count=8) for seed in (0, 1)
    )
    threshold = SensitivityThreshold((0,), 0.9).fit(held_out.probabilities["final"], held_out.y, held_out.subjects)
    combiners = fit_scan_threshold(Combiners({}, {THRESHOLD: threshold}), held_out)
    combiners.add_scan_predictions(test, None).save(tmp_path / "results.npz")
    scans = Results.load(tmp_path / "results.npz").per_scan
    assert np.mean(scans.decisions[scans.y == 0] == 0) == pytest.approx(0.9, abs=0.02)
    assert np.mean(threshold.predict(scans.probabilities["final"])[scans.y == 0] == 0) > 0.93


def test_a_scan_is_diseased_for_its_threshold_if_any_slice_is():
    rows = pd.DataFrame({"label": ["normal", "polyp", "normal", "normal"], "subject": list("aabb")})
    probabilities = np.array([[0.9, 0.1], [0.5, 0.5], [0.9, 0.1], [0.9, 0.1]])
    held_out = Results("subject", ["normal", "polyp"], [], rows.assign(scan=rows.subject), {"final": probabilities})
    combiners = fit_scan_threshold(Combiners({}, {THRESHOLD: SensitivityThreshold((1,), 0.9)}), held_out)
    assert combiners.extras[SCAN_THRESHOLD].threshold_ == pytest.approx(0.3)


def test_folds_with_and_without_a_scan_model_are_joined():
    results = simulate_results(subject_count=4)
    blended = pd.DataFrame(np.eye(3)[:2], index=results.rows.scan.unique()[:2])
    first = replace(results.select_rows(np.arange(8)), scan_probabilities={"final": blended, "scan-model": blended})
    scans = concatenate_results([first, results.select_rows(np.arange(8, 16))]).per_scan
    assert "scan-model" not in scans.probabilities
    np.testing.assert_allclose(
        scans.probabilities["final"], np.r_[blended, results.per_scan.probabilities["final"][2:]]
    )
