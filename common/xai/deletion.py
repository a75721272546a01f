"""Deletion and insertion curves (Petsiuk et al. 2018), and two uninformed baseline maps to compare with."""

import functools

import cv2
import numpy as np

from common.xai.perturbations import ModelScores, create_fill_image, predict_perturbed_images
from common.xai.system import System

PIXEL_FRACTIONS = np.array([0, 0.05, 0.15, 0.3, 0.5, 0.75, 1])  # finer at first, where good and bad maps differ
RANDOM_GRID_SHAPE = (7, 7)


def generate_random_map(anatomy: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return a map drawn from `generator`, as smooth as a Grad-CAM and highest inside the mask `anatomy`.

    White noise, or a map on the background, would be too easy to beat.
    """
    cells = generator.random(RANDOM_GRID_SHAPE)
    return cv2.resize(cells, anatomy.shape[::-1], interpolation=cv2.INTER_CUBIC) + 10 * anatomy


def create_centred_map(anatomy: np.ndarray) -> np.ndarray:
    """Return a Gaussian blob at the image's centre, highest inside the mask `anatomy`."""
    y, x = (np.linspace(-1, 1, length) for length in anatomy.shape)
    return np.exp(-np.add.outer(y**2, x**2)) + 10 * anatomy


def compute_curve_areas(
    system: System, models: list[str], image: np.ndarray, anatomy: np.ndarray, values: np.ndarray, noise: np.ndarray
) -> ModelScores:
    """Compute the mean probabilities as a map's highest pixels are deleted first, and inserted first.

    Args:
        system: The trained run.
        models: The members and ensembles to score.
        image: The image, before preprocessing.
        anatomy: Its foreground mask.
        values: The map.
        noise: A random map that breaks ties in `values`.

    Returns:
        By model, an array (2, classes). A faithful map has a low first row (deletion) and a high second (insertion).
    """
    ranks = np.lexsort((-noise.ravel(), -values.ravel())).argsort().reshape(values.shape)
    is_deleted = ranks < PIXEL_FRACTIONS[:, None, None] * ranks.size
    masks = np.concatenate([is_deleted, ~is_deleted[1:-1]])  # the two curves share their ends
    predict = functools.partial(system.predict_probabilities, models=models)
    scores = predict_perturbed_images(image, create_fill_image(image, anatomy), masks.__getitem__, len(masks), predict)
    step_count = len(PIXEL_FRACTIONS)
    curves = np.array([range(step_count), [step_count - 1, *range(step_count, len(masks)), 0]])
    return {model: np.trapezoid(scores[model][curves], PIXEL_FRACTIONS, axis=1) for model in models}
