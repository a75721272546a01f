"""Small data sets on disk whose true groups are known."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.audit_scale import generate_subject
from common.data.dataset import read_dataset


def generate_images(seeds, slices=4, **options):
    """Return `slices` images for each of `seeds`, by name. `options` are those of `generate_subject`.

    A name starts with its true subject, which the code under test must not use.
    """
    return {
        f"p{seed}_{n}": image for seed in seeds for n, image in enumerate(generate_subject(seed, slices, **options))
    }


def degrade_image(image):
    """Return `image` downscaled and JPEG-compressed."""
    resized = cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA)
    return cv2.imdecode(cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], cv2.IMREAD_UNCHANGED)


def create_dataset(directory, images, **columns):
    """Write `images` below `directory` and return their data set. Each of `columns` is a function of a name."""
    (directory / "scans").mkdir(parents=True)
    for name, image in images.items():
        cv2.imwrite(str(directory / "scans" / f"{name}.png"), image)
    dataset = read_dataset(directory, labelled=False)
    columns = {"label": lambda name: "a", "subject": lambda name: ""} | columns
    columns.setdefault("scan", columns["subject"])
    rows = dataset.rows.assign(**{key: list(map(function, list_names(dataset))) for key, function in columns.items()})
    return replace(dataset, rows=rows, subject_source="table" if rows.subject.any() else "none")


def list_names(dataset):
    """Return the name of each image in `dataset`."""
    return [Path(path).stem for path in dataset.rows.path]


def get_true_subject(name):
    """Return the subject that the image called `name` was generated for."""
    return name.partition("_")[0]


def get_subjects_by_name(dataset):
    """Return the subject that `dataset` assigns to each image name."""
    return dict(zip(list_names(dataset), dataset.rows.subject, strict=True))


def compute_rand_index(dataset):
    """Return the adjusted Rand index between the subjects of `dataset` and the true ones."""
    return adjusted_rand_score(list(map(get_true_subject, list_names(dataset))), dataset.rows.subject)


def make_blank_image():
    """Return a black image of the generated images' size."""
    return np.zeros((176, 176), np.uint8)
