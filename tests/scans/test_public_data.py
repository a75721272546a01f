"""The scan model and novelty detection on real images, split by subject."""

import cv2
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from common.scans.descriptor import describe
from common.scans.model import ScanModel
from common.scans.novelty import Familiarity
from tests.scans.cohorts import convert_to_grey


def read_images(paths):
    """Return the RGB images at `paths`, at 224 pixels."""
    images = (cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths)
    return np.stack([cv2.resize(image, (224, 224), interpolation=cv2.INTER_AREA) for image in images])


@pytest.fixture(scope="module")
def mri(public_data):
    rows = pd.read_csv(public_data / "oasis-slices/subjects.csv").query("slice % 4 == 2")
    X = describe(read_images(public_data / "oasis-slices" / path for path in rows.path))
    return X, (rows.label != "NonDemented").to_numpy(int), rows.subject.to_numpy()


def predict_out_of_fold(X, y, subjects):
    """Return the label in `y` of each of `subjects`, and its out-of-fold probability from the descriptors `X`."""
    folds = StratifiedGroupKFold(5, shuffle=True, random_state=0).split(X, y, subjects)
    tables = [
        ScanModel(2).fit(X[fit], y[fit], subjects[fit]).predict_scans(X[test], subjects[test]) for fit, test in folds
    ]
    return pd.Series(y).groupby(subjects).first(), pd.concat(tables).sort_index()[1]


def test_dementia_is_detected_in_new_subjects(mri):
    labels, p = predict_out_of_fold(*mri)
    assert roc_auc_score(labels, p) > 0.67
    assert log_loss(labels, p) < 0.66


def test_shuffled_labels_give_the_prior(mri):
    X, y, subjects = mri
    _, p = predict_out_of_fold(X, np.repeat(np.random.default_rng(0).permutation(y[::8]), 8), subjects)
    assert np.abs(p - 0.5).mean() < 0.04


def test_endoscopy_is_unfamiliar_to_an_mri_run(mri, public_data):
    X, _, subjects = mri
    frames = read_images(sorted((public_data / "kvasir-seg/images").iterdir())[::4])
    is_training = np.isin(subjects, np.random.default_rng(0).permutation(np.unique(subjects))[:100])
    familiarity = Familiarity().fit(X[is_training], groups=subjects[is_training])
    assert familiarity.predict(X[~is_training]).mean() <= 0.05
    assert familiarity.predict(describe(frames)).mean() >= 0.95
    assert familiarity.predict(describe(convert_to_grey(frames))).mean() >= 0.95


@pytest.mark.parametrize("training_count", [20, 120])
def test_mri_is_unfamiliar_to_a_run_on_varied_endoscopy(mri, public_data, training_count):
    frames = describe(read_images(sorted((public_data / "kvasir-few").rglob("*.jpg"))))
    draws = [np.random.default_rng(seed).permutation(frames) for seed in range(10)]
    fitted = [(Familiarity().fit(draw[:training_count]), draw[training_count:]) for draw in draws]
    assert np.mean([familiarity.predict(held_out) for familiarity, held_out in fitted]) <= 0.05
    assert min(familiarity.predict(mri[0]).mean() for familiarity, _ in fitted) >= 0.95
