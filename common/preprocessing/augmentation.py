"""Random transformations of a batch of uint8 training images."""

import cv2
import numpy as np

# The axes that each view flips: none, left to right, top to bottom, and both.
VIEWS = [(), (1,), (0,), (0, 1)]


def flip_images(images: np.ndarray, views: int | np.ndarray) -> np.ndarray:
    """Return flipped copies of `images`. `views` is an index into `VIEWS`, or an index for each image."""
    pairs = zip(images, np.broadcast_to(views, len(images)), strict=True)
    return np.stack([np.flip(image, VIEWS[view]) for image, view in pairs])


def flip_randomly(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return each of `images` in a view that is drawn from the generator `random`."""
    return flip_images(images, random.integers(len(VIEWS), size=len(images)))


def flips_rotation_and_jitter(
    images: np.ndarray, random: np.random.Generator, degrees: float = 15, jitter: float = 0.2
) -> np.ndarray:
    """Flip and rotate each image at random, and jitter its colours.

    Args:
        images: A uint8 batch of shape (n, height, width, 3).
        random: The source of randomness.
        degrees: The largest rotation, in either direction.
        jitter: Brightness, contrast and saturation are each scaled by a factor within 1 ± `jitter`.

    Returns:
        A new batch of the same shape and type.

    Example:
        >>> flips_rotation_and_jitter(np.zeros((2, 8, 8, 3), np.uint8), np.random.default_rng(0)).shape
        (2, 8, 8, 3)
    """
    augmented = []
    for image in flip_randomly(images, random):
        height, width = image.shape[:2]
        rotation = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(-degrees, degrees), 1)
        brightness, contrast, saturation = random.uniform(1 - jitter, 1 + jitter, 3)
        x = cv2.warpAffine(image, rotation, (width, height)) * brightness
        x = x.mean() + contrast * (x - x.mean())
        grey = x.mean(axis=-1, keepdims=True)
        augmented.append(np.clip(grey + saturation * (x - grey), 0, 255).astype(np.uint8))
    return np.stack(augmented)
