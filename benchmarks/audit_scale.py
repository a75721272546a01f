"""Time, peak memory and accuracy of the audit on generated images whose groups are known.

    python -m benchmarks.audit_scale 50000

The audit runs in a separate process with an empty cache, so the figures include imports and decoding.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import adjusted_rand_score

from benchmarks.measure import measure_command

SIZE = 176


def generate_tissue_field(random: np.random.Generator, slices: int) -> np.ndarray:
    """Draw a field of `slices` slices from `random` that varies about as fast as a cortex does per millimetre."""
    field = gaussian_filter1d(random.standard_normal((slices + 8, 44, 44), np.float32), 2.2, axis=0)[4:-4]
    return field / field.std()


def generate_subject(seed: int, slices: int, common_variance: float = 0.3) -> np.ndarray:
    """Generate the slices of one subject's head. All subjects have the same skull.

    Args:
        seed: Identifies the subject.
        slices: The number of slices.
        common_variance: The fraction of the tissue's variance that all subjects have in common.

    Returns:
        uint8 of shape (slices, SIZE, SIZE).
    """
    random = np.random.default_rng([1, seed])
    common_field = generate_tissue_field(np.random.default_rng(0), slices)
    field = common_variance**0.5 * common_field + (1 - common_variance) ** 0.5 * generate_tissue_field(random, slices)
    tissue = np.array([cv2.resize(part, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC) for part in field])
    y, x = np.ogrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
    radius = np.hypot(x / 0.78, y / 0.9)
    head = np.where(radius < 0.92, random.uniform(100, 140) + 60 * np.tanh(tissue), 220 * (radius < 1))
    return (head + 2 * random.standard_normal(head.shape, np.float32)).clip(0, 255).astype(np.uint8)


def write_images(directory: Path, image_count: int) -> dict[str, int]:
    """Write `image_count` slices and altered copies to `directory`, and return each file name's subject."""
    random = np.random.default_rng(0)
    true_subjects: dict[str, int] = {}
    while len(true_subjects) < image_count:
        subject = len(true_subjects)
        slices = list(generate_subject(subject, random.choice([1, 1, 1, 4, 16, 32, 60])))
        if random.random() < 0.2:
            slices += [slices[0][:, ::-1], cv2.resize(slices[-1], (128, 128), interpolation=cv2.INTER_AREA)]
        label = random.choice(["a", "b", "c"])
        for image in slices[: image_count - len(true_subjects)]:
            path = directory / random.choice(["train", "test"], p=[0.8, 0.2]) / label / f"{len(true_subjects)}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), image, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(70, 96))])
            true_subjects[path.name] = subject
    return true_subjects


def main() -> None:
    parser = argparse.ArgumentParser(description="Audit generated images whose groups are known.")
    parser.add_argument("images", type=int)
    image_count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        true_subjects = write_images(directory / "images", image_count)
        audit = [sys.executable, "-m", "xaimed", "audit", str(directory / "images"), "--out", str(directory / "audit")]
        seconds, peak_gb = measure_command(audit, directory / "cache", expected_status=1)  # the generated split leaks
        groups = pd.read_csv(directory / "audit" / "groups.csv")
    expected = [true_subjects[Path(path).name] for path in groups.path]
    counts = {"images": len(groups), "subjects": len(set(expected)), "groups": groups.group.nunique()}
    ari = round(adjusted_rand_score(expected, groups.group), 4)
    print(json.dumps(counts | {"seconds": round(seconds), "peak_gb": round(peak_gb, 2), "ari": ari}))


if __name__ == "__main__":
    main()
