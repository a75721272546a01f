"""Generated data in the layouts that users bring."""

import csv
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

AXIAL = (1, 0, 0, 0, 1, 0)
SAGITTAL = (0, 1, 0, 0, 0, -1)
COLLECTION_COLUMNS = [
    *("Image Data ID", "Subject", "Group", "Sex", "Age", "Visit", "Modality"),
    *("Description", "Type", "Acq Date", "Format", "Downloaded"),
]


def write_image(path, seed=0, shape=(12, 16, 3)):
    """Write noise of this `shape` and `seed` to `path`, and return its pixels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


def write_images(directory, *names):
    """Write a different image to each of `names` below `directory`."""
    for seed, name in enumerate(names):
        write_image(directory / name, seed)


def make_dicom(pixels, photometric="MONOCHROME2", **values):
    """Return an MR image of `pixels`, with this `photometric` interpretation and the header `values`."""
    dicom = Dataset()
    dicom.file_meta = FileMetaDataset()
    dicom.SOPClassUID = uid.MRImageStorage
    dicom.set_pixel_data(np.ascontiguousarray(pixels), photometric, 8 * pixels.itemsize)
    dicom.update(values)
    return dicom


def save_dicom(dicom, path):
    """Save `dicom` to `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    dicom.save_as(path, enforce_file_format=True)
    return path


def write_dicom(path, pixels, **values):
    """Write `pixels` and the header `values` to `path`, and return `path`."""
    return save_dicom(make_dicom(pixels, **values), path)


def make_head(shape=(24, 32, 32), seed=0, ventricle=0.2):
    """Return a head of this `shape`, with noise from `seed` and a `ventricle` of this relative radius.

    Its axes run to right, anterior and superior, and it has a bright marker toward all three.
    """
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij", sparse=True)
    radius = np.sqrt(x**2 + y**2 + z**2)
    tissue = 400 + np.random.default_rng(seed).integers(0, 100, shape)
    voxels = np.where(radius < 0.9, tissue, 0)
    voxels[radius < ventricle] = 120
    voxels[(x - 0.4) ** 2 + (y - 0.4) ** 2 + (z - 0.2) ** 2 < 0.04] = 1000
    return voxels.astype(np.uint16)


def write_nifti(path, voxels, spacing=(1, 1, 1)):
    """Write `voxels` with this `spacing` to `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, np.diag([*spacing, 1])), path)
    return path


def write_series(directory, voxels, name="{}.dcm", spacing=(1, 1, 1), **values):
    """Write `voxels` with this `spacing` to `directory` as sagittal slices with the header `values`.

    The slices are numbered from the patient's left, and `name` formats each number as a file name.
    """
    values = {"SeriesInstanceUID": uid.generate_uid(entropy_srcs=[str(directory), name]), **values}
    for index, plane in enumerate(voxels):
        write_dicom(
            directory / name.format(index + 1),
            plane[::-1, ::-1].T,
            InstanceNumber=index + 1,
            ImageOrientationPatient=list(SAGITTAL),
            ImagePositionPatient=[round(-index * spacing[0], 4), 0, 0],
            PixelSpacing=[round(spacing[2], 4), round(spacing[1], 4)],
            **values,
        )


def write_adni_tree(directory, subjects_per_class=2, slices=16, size=32):
    """Write `directory`/ADNI with `subjects_per_class`, and return its collection table, `directory`/collection.csv.

    Each subject has one sagittal series of `slices` images of side `size`, and one localiser image. Ventricles grow
    from CN to MCI to AD. A series needs 16 slices to be stacked into a volume.
    """
    rows = []
    for index in range(3 * subjects_per_class):
        group, subject, image = (("CN", "MCI", "AD")[index % 3], f"999_S_{9001 + index}", 9000000 + 2 * index)
        voxels = make_head((slices, size, size), seed=index, ventricle=0.15 * (1 + index % 3))
        for description, image_id in ("MP-RAGE", image), ("3-plane_localizer", image + 1):
            write_series(
                Path(directory, "ADNI", subject, description, "2019-03-04_10_15_00.0", f"I{image_id}"),
                voxels if description == "MP-RAGE" else voxels[slices // 2][None] // 2 + 1,
                f"ADNI_{subject}_MR_{description}__br_raw_20190305111500456_{{}}_S9{index}_I{image_id}.dcm",
                spacing=(160 / slices, 200 / size, 160 / size),
                PatientID=subject,
                SeriesDescription=description,
            )
            demographics = [subject, group, "FM"[index % 2], 70 + index % 20]
            rows.append([f"I{image_id}", *demographics, 1, "MRI", description, "Original", "3/4/2019", "DCM", ""])
    table = Path(directory, "collection.csv")
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([COLLECTION_COLUMNS, *rows])
    return table


def write_zip(path, directory, files=None):
    """Zip `files`, or all of `directory`, to `path` under names relative to `directory`, and return `path`."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(directory.rglob("*")) if files is None else files:
            archive.write(file, file.relative_to(directory))
    return path
