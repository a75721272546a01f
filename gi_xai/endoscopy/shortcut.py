"""A study of whether a model can score from an endoscope's burned-in overlays."""

import numpy as np
import pandas as pd

from common.evaluation.shortcut import shortcut_scores
from common.pipeline.experiment import Experiment
from common.preprocessing.endoscopy import overlay_mask
from common.report.blocks import Section, Table, Text
from common.xai.explain import explain_system

MAPPED_FRAME_COUNT = 24


def measure_shortcut(experiment: Experiment) -> Section:
    """Return how well the overlays alone predict the classes of `experiment`, and how much of its maps they get."""
    folds = experiment.get_test_folds(experiment.splits[0])
    scores = shortcut_scores(experiment.dataset, folds, experiment.preprocessing)
    frames = experiment.sample_test_images(MAPPED_FRAME_COUNT)
    images = frames.pixels(np.arange(len(frames)))
    overlays = np.array([overlay_mask(image) for image in images])
    fractions = {"the frame's area": overlays.mean()}
    for method in ("gradcam", "saliency"):
        explanation = explain_system(experiment.predictor, images, method)["final"]
        for part, maps in {"whole": explanation.maps, **explanation.branches}.items():
            fractions[f"{method}, {part}"] = np.mean(
                (maps * overlays).sum((1, 2)) / np.maximum(maps.sum((1, 2)), 1e-12)
            )
    table = pd.DataFrame({"of": list(fractions), "fraction on the overlays": list(fractions.values())})
    return Section(
        "The overlay shortcut",
        [
            Text(
                "Endoscopes burn a position box, text and black borders into their frames. Where those go with "
                "the class, a model can score well without looking at tissue."
            ),
            Table("shortcut", "How well the classes can be told from the overlay regions alone.", scores),
            Table(
                "shortcut-maps",
                f"How much of each map falls on the overlays. The mean of {len(images)} unseen frames. "
                + experiment.describe_study_model(),
                table,
            ),
        ],
    )
