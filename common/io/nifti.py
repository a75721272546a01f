"""NIfTI and Analyze volumes."""

import gzip
import io
import logging
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import nibabel as nib
import numpy as np

from common.io import limits, storage
from common.io.limits import UnusableFileError
from common.io.volumes import Volume

logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # it logs each header field that it repairs

_MAX_UNCHECKED_BYTES = 200_000_000
"""nibabel allocates the size that a header declares. Above this size, the data is first checked to exist."""


def read_volume(path: str, get_axis_codes: Callable[[str], str | None], *, first_only: bool) -> Volume:
    """Read a NIfTI or Analyze file.

    Args:
        path: A .nii file or the .hdr of a pair, perhaps gzipped.
        get_axis_codes: From the path of an Analyze file to its axis directions, such as "RAS", if they are known.
        first_only: Read only the first volume of a time series.

    Returns:
        The volume, as float32.

    Raises:
        UnusableFileError: If the file is damaged or too large.
    """
    with ExitStack() as files:

        def open_stream(name: str) -> Any:
            file = files.enter_context(storage.open_file(name))
            return gzip.GzipFile(fileobj=file) if name.endswith(".gz") else file

        header, paired_path = open_stream(path), storage.get_paired_path(path)
        if paired_path and not storage.has_path(paired_path):
            raise UnusableFileError("damaged: its .img file is missing")
        data = open_stream(paired_path) if paired_path else header
        image_class = _detect_image_class(header.read(540), is_pair=bool(paired_path))
        parts = {"header": header, "image": data, "mat": io.BytesIO()}  # SPM's optional .mat is not read
        image = image_class.from_file_map({name: nib.FileHolder(None, parts[name]) for name in parts}, mmap=False)

        shape = (*image.shape, 1, 1)
        frame_count = shape[2] if first_only else math.prod(shape[2:])
        limits.check_shape(frame_count, *shape[:2])
        size = frame_count * shape[0] * shape[1] * image.get_data_dtype().itemsize
        limits.check_limit(size, limits.MAX_FILE_BYTES, "bytes")
        if size > _MAX_UNCHECKED_BYTES and not (data.seek(size - 1) and data.read(1)):
            raise UnusableFileError("damaged: its voxel data is truncated")
        extra_axes = (0 if first_only else slice(None),) * (image.ndim - 3)
        voxels = np.atleast_3d(np.asarray(image.dataobj[(..., *extra_axes)], np.float32))
        data.read(1)  # gzip checks its CRC only on reaching the end

    if image_class is nib.Spm2AnalyzeImage and (axis_codes := get_axis_codes(path)):  # Analyze stores no orientation
        axes, signs = nib.orientations.axcodes2ornt(axis_codes).T
        return Volume(voxels, np.eye(4)[:, [*axes.astype(int), 3]] * [*signs * image.header.get_zooms()[:3], 1])
    return Volume(voxels, image.affine)


def _detect_image_class(header: bytes, is_pair: bool) -> Any:
    pair_classes = (nib.Nifti1Pair, nib.Nifti2Pair, nib.Spm2AnalyzeImage)
    for image_class in pair_classes if is_pair else (nib.Nifti1Image, nib.Nifti2Image):
        if image_class.header_class.may_contain_header(header):
            return image_class
    raise UnusableFileError("damaged: it has no NIfTI or Analyze header")
