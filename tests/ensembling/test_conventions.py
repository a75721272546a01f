"""The contract of every estimator: scikit-learn's conventions, a column per class, input validation and storage."""

import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import cross_val_score

from common.ensembling import storage
from common.ensembling.base import Estimator
from common.ensembling.boosted import BoostedStack
from common.ensembling.calibration import Temperature
from common.ensembling.linear import LogisticBaseline
from common.ensembling.stacking import LogisticStack
from common.ensembling.thresholds import SensitivityThreshold
from common.ensembling.voting import HardVote
from common.ensembling.weights import ChaoticWeights, EqualWeights
from common.errors import InputError
from tests.ensembling.problems import simulate_members

PROBABILITY_COMBINERS = [ChaoticWeights(population=10, samples=5), EqualWeights(), HardVote(), LogisticStack()]
FEATURE_COMBINERS = [LogisticBaseline(4), BoostedStack(4, diseased=(1,), diseased_weight=2.0)]
WITH_PROBABILITIES = [*PROBABILITY_COMBINERS, *FEATURE_COMBINERS, Temperature()]
ESTIMATORS = [*WITH_PROBABILITIES, SensitivityThreshold((1, 2), 0.8)]


def run_for_each(estimators):
    """Parametrise a test over `estimators`."""
    return pytest.mark.parametrize("estimator", estimators, ids=lambda estimator: type(estimator).__name__)


def make_problem(estimator, **options):
    """Return X and y in the shape that `estimator` reads. `options` go to `simulate_members`."""
    X, y = simulate_members(rows=48, skill=4, **options)
    inputs_by_kind = {"probabilities": X, "ensemble": X.mean(axis=1), "features": X.reshape(len(X), -1)}
    return inputs_by_kind[estimator.reads], y


@run_for_each(ESTIMATORS)
def test_scikit_learn_can_cross_validate_the_estimator(estimator):
    assert is_classifier(estimator)
    assert cross_val_score(estimator, *make_problem(estimator), cv=2, error_score="raise").mean() > 0.8


@run_for_each(ESTIMATORS)
def test_the_estimator_round_trips_through_a_file(estimator, tmp_path):
    X, y = make_problem(estimator)
    fitted = clone(estimator).fit(X, y)
    storage.save(fitted, tmp_path / "model.npz")
    loaded = storage.load(tmp_path / "model.npz")
    assert loaded.get_params() == estimator.get_params()
    method = "predict_proba" if hasattr(fitted, "predict_proba") else "predict"
    np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(fitted, method)(X))


@run_for_each(WITH_PROBABILITIES)
@pytest.mark.parametrize("present", [(0, 1, 3), (1, 3), (2,)])
def test_absent_classes_keep_their_columns(estimator, present):
    X, y = make_problem(estimator)
    mask = np.isin(y, present)
    probabilities = clone(estimator).fit(X[mask], y[mask]).predict_proba(X[mask])
    assert probabilities.shape == (mask.sum(), 4)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(probabilities.argmax(axis=1) == y[mask]) > 0.9


@run_for_each([LogisticStack(), *FEATURE_COMBINERS])
def test_a_stack_warns_about_an_absent_class(estimator):
    X, y = make_problem(estimator)
    with pytest.warns(UserWarning, match="no rows of class 2"):
        clone(estimator).fit(X[y != 2], y[y != 2])


@run_for_each(PROBABILITY_COMBINERS)
def test_a_combiner_accepts_a_single_member(estimator):
    X, y = make_problem(estimator, members=1)
    fitted = clone(estimator).fit(X, y)
    assert np.mean(fitted.predict(X) == X[:, 0].argmax(axis=1)) > 0.9
    assert fitted.sensitivity(X, y).shape == (len(X), 1)
    assert (fitted.sensitivity(X, y) > 0).all()
    assert fitted.describe(["only"], list("abcd"))["member"].iloc[0] == "only"


