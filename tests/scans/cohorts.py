"""Synthetic descriptors and images with a known signal."""

from typing import NamedTuple

import cv2
import numpy as np

from common.scans.descriptor import WIDTH

DIRECTIONS = np.random.default_rng(99).normal(size=(5, WIDTH))


class Cohort(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    scans: np.ndarray


def simulate_cohort(labels, seed, signal=1.0, slices=8, visits=1):
    """Return descriptors for a subject per entry of `labels`, with `visits` scans of `slices` images, from `seed`.

    Each class is offset along one direction in proportion to `signal`. Subjects vary along the same directions, and
    their slices vary more.
    """
    rng = np.random.default_rng(seed)
    scan = np.repeat(np.arange(len(labels) * visits), slices)
    subject, y = scan // visits, np.asarray(labels)[scan // visits]
    latent = 2 * signal * np.eye(5)[y] + rng.normal(size=(len(labels), 5))[subject]
    latent += 3 * rng.normal(size=latent.shape)
    subject_noise = 3 * rng.normal(size=(len(labels), WIDTH))[subject]
    return Cohort(latent @ DIRECTIONS + subject_noise, y, np.char.mod("p%04d", subject), np.char.mod("s%04d", scan))


def get_scan_labels(data):
    """Return the label of each scan in the cohort `data`."""
    return data.y[np.unique(data.scans, return_index=True)[1]]


def draw_brain(rng, ventricle=6, size=64):
    """Draw, with noise from `rng`, a bright disc with a grey rim and a dark `ventricle` radius, in `size` pixels."""
    distance = np.hypot(*(np.indices((size, size)) - (size - 1) / 2)) * 64 / size
    level = np.select([distance < ventricle, distance < 20, distance < 26], [50, 200, 130], 0)
    grey = (level * rng.normal(1, 0.04, level.shape)).clip(0, 255).astype(np.uint8)
    return np.dstack([grey] * 3)


def draw_mucosa(rng, size=64):
    """Draw a smooth, reddish texture from `rng` that fills a frame of `size` pixels."""
    light = cv2.resize(rng.uniform(0.4, 1, (4, 4)), (size, size))[..., None]
    return (light * rng.normal([220, 120, 100], 10) + rng.normal(0, 2, (size, size, 3))).astype(np.uint8)


def convert_to_grey(pixels):
    """Return `pixels` with three equal channels."""
    return np.repeat(pixels.mean(axis=-1, keepdims=True).astype(np.uint8), 3, axis=-1)
