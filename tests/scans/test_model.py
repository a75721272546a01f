import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from common.ensembling.storage import load, save
from common.errors import InputError
from common.scans.descriptor import WIDTH, describe
from common.scans.model import ScanModel
from tests.scans.cohorts import draw_brain, get_scan_labels, simulate_cohort


def test_the_model_is_accurate_and_calibrated_on_new_subjects(model):
    test = simulate_cohort([0, 1] * 200, seed=1)
    p = model.predict_scans(test.X, test.scans)[1].to_numpy()
    assert model.learned_ > 0.95
    assert roc_auc_score(get_scan_labels(test), p) > 0.85
    assert np.maximum(p, 1 - p).mean() == pytest.approx(np.mean((p > 0.5) == get_scan_labels(test)), abs=0.07)


def test_a_single_slice_is_not_overconfident(model):
    test = simulate_cohort([0, 1] * 400, seed=2, slices=1)
    p = model.predict_proba(test.X)
    assert p.max(axis=1).mean() == pytest.approx(model.score(test.X, test.y), abs=0.06)
    repeated_slices = model.predict_scans(np.repeat(test.X, 8, axis=0), np.repeat(test.scans, 8))
    assert log_loss(test.y, p) < log_loss(test.y, repeated_slices) - 0.1


def test_a_rare_class_is_predicted_as_often_as_it_occurs():
    fitted = ScanModel(2).fit(*simulate_cohort([0, 0, 0, 0, 1] * 30, seed=3, signal=2))
    test = simulate_cohort([0, 0, 0, 0, 1] * 60, seed=4, signal=2)
    assert fitted.predict_scans(test.X, test.scans)[1].mean() == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(("subjects", "visits", "tolerance"), [(6, 1, 0.12), (60, 1, 0.04), (30, 4, 0.05)])
def test_without_a_signal_the_model_predicts_the_prior(subjects, visits, tolerance):
    test, deviations = simulate_cohort([0] * 30, seed=99, signal=0), []
    for seed in range(8):
        fitted = ScanModel(2).fit(*simulate_cohort([0, 0, 1] * (subjects // 3), seed, signal=0, visits=visits))
        deviations.append(np.abs(fitted.predict_scans(test.X, test.scans)[1] - 1 / 3).mean())
    assert np.mean(deviations) < tolerance


def test_groups_keep_repeat_visits_from_resembling_a_signal():
    X, y, groups, scans = simulate_cohort([0, 1] * 15, seed=0, signal=0, visits=4)
    assert ScanModel(2).fit(X, y, groups, scans).learned_ < 0.8
    assert ScanModel(2).fit(X, y, scans, scans).learned_ > 0.999


def test_absent_and_rare_classes_keep_their_columns():
    fitted = ScanModel(5).fit(*simulate_cohort([0] * 25 + [1] * 15 + [3] * 10 + [4] * 2, seed=0, signal=3))
    test = simulate_cohort([0, 1, 3] * 20, seed=1, signal=3)
    table = fitted.predict_scans(test.X, test.scans)
    assert table[2].max() < 1e-6
    assert np.mean(table.idxmax(axis=1) == get_scan_labels(test)) > 0.85


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4)), min_size=1, max_size=7), st.booleans())
def test_any_small_cohort_gives_probabilities(subjects, constant):
    labels, slices = zip(*subjects, strict=True)
    X, y, groups, scans = simulate_cohort(labels, seed=0, slices=slices)
    fitted = ScanModel(3).fit(np.full_like(X, 0.1) if constant else X, y, groups, scans)
    for table in (fitted.predict_scans(X, scans), fitted.get_held_out_probabilities()):
        assert len(table) == len(subjects)
        np.testing.assert_allclose(table.sum(axis=1), 1)


def test_predictions_are_invariant_to_the_row_order(model, training):
    order = np.random.default_rng(0).permutation(len(training.y))
    X, y, groups, scans = (column[order] for column in training)
    refitted = ScanModel(2).fit(X, y, pd.Series(groups), pd.Series(scans))
    pd.testing.assert_frame_equal(refitted.predict_scans(X, scans), model.predict_scans(training.X, training.scans))


def test_invalid_input_raises_a_specific_error(model, training):
    X, y, groups, scans = training
    with pytest.raises(InputError, match="more than one subject"):
        ScanModel(2).fit(X, y, np.roll(groups, 1), scans)
    with pytest.raises(InputError, match=f"the {WIDTH} columns"):
        ScanModel(2).fit(X[:, :5], y, groups, scans)
    with pytest.raises(InputError, match="3 subjects for 480 images"):
        ScanModel(2).fit(X, y, groups[:3], scans)
    with pytest.raises(InputError, match="3 scan ids for 480 images"):
        model.predict_scans(X, scans[:3])
    with pytest.raises(InputError, match="index below 2"):
        model.explain(np.zeros((1, 8, 8, 3), np.uint8), 2)


def test_an_explanation_locates_the_slice_and_the_region_and_sums_to_the_logit():
    rng = np.random.default_rng(0)
    y, subjects = np.repeat([0, 1] * 8, 3), np.repeat(np.arange(16), 3)
    pixels = np.stack([draw_brain(rng, 5 + 5 * label + rng.random()) for label in y])
    fitted = ScanModel(2).fit(describe(pixels), y, subjects)
    scan = np.stack([draw_brain(rng, radius) for radius in (5, 11, 5)])

    contributions, maps = fitted.explain(scan, target=1)

    assert (maps.shape, maps.dtype) == ((3, 64, 64), np.float32)
    assert np.sign(contributions).tolist() == [-1, 1, -1]
    assert np.hypot(*np.subtract(np.unravel_index(maps[1].argmax(), (64, 64)), 31.5)) < 12
    np.testing.assert_allclose(maps.sum(axis=(1, 2)), contributions, atol=0.01)
    p = fitted.predict_scans(describe(scan), [0, 0, 0]).iloc[0]
    assert np.log(p[1] / p[0]) / 2 == pytest.approx(contributions.sum(), abs=0.05)


def test_a_saved_model_predicts_the_same_without_heavy_imports(model, training, tmp_path):
    save(model, tmp_path / "scan.npz")
    np.testing.assert_allclose(load(tmp_path / "scan.npz").predict_proba(training.X), model.predict_proba(training.X))
    script = (
        "import sys, common.scans.blend, common.scans.novelty; from common.ensembling.storage import load;"
        "model = load(sys.argv[1]); model.predict([model.mean_descriptor_]);"
        "print(*{'sklearn', 'scipy', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "scan.npz"]).strip() == b""
