"""Masks of the anatomy in an image, where the evidence in a map is expected."""

import cv2
import numpy as np
from scipy import ndimage

from common.data.domain import DomainChain, get_domain

MAX_BACKGROUND_LEVEL = 40  # grey levels
MIN_ANATOMY_FRACTION = 0.1  # of the image


def compute_anatomy_masks(images: np.ndarray, domain_name: str | None = None) -> np.ndarray:
    """Segment the anatomy from a dark background and from the overlays that a domain recognises.

    Args:
        images: uint8 of shape (n, height, width, 3).
        domain_name: The domain to consult first.

    Returns:
        Boolean masks of shape (n, height, width). That of an image with no distinct foreground is all True.
    """
    domain = get_domain(domain_name)
    return np.stack([_compute_anatomy_mask(image, domain) for image in images])


def _compute_anatomy_mask(image: np.ndarray, domain: DomainChain) -> np.ndarray:
    brightness = cv2.medianBlur(image.max(axis=2), 5)
    low, high = np.percentile(brightness, [2, 99])
    background = min(low, MAX_BACKGROUND_LEVEL)
    foreground = brightness > background + 0.06 * (high - background)
    if (overlay := domain.find_overlay(image)) is not None:
        foreground &= ~overlay

    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (min(foreground.shape) // 50 * 2 + 3,) * 2)
    filled = ndimage.binary_fill_holes(cv2.morphologyEx(foreground.astype(np.uint8), cv2.MORPH_CLOSE, kernel))
    components, _ = ndimage.label(cv2.morphologyEx(filled.astype(np.uint8), cv2.MORPH_OPEN, kernel))
    areas = np.bincount(components.ravel())
    areas[0] = 0
    mask = (areas > areas.max() / 10)[components]  # burned-in text makes small components
    return mask if mask.mean() >= MIN_ANATOMY_FRACTION else np.ones_like(mask)
