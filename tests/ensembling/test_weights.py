import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score

from common.ensembling.chaos import STALL_LIMIT, compute_orbit, minimise
from common.ensembling.weights import ChaoticWeights, build_error_function, normalise_weights, search_weights
from common.errors import InputError
from tests.ensembling.problems import simulate_members

GRID = np.array([(a, b, 100 - a - b) for a in range(101) for b in range(101 - a)]) / 100


def count_correct_rows(weights, X, y):
    """Count, for each vector of `weights`, the rows where the weighted average of `X` predicts `y`."""
    return np.array([np.sum((vector @ X).argmax(axis=1) == y) for vector in weights])


def test_the_map_follows_the_reference_orbit():
    reference = [(-0.1475513759, 0.3), (0.1744382075, 0.1524486241), (-0.2729797642, 0.3268868316)]
    np.testing.assert_allclose(compute_orbit(0.1, 0.2, 3), reference, atol=1e-10)


def test_minimise_finds_the_global_minimum_within_the_bounds():
    target = np.array([0.03, 0.4, 0.71, 0.98])

    def compute_rastrigin_cost(points):
        assert points.min() >= 0 and points.max() <= 1
        offset = 10 * (points - target)
        return np.sum(offset**2 + 10 * (1 - np.cos(2 * np.pi * offset)), axis=1)

    search = minimise(compute_rastrigin_cost, 4, population=30, samples=20)
    np.testing.assert_allclose(search.points[0], target, atol=1e-4)
    assert (np.diff(search.history) <= 0).all()


def test_minimise_stops_at_the_stall_limit_or_the_generation_limit():
    def compute_constant_cost(points):
        return np.zeros(len(points))

    assert len(minimise(compute_constant_cost, 2, 4, 2).history) == STALL_LIMIT + 1
    assert len(minimise(compute_constant_cost, 2, 4, 2, generations=5).history) == 6


@pytest.mark.parametrize(("population", "samples"), [(5, 3), (0, 3), (4, 0)])
def test_an_invalid_population_or_sample_count_is_rejected(population, samples):
    with pytest.raises(InputError, match="even population"):
        ChaoticWeights(population, samples).fit(*simulate_members())


@pytest.mark.parametrize("seed", range(8))
def test_chaotic_weights_are_within_one_row_of_a_grid_search(seed):
    X, y = simulate_members(rows=100 + 60 * seed, classes=2 + seed % 4, seed=seed)
    fitted = ChaoticWeights(seed=seed).fit(X, y)
    assert np.sum(fitted.predict(X) == y) >= count_correct_rows(GRID, X, y).max() - 1
    assert fitted.history_[-1] == pytest.approx(fitted.score(X, y))


@given(seed=st.integers(0, 999), members=st.integers(1, 5), classes=st.integers(2, 6), ties=st.booleans())
def test_the_batched_error_rate_matches_argmax(seed, members, classes, ties):
    X, y = simulate_members(40, members, classes, seed=seed)
    X = np.round(4 * X) / 4 if ties else X
    weights = np.random.default_rng(seed).integers(0, 8, (70, members)) / 8  # exact in binary, so ties stay ties
    weights = weights[weights.any(axis=1)]
    np.testing.assert_allclose(
        build_error_function(X, y)(weights), 1 - count_correct_rows(weights, X, y) / 40, atol=1e-12
    )


def test_one_accuracy_score_per_candidate_gives_the_same_weights():
    X, y = simulate_members()
    settings = {"population": 8, "samples": 6, "generations": 8, "seed": 1}

    def compute_reference_errors(weights):
        return np.array([1 - accuracy_score(y, (vector @ X).argmax(axis=1)) for vector in weights])

    np.testing.assert_array_equal(
        search_weights(compute_reference_errors, 3, **settings)[0], ChaoticWeights(**settings).fit(X, y).weights_
    )


def test_equal_weights_are_preferred_among_ties():
    np.testing.assert_allclose(ChaoticWeights().fit(*simulate_members(skill=30)).weights_, 1 / 3)


def test_the_weights_are_near_the_centre_of_the_optimal_range():
    # The first row is correct when the first weight is above 0.6, the second when it is below 0.9.
    X = np.array([[[0.7, 0.3], [0.2, 0.8]], [[0.45, 0.55], [0.95, 0.05]]])
    assert ChaoticWeights().fit(X, [0, 0]).weights_[0] == pytest.approx(0.75, abs=0.08)


def test_all_zero_weights_normalise_to_equal_weights():
    np.testing.assert_allclose(normalise_weights(np.zeros(4)), 0.25)
