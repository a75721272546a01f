"""Synthetic brain MRI as DICOM, for the demo, the notebooks and the tests. It contains no patient data."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pydicom
from pydicom.uid import MRImageStorage, generate_uid

from common.files import write_csv
from common.outputs import write_output_directory

CLASSES = {"healthy": 0.0, "atrophy": -0.32, "lesion": 0.5}
"""Class -> the change in the brightness of the planted region, which lies in the lower left of the image."""
_CENTRE, _RADIUS = np.array([-0.36, 0.34]), 0.17  # the image spans -1 to 1


def write_phantoms(folder: Path, subjects_per_class: int = 20, slices: int = 6, size: int = 96, seed: int = 0) -> Path:
    """Write a synthetic data set: images/, masks/ of the planted region, and manifest.csv.

    Args:
        folder: A directory that is new or empty, or that this function wrote before.
        subjects_per_class: The number of subjects in each of the classes healthy, atrophy and lesion.
        slices: The number of images of each subject.
        size: The side of each image, in pixels.
        seed: Determines the images. Different seeds give different subjects.

    Returns:
        The path of the manifest.

    Example:
        >>> write_phantoms("example-phantoms", subjects_per_class=2, slices=1).as_posix()
        'example-phantoms/manifest.csv'
    """
    rows = []
    with write_output_directory(folder, "phantoms") as staging_directory:
        (staging_directory / "masks").mkdir(parents=True)
        for index, label in enumerate(list(CLASSES) * subjects_per_class):
            subject = f"phantom{seed}-{index + 1:03}"
            images, mask = generate_phantom_scan(label, slices, size, np.random.default_rng([seed, index]))
            encoded_mask = cv2.imencode(".png", 255 * mask.astype(np.uint8))[1].tobytes()
            for position, image in enumerate(images, start=1):
                path = Path("images", label, f"{subject}_{position}.dcm")
                _write_dicom(image, subject, staging_directory / path)
                (staging_directory / "masks" / f"{path.stem}.png").write_bytes(encoded_mask)
                rows.append({"path": path.as_posix(), "label": label, "subject": subject})
        write_csv(pd.DataFrame(rows), staging_directory / "manifest.csv")
    return Path(folder).expanduser() / "manifest.csv"


def generate_phantom_scan(label: str, slices: int, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Generate the scan of one subject.

    Args:
        label: A key of `CLASSES`.
        slices: The number of images.
        size: The side of each image, in pixels.
        rng: Draws the anatomy and the noise.

    Returns:
        The images, with values from 0 to 1, and the mask of the planted region.
    """
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    width, height = rng.uniform(0.7, 0.8), rng.uniform(0.84, 0.92)
    texture, drift = _generate_texture(size, rng), _generate_texture(size, rng)
    ventricle, brightness = rng.uniform(0.05, 0.1), rng.uniform(0.28, 0.4)
    centre = _CENTRE + rng.uniform(-0.04, 0.04, 2)
    distance = np.hypot(x - centre[0], y - centre[1]) / _RADIUS
    change = CLASSES[label] * rng.uniform(0.6, 1) * _compute_soft_mask(distance, 0.85, 0.15)

    images = []
    for depth in np.linspace(-1, 1, slices):
        radius = np.hypot(x / width, y / height) / (1 - 0.04 * depth**2)
        tissue = brightness + 0.05 * np.tanh(2 * (np.cos(depth / 2) * texture + np.sin(depth / 2) * drift))
        fluid = _compute_soft_mask(np.hypot((abs(x) - 0.12) / ventricle, (y + 0.08) / (0.26 + 0.05 * depth)), 1, 0.15)
        brain = (tissue * (1 - 0.8 * fluid) + change) * _compute_soft_mask(radius, 0.88, 0.015)
        skull = _compute_soft_mask(radius, 1, 0.01) - _compute_soft_mask(radius, 0.94, 0.01)
        images.append(np.clip(brain + 0.95 * skull + rng.normal(0, 0.008, x.shape), 0, 1))
    return np.array(images), distance <= 1


def _compute_soft_mask(distance: np.ndarray, edge: float, softness: float) -> np.ndarray:
    return (1 - np.tanh((distance - edge) / softness / 2)) / 2


def _generate_texture(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return band-passed noise, which identifies a subject as cortical folding does."""
    noise = rng.normal(size=(size, size))
    band = cv2.GaussianBlur(noise, (0, 0), size / 80) - cv2.GaussianBlur(noise, (0, 0), size / 40)
    return band / band.std()


def _write_dicom(image: np.ndarray, subject: str, path: Path) -> None:
    dicom = pydicom.Dataset()
    dicom.SOPClassUID, dicom.Modality, dicom.PatientID = MRImageStorage, "MR", subject
    dicom.SOPInstanceUID = generate_uid(entropy_srcs=[path.name])
    dicom.set_pixel_data((image * 4095).astype(np.uint16), "MONOCHROME2", 12, generate_instance_uid=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    dicom.save_as(path, enforce_file_format=True)
