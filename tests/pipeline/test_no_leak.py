"""With labels shuffled between subjects there is nothing to learn, so any score above chance is a leak."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import xaimed
from common.backend import keras
from xaimed.papers import PAPERS

SUBJECTS, SLICES = 60, 6


@pytest.fixture(scope="module")
def shuffled(tmp_path_factory):
    """Subjects who are easy to recognise, and a backbone that keeps what tells them apart."""
    directory, random, rows = tmp_path_factory.mktemp("shuffled"), np.random.default_rng(0), []
    for subject, label in enumerate(random.permutation(["ill", "well"] * (SUBJECTS // 2))):
        appearance = random.uniform(40, 215, (8, 8)).repeat(4, 0).repeat(4, 1)
        for number in range(SLICES):
            rows.append((f"{subject}-{number}.png", label, f"s{subject}"))
            Image.fromarray((appearance + random.normal(0, 5, appearance.shape)).astype(np.uint8)).save(
                directory / rows[-1][0]
            )
    pd.DataFrame(rows, columns=["path", "label", "subject"]).to_csv(directory / "data.csv", index=False)
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((32, 32, 3)),
        keras.layers.Rescaling(1 / 64, -2),
        keras.layers.Conv2D(128, 32, activation="relu"),
    ]
    keras.Sequential(layers).save(directory / "memory.keras")
    return directory


@pytest.mark.parametrize("paper", PAPERS)
def test_shuffled_labels_score_at_chance_though_the_papers_protocol_learns_them(paper, shuffled, tmp_path, no_report):
    options = {"members": str(shuffled / "memory.keras"), "image_size": 32, "epochs": 12, "batch_size": 32}
    run = xaimed.train(paper, shuffled / "data.csv", out=tmp_path, split="both", folds=2, **options)
    auc = run.metrics.query("model == 'final' and metric == 'auc'").set_index(["split", "level"]).value
    # Two and a half standard errors of an AUC on 30 against 30 subjects.
    assert auc["subject"].max() < 0.5 + 2.5 * 0.075
    assert auc["image", "image"] > 0.8
