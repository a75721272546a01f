"""Reading DICOM files into 224-pixel RGB batches: xaimed, and a simple pydicom and OpenCV loop.

Both scale each image by min-max, and both return a mean of the pixels so that results can be compared.
Call `read_with_xaimed` with an empty XAIMED_CACHE for the first time, and once more for the second.
"""

from pathlib import Path

import cv2
import numpy as np
import pydicom
from pydicom.data import get_testdata_file
from pydicom.uid import generate_uid

from common.data.dataset import read_dataset
from common.io.options import ReadOptions

SIZE = 224
BATCH = 32
SLICES_PER_SUBJECT = 100


def make_files(directory: Path, file_count: int) -> None:
    """Write `file_count` 16-bit slices of 256 x 256, like ADNI's, to `directory`, with pydicom's sample MR header."""
    random = np.random.default_rng(0)
    dicom = pydicom.dcmread(get_testdata_file("MR_small.dcm", download=False))
    dicom.Rows = dicom.Columns = 256
    for index in range(file_count):
        subject, number = divmod(index, SLICES_PER_SUBJECT)
        pixels = cv2.resize(random.integers(0, 4096, (32, 32), np.int16), (256, 256))
        dicom.PixelData = pixels.tobytes()
        dicom.PatientID, dicom.InstanceNumber = f"{subject:04d}", number
        dicom.SOPInstanceUID = generate_uid(entropy_srcs=[str(index)])
        path = Path(directory, ("CN", "MCI", "AD")[subject % 3], f"{subject:04d}", f"{number:03d}.dcm")
        path.parent.mkdir(parents=True, exist_ok=True)
        dicom.save_as(path)


def read_with_xaimed(directory: Path) -> float:
    """Read the files in `directory` through `read_dataset`, and return a mean of their pixels."""
    dataset = read_dataset(directory, ReadOptions(whole_series=False), size=SIZE)
    starts = range(0, len(dataset), BATCH)
    batches = (dataset.pixels(range(start, min(start + BATCH, len(dataset)))) for start in starts)
    return float(np.mean([_compute_sparse_mean(batch) for batch in batches]))


def read_with_pydicom(directory: Path) -> float:
    """Read the files in `directory` with pydicom and OpenCV, and return a mean of their pixels."""
    paths = sorted(Path(directory).rglob("*.dcm"))
    starts = range(0, len(paths), BATCH)
    batches = (np.stack([_read_file(path) for path in paths[start : start + BATCH]]) for start in starts)
    return float(np.mean([_compute_sparse_mean(batch) for batch in batches]))


def _read_file(path: Path) -> np.ndarray:
    grey = cv2.normalize(pydicom.dcmread(path).pixel_array, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return cv2.cvtColor(cv2.resize(grey, (SIZE, SIZE), interpolation=cv2.INTER_AREA), cv2.COLOR_GRAY2RGB)


def _compute_sparse_mean(batch: np.ndarray) -> float:
    """Subsample, so that checking the result adds no measurable time."""
    return batch[:, ::32, ::32].mean()
