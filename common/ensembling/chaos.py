"""Chaotic evolution optimisation over the unit cube. Equation numbers are those of the CEOE-Net paper."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from common.errors import InputError

Cost = Callable[[np.ndarray], np.ndarray]  # (candidates, dimensions) -> (candidates,), lower is better

MAP_GAIN = 2.66
STALL_LIMIT = 51  # generations without improvement
MIN_IMPROVEMENT = 1e-8


class SearchResult(NamedTuple):
    """The result of `minimise`."""

    points: np.ndarray  # the last generation, best first
    costs: np.ndarray
    history: np.ndarray  # the lowest cost at the start and after each generation


def minimise(
    cost: Cost, dimensions: int, population: int = 100, samples: int = 50, generations: int = 200, seed: int = 0
) -> SearchResult:
    """Minimise a function over the unit cube.

    Args:
        cost: Maps points of shape (candidates, dimensions) to their costs. It is called once per generation.
        dimensions: The number of coordinates, each in [0, 1].
        population: The number of points in a generation. It must be even.
        samples: The number of chaotic trials per point and generation.
        generations: The generation limit. The search also ends after `STALL_LIMIT` without improvement.
        seed: Seeds the search.

    Returns:
        The last generation's points and costs, best first, and the lowest cost over time.

    Raises:
        InputError: If `population` is odd or below 2, or `samples` is below 1.

    Example:
        >>> minimise(lambda points: ((points - 0.3) ** 2).sum(axis=1), 2).points[0].round(3).tolist()
        [0.3, 0.3]
    """
    if population < 2 or population % 2 or samples < 1:  # parents are paired
        raise InputError(f"Expected an even population >= 2 and samples >= 1; got {population=} and {samples=}.")
    rng = np.random.default_rng(seed)
    points = rng.random((population, dimensions))
    costs = np.asarray(cost(points))
    history = [costs.min()]
    for _ in range(generations):
        pairing = rng.permutation(population)
        points, costs = points[pairing], costs[pairing]
        trials = _apply_crossover(points, _mutate_parents(points, points[costs.argmin()], samples, rng), rng)
        trial_costs = np.reshape(cost(trials.reshape(-1, dimensions)), (population, samples))
        best = np.arange(population), trial_costs.argmin(axis=1)
        accepted = trial_costs[best] <= costs  # Eq 16, 17: accepting ties crosses a step function's plateaus
        points[accepted], costs[accepted] = trials[best][accepted], trial_costs[best][accepted]
        history.append(costs.min())
        if len(history) > STALL_LIMIT and history[-STALL_LIMIT - 1] - history[-1] < MIN_IMPROVEMENT:
            break
    ranking = costs.argsort(kind="stable")
    return SearchResult(points[ranking], costs[ranking], np.array(history))


def compute_orbit(x: np.ndarray, y: np.ndarray, steps: int) -> np.ndarray:
    """Return the next `steps` states of the memristive hyperchaotic map from `x` and `y`, as (steps, 2, ...)."""
    states = []
    for _ in range(steps):
        x, y = MAP_GAIN * (np.exp(-np.cos(np.pi * y)) - 1) * x, y + x
        states.append((x, y))
    return np.array(states)


def _sample_chaotic_points(parents: np.ndarray, samples: int) -> np.ndarray:
    """Eq 5-8, as (parents, samples, dimensions). The first half of the parents pairs with the second."""
    low, extent = parents.min(axis=0), np.ptp(parents, axis=0)
    first, second = np.split((parents - low) / (extent + np.finfo(float).eps), 2)
    x, y = compute_orbit(first - 0.5, second / 2 - 0.25, samples).transpose(1, 2, 0, 3)
    return _reflect_at_bounds(np.concatenate([x + 0.5, 2 * (y + 0.25)]) * extent + low)


def _mutate_parents(parents: np.ndarray, best: np.ndarray, samples: int, rng: np.random.Generator) -> np.ndarray:
    """Eq 9-14: steps along chaotic directions, from the parent or, with probability 0.5, from the best point."""
    directions = _sample_chaotic_points(parents, samples) - parents[:, None]
    starts = np.where(rng.random((len(parents), 1)) < 0.5, parents, best)
    return starts[:, None] + rng.random((len(parents), samples, 1)) * directions


def _apply_crossover(parents: np.ndarray, mutants: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Eq 15: binomial crossover at a rate is_sampled per parent. One coordinate always comes from the mutant."""
    population, samples, dimensions = mutants.shape
    is_sampled = rng.random(mutants.shape) <= rng.random((population, 1, 1))
    is_forced = np.arange(dimensions) == rng.integers(dimensions, size=(population, samples, 1))
    return _reflect_at_bounds(np.where(is_sampled | is_forced, mutants, parents[:, None]))


def _reflect_at_bounds(points: np.ndarray) -> np.ndarray:
    """Reflect at the bound that was crossed, and clip what then lies beyond the other."""
    return np.where(points > 1, 2 - points, np.abs(points)).clip(0, 1)
