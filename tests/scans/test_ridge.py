import numpy as np
import pytest
from sklearn.linear_model import Ridge

from common.scans import ridge


@pytest.mark.parametrize("features", [3, 40])
def test_fit_ridge_matches_refitting_scikit_learn_without_each_subject(features, monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", [0.7])
    monkeypatch.setattr(ridge, "_compute_scale", np.ones_like)
    rng = np.random.default_rng(features)
    subjects = rng.permutation(np.repeat(np.arange(9), [1, 1, 1, 2, 2, 3, 1, 4, 1]))
    X, targets = rng.normal(size=(16, features)), rng.normal(size=(16, 2))
    weights = 1 / np.bincount(subjects)[subjects]

    coef, scores = ridge.fit_ridge(X, targets, subjects)

    np.testing.assert_allclose(coef, Ridge(0.7).fit(X, targets, weights).coef_.T, atol=1e-9)
    for subject in range(9):
        is_training = subjects != subject
        expected = Ridge(0.7).fit(X[is_training], targets[is_training], weights[is_training]).predict(X[~is_training])
        expected -= np.average(targets[is_training], axis=0, weights=weights[is_training])
        np.testing.assert_allclose(scores[~is_training], expected, atol=1e-9)
