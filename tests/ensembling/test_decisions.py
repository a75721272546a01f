"""Calibration and the sensitivity threshold."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from common.ensembling.base import SmallSampleWarning
from common.ensembling.calibration import Temperature
from common.ensembling.thresholds import SensitivityThreshold
from common.errors import InputError
from tests.ensembling.problems import simulate_members


def simulate_one_model(**options):
    """Return one model's probabilities and the labels. `options` go to `simulate_members`."""
    X, y = simulate_members(members=1, **options)
    return X[:, 0], y


@pytest.mark.parametrize("temperature", [0.4, 1, 3])
def test_the_true_temperature_is_recovered(temperature):
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(5000, 3))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    fitted = Temperature().fit(softmax(temperature * logits, axis=1), y)
    assert fitted.temperature_ == pytest.approx(temperature, rel=0.06)


def test_four_correct_subjects_give_no_certainty_for_any_number_of_slices():
    X, y = np.array([[0.7, 0.3], [0.3, 0.7]] * 2), np.array([0, 1] * 2)
    per_subject = Temperature().fit(X, y)
    per_slice = Temperature().fit(X.repeat(100, axis=0), y.repeat(100), groups=np.repeat(list("abcd"), 100))
    assert per_slice.temperature_ == pytest.approx(per_subject.temperature_, rel=1e-3)
    assert 0.7 < per_subject.predict_proba(X).max() < 0.9


def test_overconfident_random_predictions_are_flattened():
    rng = np.random.default_rng(0)
    X = softmax(5 * rng.normal(size=(300, 3)), axis=1)
    assert Temperature().fit(X, rng.integers(3, size=300)).predict_proba(X).max(axis=1).mean() < 0.42


@given(seed=st.integers(0, 999), rows=st.integers(1, 30), skill=st.sampled_from([-900, -3, 0, 3, 900]))
def test_calibration_never_changes_the_predicted_class(seed, rows, skill):
    X, y = simulate_one_model(rows=rows, classes=3, skill=skill, seed=seed)
    queries = np.vstack([X, [0, 1, 0], [0.4, np.nextafter(0.4, 1), 0.2]])
    calibrated = Temperature().fit(X, y).predict_proba(queries)
    np.testing.assert_array_equal(calibrated.argmax(axis=1), queries.argmax(axis=1))
    np.testing.assert_allclose(calibrated.sum(axis=1), 1)


@given(seed=st.integers(0, 999), rows=st.integers(4, 200), sensitivity=st.floats(0.05, 1))
@pytest.mark.filterwarnings("ignore:.*too few to guarantee")
def test_the_threshold_reaches_the_sensitivity_and_changes_only_healthy_predictions(seed, rows, sensitivity):
    X, y = simulate_one_model(rows=rows, seed=seed)
    predictions, argmax_predictions = SensitivityThreshold((3, 1), sensitivity).fit(X, y).predict(X), X.argmax(axis=1)
    assert np.isin(predictions[np.isin(y, (1, 3))], (1, 3)).mean() >= sensitivity
    changed = predictions != argmax_predictions
    assert np.isin(argmax_predictions[changed], (0, 2)).all()
    np.testing.assert_array_equal(predictions[changed], np.where(X[:, 1] > X[:, 3], 1, 3)[changed])


def test_the_sensitivity_holds_on_new_cases_on_average():
    X, y = simulate_one_model(rows=12_000, classes=2, skill=0.5)
    calibration_rows, test_rows = np.split(X[y == 1], 2)
    rules = [
        SensitivityThreshold((1,), 0.9).fit(part, [1] * 19) for part in calibration_rows[: 19 * 150].reshape(-1, 19, 2)
    ]
    assert np.mean([rule.predict(test_rows).mean() for rule in rules]) == pytest.approx(0.9, abs=0.02)


def test_too_few_subjects_cause_a_warning_for_any_number_of_rows():
    X, y = simulate_one_model(rows=200, classes=2)
    with pytest.warns(SmallSampleWarning, match="3 diseased subjects are too few"):
        rule = SensitivityThreshold((1,), 0.9).fit(X, y, groups=np.arange(200) % 3)
    assert rule.predict(X[y == 1]).all()


@pytest.mark.filterwarnings("ignore:.*too few to guarantee")
def test_without_diseased_rows_the_predictions_are_unchanged():
    X, y = simulate_one_model(classes=2)
    rule = SensitivityThreshold((1,), 0.9).fit(X[y == 0], y[y == 0])
    np.testing.assert_array_equal(rule.predict(X), X.argmax(axis=1))


@pytest.mark.parametrize(("diseased", "sensitivity"), [((), 0.9), ((0, 1), 0.9), ((2,), 0.9), ((1,), 95), ((1,), 0)])
def test_invalid_parameters_are_rejected(diseased, sensitivity):
    with pytest.raises(InputError, match="sensitivity"):
        SensitivityThreshold(diseased, sensitivity).fit(*simulate_one_model(classes=2))
