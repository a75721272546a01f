"""DICOM slices stacked into a volume."""

import warnings
from collections.abc import Iterable

import numpy as np

from common.io import limits
from common.io.dicom import Dicom, FrameGeometry, parse_dataset
from common.io.headers import Header, compute_pseudonym
from common.io.volumes import MIN_SLICES, Volume

_LPS_TO_RAS = np.diag([-1, -1, 1, 1])
_MAX_GAP = 3.5  # in multiples of the median slice spacing


def add_geometry(header: Header, dicom: Dicom) -> Header:
    """Return `header` with `is_volume` if `dicom` is a volume, or with `series` and `depth` if it may be a slice."""
    geometries = dicom.list_geometries()
    if len({geometry.depth for geometry in geometries}) >= MIN_SLICES or (geometries and _is_mosaic(dicom)):
        return header._replace(is_volume=True)
    if len(geometries) != 1 or not (series_uid := dicom.get_value("SeriesInstanceUID")):
        return header
    stack_id = f"{series_uid} {dicom.get_value('EchoNumbers')} {dicom.shape} {np.abs(geometries[0].normal).argmax()}"
    return header._replace(series=compute_pseudonym(stack_id).removeprefix("id-"), depth=geometries[0].depth)


def stack_slices(files: Iterable[Dicom]) -> Volume:
    """Stack slices by depth on a regular grid, on which a missing slice is replaced by its nearest neighbour.

    Args:
        files: The files of one series. Of several at one depth, as in a time series, the first instance is used.

    Returns:
        The volume.

    Raises:
        UnusableFileError: The series has a wide gap, or exceeds a size limit.
    """
    slices: dict[float, tuple[int, FrameGeometry, np.ndarray]] = {}
    for dicom in files:
        if _is_mosaic(dicom):
            return _unpack_mosaic(dicom)
        instance_number = int(dicom.get_value("InstanceNumber") or 0)
        for geometry, values in zip(dicom.list_geometries(), dicom.iterate_intensities(), strict=True):
            if geometry.depth not in slices or instance_number < slices[geometry.depth][0]:
                slices[geometry.depth] = instance_number, geometry, values
        limits.check_shape(len(slices), *dicom.shape[1:])

    depths = np.array(sorted(slices))
    gaps = np.diff(depths)
    if gaps.max() > _MAX_GAP * np.median(gaps):
        raise limits.UnusableFileError(f"incomplete series: {gaps.max():.0f} mm have no slice")
    grid = np.linspace(depths[0], depths[-1], int((gaps / np.median(gaps)).round().sum()) + 1)
    voxels = np.stack([slices[depths[np.abs(depths - depth).argmin()]][2] for depth in grid])
    first, last = slices[depths[0]][1], slices[depths[-1]][1]
    axes = [first.row_step, first.column_step, (last.origin - first.origin) / (len(grid) - 1), first.origin]
    return Volume(np.moveaxis(voxels, 0, 2), _LPS_TO_RAS @ np.vstack([np.column_stack(axes), [0, 0, 0, 1]]))


def _is_mosaic(dicom: Dicom) -> bool:
    """Siemens tiles a volume into one frame, and describes the tiling in a private header that anonymisers may drop."""
    return "MOSAIC" in (dicom.get_value("ImageType") or "") and (0x29, 0x1010) in parse_dataset(dicom.content)[0]


def _unpack_mosaic(dicom: Dicom) -> Volume:
    with warnings.catch_warnings(action="ignore"):  # the import warns that these readers are experimental
        from nibabel.nicom.dicomwrappers import MosaicWrapper

    class DecodedMosaic(MosaicWrapper):
        def get_pixel_array(self) -> np.ndarray:
            return next(dicom.iterate_intensities())

    mosaic = DecodedMosaic(parse_dataset(dicom.content)[0])
    return Volume(mosaic.get_unscaled_data(), _LPS_TO_RAS @ mosaic.affine)
