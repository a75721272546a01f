import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from common.ensembling import learners
from common.ensembling.boosted import BoostedStack
from common.ensembling.linear import LogisticBaseline
from common.ensembling.refitting import iterate_inner_folds
from common.errors import InputError
from tests.ensembling.problems import simulate_wide_features


def test_the_baseline_is_standardised_logistic_regression():
    X, y, X_test, _ = simulate_wide_features(0, width=100)
    expected = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(X, y).predict_proba(X_test)
    np.testing.assert_allclose(LogisticBaseline(8).fit(X, y).predict_proba(X_test), expected, atol=1e-6)


def test_the_stored_planes_are_those_of_a_linear_svc():
    X, y, _, _ = simulate_wide_features(0, width=100)
    svc = SVC(kernel="linear", C=learners.SVC_C, class_weight="balanced").fit(X, y == 3)
    planes = learners.fit_svc(X, y, 8, pairwise=False)["planes"]
    np.testing.assert_allclose(planes[3], np.append(svc.coef_, svc.intercept_), atol=1e-3)

    pair = np.isin(y, [0, 2])
    svc.fit(X[pair], y[pair] == 0)
    planes = learners.fit_svc(X, y, 8, pairwise=True)["planes"]
    np.testing.assert_allclose(planes[1], np.append(svc.coef_, svc.intercept_), atol=1e-3)


def test_the_stack_matches_the_baseline_on_few_rows_with_many_features():
    gains = [
        BoostedStack(8).fit(X, y).score(X_test, y_test) - LogisticBaseline(8).fit(X, y).score(X_test, y_test)
        for X, y, X_test, y_test in map(simulate_wide_features, range(5))
    ]
    assert np.mean(gains) > -0.005  # the standard error of five draws is 0.0035


def test_the_trees_fit_classes_that_are_not_linearly_separable():
    X = np.random.default_rng(0).normal(size=(900, 2))
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    assert BoostedStack(2).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.9


@pytest.mark.parametrize("y", [[0], [0, 3], list(range(8)), [0, 0, 0, 1, 3, 3, 6, 7]])
@pytest.mark.parametrize("one_subject", [False, True])
def test_very_few_rows_can_be_fitted(y, one_subject):
    X = np.eye(8)[y].repeat(5, axis=1) + np.random.default_rng(0).normal(0, 0.01, (len(y), 40))
    stack = BoostedStack(8).fit(X, y, groups=["a"] * len(y) if one_subject else None)
    assert stack.predict(X).tolist() == y
    assert not np.delete(stack.predict_proba(X), y, axis=1).any()


def test_constant_features_give_finite_probabilities():
    stack = BoostedStack(2).fit(np.ones((12, 5)), [0, 1] * 6)
    np.testing.assert_allclose(stack.predict_proba(np.full((1, 5), 1e9)), 0.5, atol=0.1)


def test_the_same_seed_gives_the_same_probabilities():
    X, y, X_test, _ = simulate_wide_features(0, sizes=(15, 9, 12), width=60)
    first, second = (BoostedStack(3, seed=4).fit(X, y).predict_base_probabilities(X_test) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_diseased_weight_increases_the_sensitivity():
    rng = np.random.default_rng(0)
    y = np.arange(1100) % 2
    X = rng.normal(size=(1100, 6)) + 0.5 * y[:, None]
    X_diseased = X[100:][y[100:] == 1]
    unweighted, weighted = (
        BoostedStack(2, (1,), weight).fit(X[:100], y[:100]).predict(X_diseased).mean() for weight in (1, 4)
    )
    assert weighted > unweighted + 0.1
    with pytest.raises(InputError, match="diseased_weight must be above zero"):
        BoostedStack(2, (1,), 0).fit(X, y)
    with pytest.raises(InputError, match="diseased must hold class indices below 2"):
        BoostedStack(2, (2,)).fit(X, y)


def test_groups_keep_copies_of_a_subject_from_lowering_the_meta_loss():
    rng = np.random.default_rng(0)
    subjects = np.arange(20).repeat(5)
    X, y = rng.normal(size=(20, 50))[subjects] + rng.normal(0, 0.05, (100, 50)), subjects % 2
    grouped, ungrouped = BoostedStack(2).fit(X, y, groups=subjects), BoostedStack(2).fit(X, y)
    assert grouped.meta_loss_ > np.log(2) > 10 * ungrouped.meta_loss_
    table = grouped.describe([], ["a", "b"])
    assert table["cross-entropy"].iloc[-1] == pytest.approx((table["weight"] * table["cross-entropy"]).sum())


@given(sizes=st.lists(st.integers(1, 12), min_size=1, max_size=5), seed=st.integers(0, 99))
def test_inner_folds_are_grouped_by_subject_and_stratified_by_class(sizes, seed):
    groups = np.arange(sum(sizes)).repeat(2)
    y = np.repeat(np.arange(len(sizes)), sizes)[groups]
    folds = list(iterate_inner_folds(y, groups, seed))
    assert (np.sum(folds, axis=0) == 1).all()
    for mask in folds:
        assert set(groups[mask]).isdisjoint(groups[~mask])
        assert (np.bincount(y[mask], minlength=len(sizes)) <= 2 * np.ceil(np.divide(sizes, 5))).all()
