"""Ground-truth mask files: which image each belongs to, and how it is read."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageOps

from common.console import format_count, print_message
from common.data.dataset import Dataset
from common.errors import InputError, summarise_error

MAX_ASPECT_RATIO_ERROR = 0.02  # beyond the rounding of the mask's sides
MAX_LISTED_PATH_COUNT = 3


def match_mask_files(directory: Path | None, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Pair each image with the mask file of the same stem, and print the files that remain unpaired.

    Where stems repeat, the mask's directories below `directory` must also be the last ones of the image's path.

    Args:
        directory: The directory of the masks. None returns `rows` unchanged.
        rows: Rows of a data set.

    Returns:
        The rows that have a mask, with the column `mask_path`, and a note without file names if any file is unpaired.

    Raises:
        InputError: If no mask matches, or a match is ambiguous.
    """
    if directory is None:
        return rows, []
    if not directory.is_dir():
        raise InputError(f"masks must be a directory of mask files; got {directory}.")
    suffixes, masks_by_stem = Image.registered_extensions(), defaultdict(list)
    mask_paths = [path for path in sorted(directory.rglob("*")) if path.suffix.lower() in suffixes and path.is_file()]
    for path in mask_paths:
        masks_by_stem[path.stem].append(path)
    # One mask cannot describe the frames of a volume, which share a path.
    image_paths = rows.path.drop_duplicates(keep=False).map(Path)
    is_repeated = image_paths.map(lambda path: path.stem).duplicated(keep=False)

    matches = {}
    for index, image_path in image_paths.items():
        candidates = masks_by_stem[image_path.stem]
        if len(candidates) > 1 or (candidates and is_repeated[index]):
            candidates = [path for path in candidates if _has_parents(image_path, path.parent.relative_to(directory))]
        if len(candidates) > 1:
            raise InputError(f"Several masks match {image_path}: {_format_paths(candidates)}. Keep one.")
        if candidates:
            if candidates[0].resolve() == image_path.resolve():
                raise InputError(f"{image_path} would be its own mask. Keep the images outside {directory}.")
            matches[index] = candidates[0]
    masks = pd.Series(matches, dtype=object)
    if masks.empty:
        example = Path(rows.path.iloc[0]).stem
        raise InputError(f"No mask in {directory} matches a single image. Name each as its image: {example}.png.")
    for path in masks[masks.duplicated()]:
        raise InputError(f"Several images match the mask {path}. Give the masks the images' directory names too.")

    unpaired_images, unpaired_masks = rows.path.drop(masks.index), sorted(set(mask_paths) - set(masks))
    image_count, mask_count = format_count(len(unpaired_images), "image"), format_count(len(unpaired_masks), "mask")
    if len(unpaired_images):
        print_message(f"Left out for lack of a mask: {image_count} ({_format_paths(list(unpaired_images.unique()))}).")
    if unpaired_masks:
        print_message(f"Left out for lack of an image: {mask_count} ({_format_paths(unpaired_masks)}).")
    note = f"Left out: {image_count} with no mask, and {mask_count} with no image."
    return rows.loc[masks.index].assign(mask_path=masks), [note] if len(unpaired_images) or unpaired_masks else []


def read_masks(dataset: Dataset, rows: pd.DataFrame) -> list[np.ndarray]:
    """Return the masks of `rows`, each checked against its image in `dataset`; none without the column `mask_path`."""
    indices = rows.index if "mask_path" in rows else []
    return [read_mask(rows.mask_path[i], dataset.read_original(i).shape, rows.path[i]) for i in indices]


def read_mask(path: Path, image_size: Sequence[int], image_path: str | None = None) -> np.ndarray:
    """Read a mask in the orientation in which its image is displayed.

    Args:
        path: The mask file. Masks of 0 and 1, labels, colours and JPEGs are all accepted.
        image_size: The height and width of its image, as displayed. The mask must have the same aspect ratio.
        image_path: The image file, whose EXIF orientation must leave no doubt about the mask's.

    Returns:
        True where the mask is not black.
    """
    try:
        with Image.open(path) as file:
            mask_orientation, is_jpeg = file.getexif().get(ExifTags.Base.Orientation), file.format == "JPEG"
            image = ImageOps.exif_transpose(file)
            values = np.atleast_3d(np.asarray(image if len(image.getbands()) == 1 else image.convert("RGB"))).max(2)
    except OSError as error:
        raise InputError(f"The mask {path} cannot be read ({summarise_error(error)}). Replace or remove it.") from None

    if not _have_same_aspect_ratio(values.shape, image_size):
        raise InputError(
            f"The mask {path} is {values.shape[1]} x {values.shape[0]} pixels, and its image is {image_size[1]} x "
            f"{image_size[0]} as displayed. Save the mask with the image's aspect ratio and orientation."
        )
    # A quarter turn of an oblong image changes the aspect ratio. No other EXIF transform does.
    orientation = _read_orientation(image_path) if image_path and mask_orientation is None else 1
    if orientation in (2, 3, 4) or (orientation > 4 and _have_same_aspect_ratio(values.T.shape, image_size)):
        raise InputError(
            f"{image_path} has EXIF orientation {orientation} and its mask {path} has none, so the mask may "
            f"follow either the stored or the displayed pixels. Tag the mask with {orientation} or 1."
        )
    return values > (values.max() / 2 if is_jpeg else 0)


def _read_orientation(path: str) -> int:
    try:
        with Image.open(path) as file:
            return file.getexif().get(ExifTags.Base.Orientation, 1)
    except OSError:  # a format without EXIF, such as DICOM
        return 1


def _have_same_aspect_ratio(mask_size: Sequence[int], image_size: Sequence[int]) -> bool:
    error = abs(np.log(mask_size[0] * image_size[1] / (mask_size[1] * image_size[0])))
    return error <= MAX_ASPECT_RATIO_ERROR + 1 / min(mask_size)


def _has_parents(path: Path, parents: Path) -> bool:
    return not parents.parts or path.parent.parts[-len(parents.parts) :] == parents.parts


def _format_paths(paths: Sequence[str | Path]) -> str:
    return ", ".join(map(str, paths[:MAX_LISTED_PATH_COUNT])) + ", ..." * (len(paths) > MAX_LISTED_PATH_COUNT)
