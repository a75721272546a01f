"""JPEG, PNG, TIFF, BMP and WebP."""

import warnings
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from common.io import limits
from common.io.intensity import is_underexposed, stretch_inliers

_PNG_BIT_DEPTH_OFFSET = 24

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `limits` sets the maximum


def iterate_raster_frames(file: BinaryIO) -> Iterator[np.ndarray]:
    """Yield each frame of `file` as displayed, in uint8. Only a TIFF has several: those of a JPEG are previews."""
    try:
        image = Image.open(file, formats=("JPEG", "PNG", "TIFF", "BMP", "WEBP"))
    except Image.DecompressionBombError:
        raise limits.UnusableFileError(f"too large: over {limits.MAX_IMAGE_PIXELS:,} pixels in an image") from None
    for index, page in enumerate(ImageSequence.Iterator(image) if image.format == "TIFF" else [image]):
        limits.check_shape(getattr(image, "n_frames", 1), page.height, page.width)
        if page.mode in ("RGB", "RGBA") and _get_bit_depth(page, file) == 16:
            page = _rescale_colour(page, index, file)
        ImageOps.exif_transpose(page, in_place=True)
        yield convert_for_display(page)


def _get_bit_depth(page: Image.Image, file: BinaryIO) -> int:
    if page.format == "PNG":
        file.seek(_PNG_BIT_DEPTH_OFFSET)
        return file.read(1)[0]
    return np.max(page.getexif().get(ExifTags.Base.BitsPerSample, 8)) if page.format == "TIFF" else 8


def _rescale_colour(page: Image.Image, index: int, file: BinaryIO) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which loses an image that uses the low bits."""
    import imagecodecs

    file.seek(0)
    content, exif = file.read(), page.getexif()
    values = imagecodecs.png_decode(content) if page.format == "PNG" else imagecodecs.tiff_decode(content, index=index)
    if page.format == "TIFF" and exif.get(ExifTags.Base.PlanarConfiguration) == 2:
        values = np.moveaxis(values, 0, 2)
    colours = values[..., :3] if values.shape[2] > 2 else values[..., [0, 0, 0]]
    if not is_underexposed(colours, 16):
        return page
    image = Image.fromarray(stretch_inliers(np.ascontiguousarray(colours)))
    if page.mode == "RGBA":
        image.putalpha(Image.fromarray((values[..., -1] >> 8).astype(np.uint8)))
    image.getexif()[ExifTags.Base.Orientation] = exif.get(ExifTags.Base.Orientation, 1)
    return image


def convert_for_display(image: Image.Image) -> np.ndarray:
    """Convert `image` to uint8 greyscale or RGB pixels, with transparency composited over black."""
    if image.mode.startswith(("I", "F")):  # greyscale of more than 8 bits, which seldom fills its range
        return stretch_inliers(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
