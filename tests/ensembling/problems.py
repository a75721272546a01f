"""Seeded problems for the combiners."""

import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_digits


def simulate_members(rows=120, members=3, classes=4, skill=1.5, seed=0):
    """Return probabilities (`rows`, `members`, `classes`) and labels, from `seed`.

    The members' signals vary around `skill`, and their errors are correlated.
    """
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % classes)
    signal = skill * rng.uniform(0.4, 1.4, (members, 1)) * np.eye(classes)[y][:, None]
    noise = rng.normal(size=(rows, members, classes)) + 0.5 * rng.normal(size=(rows, 1, classes))
    return softmax(signal + noise, axis=2), y


def simulate_wide_features(seed, sizes=(32, 7, 14, 6, 10, 8, 32, 32), width=1000):
    """Return training rows and labels, then test rows and labels: noisy digits through `width` random ReLU features.

    `sizes` has the number of training rows in each class, and `seed` determines the noise and the features.
    """
    rng = np.random.default_rng(seed)
    pixels, y = load_digits(return_X_y=True)
    pixels = (pixels - pixels.mean(axis=0)) / 4 + rng.normal(size=pixels.shape)
    X = np.maximum(pixels @ rng.normal(size=(64, width)), 0)
    rows = [rng.permutation(np.flatnonzero(y == label)) for label in range(len(sizes))]
    train = np.concatenate([indices[:size] for indices, size in zip(rows, sizes, strict=True)])
    test = np.concatenate([indices[size : 4 * size] for indices, size in zip(rows, sizes, strict=True)])
    return X[train], y[train], X[test], y[test]
