from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from common.ensembling.stacking import LogisticStack
from common.ensembling.voting import HardVote
from common.ensembling.weights import ChaoticWeights
from tests.ensembling.problems import simulate_members


@given(seed=st.integers(0, 999), members=st.integers(1, 7), classes=st.integers(2, 5))
def test_the_majority_wins_and_ties_go_to_the_highest_mean_probability(seed, members, classes):
    X, y = simulate_members(30, members, classes, skill=0.3, seed=seed)
    for row, prediction in zip(X, HardVote().fit(X, y).predict(X), strict=True):
        votes = Counter(row.argmax(axis=1))
        assert prediction == max((count, row[:, label].mean(), label) for label, count in votes.items())[2]


def test_a_vote_weights_the_members_that_predicted_the_target():
    X = np.array([[[0.6, 0.3, 0.1], [0.5, 0.4, 0.1], [0.0, 1.0, 0.0]]] * 3)
    vote = HardVote().fit(X, [0, 1, 2])
    np.testing.assert_allclose(vote.predict_proba(X)[0], [2 / 3, 1 / 3, 0], atol=0.005)
    np.testing.assert_allclose(vote.sensitivity(X, [0, 1, 2]), [[0.5, 0.5, 0], [0, 0, 1], [1 / 3] * 3])


@pytest.mark.parametrize("classes", [2, 4])
def test_the_stack_is_logistic_regression_on_the_probabilities(classes):
    X, y = simulate_members(classes=classes)
    flattened = X.reshape(len(X), -1)
    expected = LogisticRegression().fit(flattened, y).predict_proba(flattened)
    np.testing.assert_allclose(LogisticStack().fit(X, y).predict_proba(X), expected, atol=1e-10)


def test_describe_labels_each_coefficient_with_its_member_and_classes():
    X, y = simulate_members(classes=3)
    table = LogisticStack().fit(X, y).describe(["m", "n", "o"], ["a", "b", "c"])
    expected = LogisticRegression().fit(X.reshape(len(X), -1), y).coef_[0, 5]
    assert table.set_index(["member", "probability of"]).loc[("n", "c"), "towards a"] == pytest.approx(expected)


@pytest.mark.parametrize("combiner", [LogisticStack(), ChaoticWeights(10, 5)], ids=["stack", "weights"])
@pytest.mark.parametrize("classes", [2, 4])
def test_sensitivity_is_the_slope_of_the_ensemble(combiner, classes):
    X, y = simulate_members(classes=classes)
    combiner.fit(X, y)
    rows, step = np.arange(len(y)), 1e-7
    for member in range(3):
        perturbed, target_probability = X.copy(), X[rows, member, y]
        perturbed[:, member] *= ((1 - target_probability - step) / (1 - target_probability))[:, None]
        perturbed[rows, member, y] = target_probability + step
        slope = (combiner.predict_proba(perturbed) - combiner.predict_proba(X))[rows, y] / step
        np.testing.assert_allclose(combiner.sensitivity(X, y)[:, member], slope, atol=1e-5)


def test_the_slope_is_positive_for_one_hot_probabilities():
    X, y = simulate_members()
    certain = np.eye(4)[y][:, None].repeat(3, axis=1)
    assert (LogisticStack().fit(X, y).sensitivity(certain, y) > 0).all()
