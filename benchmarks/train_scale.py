"""Time and peak memory of a complete `xaimed train`, at 5,000 and at 50,000 images, with a small frozen backbone.

python -m benchmarks.train_scale
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from benchmarks.measure import measure_command
from common.data.phantoms import CLASSES, generate_phantom_scan
from common.models import small

SLICES, SIZE = 25, 64


def write_images(directory: Path, image_count: int) -> Path:
    """Write `image_count` phantom slices to `directory`, and return the path of their manifest."""
    directory.mkdir()
    rows = []
    for subject in range(image_count // SLICES):
        label = list(CLASSES)[subject % len(CLASSES)]
        for number, image in enumerate(generate_phantom_scan(label, SLICES, SIZE, np.random.default_rng(subject))[0]):
            rows.append((f"{subject}-{number}.png", label, subject))
            cv2.imwrite(str(directory / rows[-1][0]), (255 * image).astype(np.uint8))
    pd.DataFrame(rows, columns=["path", "label", "subject"]).to_csv(directory / "data.csv", index=False)
    return directory / "data.csv"


if __name__ == "__main__":
    print("| images | seconds | peak memory, GB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        small.build_sequential(SIZE).save(root / "small.keras")
        for images in (5_000, 50_000):
            data = write_images(root / str(images), images)
            settings = f"--folds 1 --set image_size={SIZE} --set epochs=5".split()
            arguments = [str(data), "--members", str(root / "small.keras"), "--out", str(root / f"run-{images}")]
            seconds, peak_gb = measure_command(
                [sys.executable, "-m", "xaimed", "train", "ceoe-net", *arguments, *settings], root / f"cache-{images}"
            )
            print(f"| {images:,} | {seconds:.0f} | {peak_gb:.1f} |", flush=True)
