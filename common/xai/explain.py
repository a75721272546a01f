"""Explain a Keras classifier, or the members and ensembles of a run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from common.backend import keras
from common.errors import InputError
from common.xai.explainer import Explainer, count_forward_passes
from common.xai.explanation import Explanation
from common.xai.inputs import split_inputs
from common.xai.methods import find_method, parse_options
from common.xai.standalone_model import MEMBER_NAME, StandaloneModel
from common.xai.system import System
from common.xai.trace import get_trace

STANDALONE_DEFAULTS = {"score": "logit", "smoothing": 0}  # as published, so that the maps equal other tools'


def explain_model(
    model: keras.Model, batch: Any, method: str = "gradcam", target: Any = None, **options: Any
) -> Explanation:
    """Compute the maps of any Keras classifier.

    Args:
        model: A built model, which is not modified.
        batch: Its inputs, as passed to `model.predict`.
        method: A name in `METHODS`.
        target: One class index, or one for each image. None explains the predicted classes.
        **options: Fields of `Options`.

    Returns:
        The explanation, with maps at the size of the images.
    """
    attribution_method, settings = find_method(method), parse_options(**STANDALONE_DEFAULTS | options)
    images, auxiliary_inputs, layout = split_inputs(model, batch, settings)
    if np.ndim(settings.baseline) == images.ndim - 1 - (layout.channel_axis is None):  # an image in the model's layout
        [baseline] = layout.convert_to_channels_last(np.array([settings.baseline]))
        settings = settings.model_copy(update={"baseline": baseline})
    pass_count = count_forward_passes(attribution_method, settings, len(images))
    system = StandaloneModel(get_trace(model, images.shape[1:], settings.layer, layout), settings, pass_count)
    explainer = Explainer(system, attribution_method, settings, len(images))
    explainer.runners[MEMBER_NAME] = system  # so that one forward pass gives the prediction and the map
    return explainer.explain_images(images, system.members, target, auxiliary_inputs=auxiliary_inputs)[MEMBER_NAME]


def explain_system(
    system: System,
    images: np.ndarray,
    method: str,
    *,
    models: Sequence[str] = ("final",),
    targets: Any = None,
    originals: Sequence[np.ndarray] = (),
    **options: Any,
) -> dict[str, Explanation]:
    """Compute the maps of a run's members and ensembles, all for the same targets.

    Args:
        system: The trained run.
        images: uint8 (n, size, size, 3), before preprocessing.
        method: A name in `METHODS`.
        models: The members and ensembles to explain.
        targets: One class or one for each image, by name or index. None explains what `final` predicts.
        originals: The images before resizing, on which the maps are drawn.
        **options: Fields of `Options`.

    Returns:
        An explanation by model. The maps have the size of `originals` if those share one, and else that of `images`.
    """
    for name in sorted(options.keys() & {"input", "output"}):
        raise InputError(f"{name}={options[name]!r} applies only to a Keras model. For a run, pass model=.")
    explainer = Explainer(system, find_method(method), parse_options(**options), len(images))
    explanations = explainer.explain_images(images, models, targets, originals)
    if len(sizes := {original.shape[:2] for original in originals}) != 1:
        return explanations
    return {model: explanation.resize_maps(*sizes) for model, explanation in explanations.items()}
