"""The gradient-based methods.

Each gives evidence, (n, *image size, channels), for each branch. Evidence is additive over branches and members,
and is converted to a map only after that summation.
"""

from collections.abc import Callable

import numpy as np
from sklearn.utils import gen_batches

from common.console import print_message
from common.errors import InputError
from common.xai.methods import GRADCAM, SALIENCY, SMOOTHGRAD, Method, Options
from common.xai.runner import Runner
from common.xai.system import BATCH_SIZE

NOISY_COPY_COUNT = 32
PATH_STEP_COUNTS, PATH_TOLERANCE = (32, 128, 512), 0.02


def compute_evidence(
    method: Method, runner: Runner, images: np.ndarray, targets: np.ndarray, visible_mask: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Compute one member's evidence.

    Args:
        method: A method that reads features or gradients.
        runner: The member's runner.
        images: Preprocessed float32 images.
        targets: A class index for each image.
        visible_mask: The pixels that preprocessing keeps, or None for all. The others get no evidence.

    Returns:
        The evidence by branch. Its channels are the positive and negative parts for Grad-CAM and HiResCAM. For the
        other methods they are the image's, and the only branch is "".
    """
    evidence = {}
    if method.reads == "features":
        for branch, (features, gradients) in runner.compute_tap_gradients(images, targets).items():
            if method is GRADCAM:
                gradients = gradients.mean(axis=tuple(range(1, gradients.ndim - 1)), keepdims=True)
            # The two signs are resampled separately, so that each cell is rectified as Grad-CAM defines.
            cells, placement = np.einsum("...c,...c->...", features, gradients), runner.trace.placements[branch]
            evidence[branch] = placement.resample_to_pixels(_split_signs(cells), runner.options.smoothing, visible_mask)
    elif method is SALIENCY:
        evidence[""] = runner.compute_image_gradients(images, targets)[1]
    else:
        compute = _average_noisy_gradients if method is SMOOTHGRAD else _integrate_gradients
        evidence[""] = np.stack([compute(runner, image, target) for image, target in zip(images, targets, strict=True)])
    # The mask precedes any scaling, so that a map's peak is a visible pixel.
    return evidence if visible_mask is None else {b: values * visible_mask[..., None] for b, values in evidence.items()}


def sum_branches(method: Method, branches: dict[str, np.ndarray]) -> np.ndarray:
    """Return the sum of the evidence of `method` in `branches`, on a scale that is comparable between members."""
    total = np.sum(list(branches.values()), axis=0)
    if method.reads != "features":
        return total  # gradients at the pixels have the same unit
    if len(branches) > 1:  # they sum to one score, so the negative evidence of one cancels the positive of another
        total = _split_signs(total[..., 0] - total[..., 1])
    return _normalise_peak(total)  # a ViT's activations are far smaller than a CNN's


def convert_to_maps(method: Method, evidence: np.ndarray, options: Options) -> np.ndarray:
    """Return the maps for the `evidence` of `method`, signed if the method or `options` says so."""
    if method.reads == "gradients":
        return (evidence if method.signed else np.abs(evidence)).sum(axis=-1)
    return _normalise_peak(evidence[..., 0] - evidence[..., 1] if options.signed else evidence[..., 0].clip(0))


def _split_signs(values: np.ndarray) -> np.ndarray:
    return np.stack([values.clip(0), (-values).clip(0)], axis=-1)


def _normalise_peak(arrays: np.ndarray) -> np.ndarray:
    peaks = np.abs(arrays).max(axis=tuple(range(1, arrays.ndim)), keepdims=True)
    return arrays / np.where(peaks > 0, peaks, 1)


def _average_noisy_gradients(runner: Runner, image: np.ndarray, target: int) -> np.ndarray:
    generator, count = np.random.default_rng(runner.options.seed), runner.options.samples or NOISY_COPY_COUNT
    standard_deviation = runner.options.noise * (float(np.ptp(image)) or 1.0)

    def add_noise(rows: slice) -> np.ndarray:
        return image + standard_deviation * generator.standard_normal((rows.stop - rows.start, *image.shape), "f4")

    return _sum_weighted_gradients(runner, target, add_noise, np.full(count, 1 / count))


def _integrate_gradients(runner: Runner, image: np.ndarray, target: int) -> np.ndarray:
    """Increase the step count until the attributions sum to the change in score, unless `samples` fixes it."""
    baseline, samples = np.asarray(runner.options.baseline, np.float32), runner.options.samples
    try:
        baseline = np.broadcast_to(baseline, image.shape)
    except ValueError:
        raise InputError(f"baseline must be a number or of shape {image.shape}; got shape {baseline.shape}.") from None
    (start, end), _ = runner.compute_image_gradients(np.stack([baseline, image]), np.full(2, target))
    for count in [samples] if samples else PATH_STEP_COUNTS:
        values = _integrate_path(runner, target, baseline, image - baseline, count)
        if abs(values.sum() - (end - start)) <= PATH_TOLERANCE * abs(end - start) + 1e-5:
            return values
    print_message(f"Integrated gradients sum to {values.sum():.3g}, not {end - start:.3g}. Increase samples={count}.")
    return values


def _integrate_path(runner: Runner, target: int, start: np.ndarray, change: np.ndarray, count: int) -> np.ndarray:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    fractions = ((nodes + 1) / 2).astype(np.float32).reshape(-1, *[1] * start.ndim)
    return change * _sum_weighted_gradients(runner, target, lambda rows: start + fractions[rows] * change, weights / 2)


def _sum_weighted_gradients(
    runner: Runner, target: int, create_variants: Callable[[slice], np.ndarray], weights: np.ndarray
) -> np.ndarray:
    """Return the weighted sum of the gradients at variants of one image, which are created a batch at a time."""
    total = np.zeros(())
    for rows in gen_batches(len(weights), BATCH_SIZE):
        _, gradients = runner.compute_image_gradients(create_variants(rows), np.full(len(weights[rows]), target))
        total = total + np.tensordot(weights[rows], gradients, 1)
    return total.astype(np.float32)
