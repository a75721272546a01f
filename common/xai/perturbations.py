"""The perturbation methods, which mask parts of an image and observe the prediction. They need no gradients."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from lime.lime_image import LimeImageExplainer
from skimage.segmentation import slic
from sklearn.metrics import pairwise_distances
from sklearn.utils import gen_batches

from common.console import track_progress
from common.errors import InputError
from common.xai.methods import Options
from common.xai.system import BATCH_SIZE

ModelScores = dict[str, np.ndarray]
MaskSource = Callable[[slice], np.ndarray]  # from a range of trials to the pixels that they hide: bool (trials, H, W)

LIME_SAMPLE_COUNT = 1000
PATCHES_PER_AXIS = 7


@dataclass(frozen=True)
class Trials:
    """The perturbations of one image. The first hides nothing."""

    count: int
    get_masks: MaskSource
    compute_map: Callable[[np.ndarray], np.ndarray]  # from a score for each trial


def create_lime_trials(image: np.ndarray, anatomy: np.ndarray, options: Options) -> Trials:
    """Sample and weight perturbations as the lime package does, which also fits them.

    Args:
        image: The RGB image to segment.
        anatomy: The mask within which superpixels are computed.
        options: Their `segments`, `samples` and `seed` apply.

    Returns:
        The trials, whose map holds each superpixel's weight.
    """
    segments = _compute_superpixels(image, anatomy, options.segments)
    segment_count, trial_count = segments.max() + 1, options.samples or LIME_SAMPLE_COUNT
    explainer = LimeImageExplainer(random_state=options.seed)
    is_present = explainer.random_state.randint(0, 2, (trial_count, segment_count))
    is_present[0] = 1
    distances = pairwise_distances(is_present, is_present[:1], metric="cosine").ravel()
    # The label -1 indexes one more column: the background is never hidden, and has the weight 0.
    is_hidden = np.pad(is_present == 0, ((0, 0), (0, 1)))

    def compute_map(scores: np.ndarray) -> np.ndarray:
        if np.ptp(scores) == 0:  # the fit would return rounding errors
            return np.zeros(segments.shape)
        _, weights, _, _ = explainer.base.explain_instance_with_data(
            is_present, scores[:, None], distances, label=0, num_features=segment_count, feature_selection="none"
        )
        return np.array([*(weight for _, weight in sorted(weights)), 0])[segments]

    return Trials(trial_count, lambda rows: is_hidden[rows].take(segments, axis=1), compute_map)


def create_occlusion_trials(size: Sequence[int], options: Options) -> Trials:
    """Slide a patch over an image in steps of half its width.

    Args:
        size: The image's spatial shape.
        options: Their `patch` applies.

    Returns:
        The trials, whose map holds the mean loss of score when a pixel is hidden.
    """
    windows = [_create_windows(length, options.patch or -(-length // PATCHES_PER_AXIS)) for length in size]
    counts = [len(axis_windows) for axis_windows in windows]
    trial_count = 1 + math.prod(counts)

    def build_mask(trial: int) -> np.ndarray:
        indices = np.unravel_index(max(trial - 1, 0), counts)
        spans = [axis_windows[index] for axis_windows, index in zip(windows, indices, strict=True)]
        return functools.reduce(np.logical_and.outer, spans) & (trial > 0)

    def compute_map(scores: np.ndarray) -> np.ndarray:
        losses = (scores[0] - scores[1:]).reshape(counts)
        for axis_windows in windows:
            losses = np.tensordot(losses, axis_windows / axis_windows.sum(axis=0), (0, 0))
        return losses

    return Trials(trial_count, lambda rows: np.stack([build_mask(i) for i in range(trial_count)[rows]]), compute_map)


def create_fill_image(image: np.ndarray, anatomy: np.ndarray, fill: float | tuple | None = None) -> np.ndarray:
    """Create the values that replace hidden pixels.

    Args:
        image: The channels-last image.
        anatomy: Its foreground mask.
        fill: A constant, or one per channel. None takes the median colours of the foreground and of the background,
            since a dark patch would look like loss of tissue.

    Returns:
        An array with the shape and dtype of `image`.
    """
    if fill is not None and np.size(fill) not in (1, image.shape[-1]):
        raise InputError(f"fill must be one number, or one for each of the {image.shape[-1]} channels; got {fill}.")
    values = np.full(image.shape, np.median(image[anatomy], axis=0) if fill is None else fill, float)
    if fill is None and not anatomy.all():
        background = np.median(image[~anatomy], axis=0)
        # The median colour of a uniform foreground would hide nothing.
        contrast = np.abs(values[(0,) * anatomy.ndim] - background).max()
        is_uniform = np.percentile(np.abs(image - values)[anatomy], 99) < contrast / 4
        values[~anatomy | is_uniform] = background
    return (values.round() if image.dtype.kind in "iu" else values).astype(image.dtype)


def predict_perturbed_images(
    image: np.ndarray, fill_image: np.ndarray, get_masks: MaskSource, count: int, predict: Callable[..., ModelScores]
) -> ModelScores:
    """Score perturbed copies of an image, a batch at a time.

    Args:
        image: The channels-last image.
        fill_image: The values that replace hidden pixels.
        get_masks: Returns the pixels that a range of trials hide.
        count: The number of trials.
        predict: Returns each model's scores for a batch of images.

    Returns:
        Each model's scores, with a row for each trial.
    """
    results = []
    with track_progress(None, "Perturbing an image", count) as progress:
        for masks in map(get_masks, gen_batches(count, BATCH_SIZE)):
            batch = image[None].repeat(len(masks), axis=0)
            for copy, mask in zip(batch, masks, strict=True):
                # Many times faster than np.where. A volume's slices are stacked into one 2-D view.
                source, destination = (array.reshape(-1, *image.shape[-2:]) for array in (fill_image, copy))
                cv2.copyTo(source, mask.reshape(source.shape[:2]).astype(np.uint8), destination)
            results.append(predict(batch))
            progress.update(len(masks))
    return {model: np.concatenate([scores[model] for scores in results]) for model in results[0]}


def _compute_superpixels(image: np.ndarray, anatomy: np.ndarray, segments: int | np.ndarray) -> np.ndarray:
    """Return consecutive labels from 0, and -1 for the background. `segments` is a count for SLIC, or the labels."""
    if not isinstance(segments, np.ndarray):
        mask = None if anatomy.all() else anatomy
        segments = np.asarray(slic(image, segments, compactness=25, sigma=1, mask=mask, start_label=1) - 1)
    if segments.shape != anatomy.shape or segments.max() < 0:
        raise InputError(f"segments must be a count, or labels from 0 of shape {anatomy.shape}; got {segments.shape}.")
    return np.where(segments < 0, -1, np.searchsorted(np.unique(segments[segments >= 0]), segments))


def _create_windows(length: int, width: int) -> np.ndarray:
    """Return bool (windows, length). The last window ends at the edge, so that every pixel is covered."""
    last_start = max(length - width, 0)
    starts = np.array([*range(0, last_start, max(width // 2, 1)), last_start])[:, None]
    return (starts <= np.arange(length)) & (np.arange(length) < starts + width)
