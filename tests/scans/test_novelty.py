import numpy as np
import pytest

from common.ensembling.storage import load, save
from common.scans.descriptor import WIDTH, describe
from common.scans.novelty import Familiarity
from tests.scans.cohorts import convert_to_grey, draw_brain, draw_mucosa


@pytest.fixture(scope="module")
def descriptors():
    rng = np.random.default_rng(0)
    brains = np.stack([draw_brain(rng, rng.uniform(4, 10)) for _ in range(80)])
    frames = np.stack([draw_mucosa(rng) for _ in range(80)])
    return {"brain": describe(brains), "frame": describe(frames), "grey frame": describe(convert_to_grey(frames))}


@pytest.mark.parametrize(
    ("training_kind", "other_kind"), [("brain", "frame"), ("brain", "grey frame"), ("frame", "brain")]
)
def test_twenty_images_suffice_to_detect_another_kind(descriptors, training_kind, other_kind, tmp_path):
    save(Familiarity().fit(descriptors[training_kind][:20]), tmp_path / "familiarity.npz")
    familiarity = load(tmp_path / "familiarity.npz")
    assert familiarity.predict(descriptors[other_kind]).all()
    assert familiarity.predict(descriptors[training_kind][20:]).mean() <= 0.05


def test_the_limit_is_estimated_on_held_out_subjects():
    rng = np.random.default_rng(0)
    subjects = rng.uniform(0, 1, (53, WIDTH))
    X, groups = np.repeat(subjects[:3], 30, axis=0), np.repeat(np.arange(3), 30)
    assert not Familiarity().fit(X, groups=groups).predict(subjects[3:]).any()
    assert Familiarity().fit(X).predict(subjects[3:]).all()


@pytest.mark.parametrize("image_count", [1, 5])
def test_a_single_training_subject_is_familiar(descriptors, image_count):
    familiarity = Familiarity().fit(descriptors["brain"][:image_count], groups=["only"] * image_count)
    assert not familiarity.predict(descriptors["brain"][:image_count]).any()
    assert familiarity.predict(descriptors["frame"]).all()
