import cv2
import numpy as np

from common.data.dataset import Dataset
from common.leakage.seen import compute_signatures, match_signatures
from tests.leakage.subjects import (
    create_dataset,
    degrade_image,
    generate_images,
    get_true_subject,
    list_names,
    make_blank_image,
)


def find_seen_names(dataset, signatures):
    """Return the names of the images in `dataset` that match `signatures`."""
    return set(np.array(list_names(dataset))[match_signatures(dataset, signatures)])


def test_copies_and_other_slices_are_seen_and_other_subjects_are_not(tmp_path):
    all_images = generate_images(range(12), slices=12)
    trained = {name: all_images[name] for name in (f"p{p}_{n}" for p in range(8) for n in range(3))}
    signatures = compute_signatures(create_dataset(tmp_path / "run", trained | {"blank": make_blank_image()}))
    seen_images = {"p0_0": trained["p0_0"], "p1_0": degrade_image(trained["p1_0"])[:, ::-1]}
    seen_images |= {
        f"p2_{n}": all_images[f"p2_{n}"] for n in range(3, 12)
    }  # the distant slices match through the adjacent ones
    unseen_images = {f"p{p}_{n}": all_images[f"p{p}_{n}"] for p in range(8, 12) for n in range(3)}
    assert find_seen_names(
        create_dataset(tmp_path / "new", seen_images | unseen_images | {"blank": make_blank_image()}), signatures
    ) == set(seen_images)
    assert (signatures.shape, signatures.dtype) == ((24, 128), np.uint8)


def test_one_seen_image_marks_all_images_of_its_subject(tmp_path):
    images = generate_images(range(4), slices=1)
    signatures = compute_signatures(create_dataset(tmp_path / "run", {"p0_0": images["p0_0"]}))
    images["p0_other_view"] = images.pop("p3_0")
    assert find_seen_names(create_dataset(tmp_path / "new", images, subject=get_true_subject), signatures) == {
        "p0_0",
        "p0_other_view",
    }


def test_an_image_with_little_detail_is_seen_only_as_an_exact_copy(tmp_path):
    spots = {f"spot{level}": cv2.circle(make_blank_image(), (88, 88), 20, level, -1) for level in (150, 160)}
    signatures = compute_signatures(create_dataset(tmp_path / "run", {"spot150": spots["spot150"]}))
    assert find_seen_names(create_dataset(tmp_path / "new", spots), signatures) == {"spot150"}


def test_a_blank_slice_in_training_and_in_each_new_subject_matches_nothing(tmp_path):
    def read_subjects(name, seeds):
        images = generate_images(seeds, slices=2) | {f"p{seed}_blank": make_blank_image() for seed in seeds}
        return create_dataset(tmp_path / name, images, subject=get_true_subject)

    trained, new = read_subjects("run", range(3)), read_subjects("new", range(3, 6))
    assert (len(new), find_seen_names(new, compute_signatures(trained))) == (6, set())
    assert set(new.rows.digest).isdisjoint(trained.rows.digest)


def test_a_subset_is_checked_without_reading_the_other_rows(tmp_path, monkeypatch):
    dataset = create_dataset(tmp_path, generate_images(range(10), slices=2))
    signatures, paths, read_pixels = compute_signatures(dataset.select_rows(range(10))), set(), Dataset.pixels

    def record_paths(self, indices):
        paths.update(self.rows.path.iloc[indices])
        return read_pixels(self, indices)

    monkeypatch.setattr(Dataset, "pixels", record_paths)
    assert match_signatures(dataset.select_rows([19, 0]), signatures).tolist() == [False, True]
    assert paths == set(dataset.rows.path[[19, 0]])