@run_for_each(ESTIMATORS)
def test_invalid_input_raises_a_specific_error(estimator):
    X, y = make_problem(estimator)
    with pytest.raises(InputError, match="not fitted"):
        estimator.predict(X)
    for message, rows, labels in [
        ("NaN", X * np.nan, y),
        ("48 rows and 47 labels", X, y[1:]),
        ("0 rows", X[:0], y[:0]),
        ("class indices", X, y + 1),
        ("class indices", X, y.astype(str)),
        ("expects X of shape", X[0], y),
    ]:
        with pytest.raises(InputError, match=message):
            clone(estimator).fit(rows, labels)


def test_a_wrong_number_of_members_is_rejected_with_both_counts():
    X, y = simulate_members()
    with pytest.raises(InputError, match=r"\(3, 4\) members x classes; got X with \(2, 4\)"):
        EqualWeights().fit(X, y).predict(X[:, :2])


def test_set_params_rejects_an_unknown_name():
    assert ChaoticWeights().set_params(seed=3).seed == 3
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        ChaoticWeights().set_params(sead=3)


def test_nested_estimators_and_builtin_values_are_stored(tmp_path):
    X, y = simulate_members()
    outer = HardVote()
    outer.parts_ = {1: [EqualWeights().fit(X, y)], "array": (np.float32(0.5), None, np.inf, "é")}
    storage.save(outer, tmp_path / "model.npz")
    parts = storage.load(tmp_path / "model.npz").parts_
    assert parts["array"] == (0.5, None, np.inf, "é")
    np.testing.assert_allclose(parts[1][0].predict_proba(X), X.mean(axis=1))


def test_predicting_imports_no_heavy_library(tmp_path):
    for index, estimator in enumerate([*PROBABILITY_COMBINERS, Temperature(), LogisticBaseline(4)]):
        storage.save(clone(estimator).fit(*make_problem(estimator)), tmp_path / f"{index}.npz")
    script = """
import pathlib, sys, numpy
from common.ensembling import boosted, storage
for model in map(storage.load, pathlib.Path(sys.argv[1]).iterdir()):
    model.predict(numpy.ones((1, *model.row_shape_)))
print(sorted({"sklearn", "scipy", "xgboost", "lightgbm"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).strip() == "[]"


@dataclass
class UnregisteredEstimator(Estimator):
    pass


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({"component": "UnregisteredEstimator", "version": 1}, "'UnregisteredEstimator' is not registered"),
        ({"component": "pathlib.Path", "version": 1}, "'pathlib.Path' is not registered"),
        ({"component": "fusion", "version": 1}, "fusion is not an estimator"),
        ({"class": "common.errors.InputError"}, "'InputError' is not registered"),
        ({"class": "common.no.No"}, "'No' is not registered"),
        ({"class": "pathlib.Path"}, "Cannot read"),
        ({"class": f"{__name__}.UnregisteredEstimator"}, "Cannot read"),
    ],
)
def test_only_registered_estimators_load(reference, message, tmp_path):
    outline = json.dumps(reference | {"settings": {"dict": []}, "fitted": {"dict": []}})
    np.savez(tmp_path / "model.npz", outline=np.frombuffer(outline.encode(), np.uint8))
    with pytest.raises(InputError, match=message):
        storage.load(tmp_path / "model.npz")


def test_a_pickled_array_is_rejected(tmp_path):
    np.savez(tmp_path / "model.npz", outline=np.array([{}]))
    with pytest.raises(InputError, match="allow_pickle"):
        storage.load(tmp_path / "model.npz")


def test_a_corrupted_file_raises_an_input_error_or_loads_correctly(tmp_path):
    X, y = simulate_members()
    fitted, path = LogisticStack().fit(X, y), tmp_path / "model.npz"
    with pytest.raises(InputError, match="Cannot read"):
        storage.load(path)
    storage.save(fitted, path)
    content = path.read_bytes()
    for offset in range(0, len(content), 5):
        path.write_bytes(content[:offset])
        with pytest.raises(InputError, match="Cannot read"):
            storage.load(path)
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0xFF]) + content[offset + 1 :])
        try:
            loaded = storage.load(path)
        except InputError:
            continue
        np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
