"""DataFrames, arrays and PIL images as `memory://` files, so that the reader sees only paths."""

import csv
import io
import itertools
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from common.errors import InputError
from common.files import escape_cell
from common.io.intensity import stretch_inliers

PREFIX = "memory://"


class MemoryFile(str):
    """The path of an in-memory file, which exists for as long as this object does. A pickle includes the content."""

    content: bytes
    listed_files: list["MemoryFile"]
    """The files that a table refers to, which exist for as long as it does."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_file, (self.rpartition("/")[2], self.content, self.listed_files)


FILES = weakref.WeakValueDictionary[str, MemoryFile]()


def store_inputs(data: Any) -> list[str]:
    """Replace the DataFrames and images among the inputs by in-memory files.

    An array is one image of shape (H, W) or (H, W, 1|3|4), or a batch of those. uint8 and uint16 are read like a PNG
    of that depth, and greyscale int16 like uint16. Floats and booleans must lie in [0, 1], and are multiplied by 255.

    Args:
        data: A path, a DataFrame, an array, a PIL image, or an iterable of those.

    Returns:
        A path for each path, table and image, in order. The caller keeps this list while it needs the files.

    Raises:
        InputError: An input has another type, or an array has an ambiguous shape, dtype or range.
    """
    return list(_iterate_paths(data, itertools.count()))


def store_table(table: pd.DataFrame) -> MemoryFile:
    """Store `table` as an in-memory CSV file, with a column for each named level of its index, and return its path."""
    table = table.reset_index([name for name in table.index.names if name is not None and name not in table])
    rows = [list(map(_format_cell, row)) for row in [table.columns, *table.itertuples(index=False)]]
    csv.writer(text := io.StringIO()).writerows(rows)
    listed_files = [FILES[cell] for row in rows for cell in row if cell in FILES]
    return _create_file("table.csv", text.getvalue().encode(errors="replace"), listed_files)


def attach_files(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with cells that keep the in-memory files of its `path` column alive, so that it can be read."""
    if not any(map(FILES.__contains__, table.path)):
        return table
    return table.assign(path=pd.Series([FILES.get(path, path) for path in table.path], table.index, object))


def _iterate_paths(data: Any, image_indices: Iterator[int]) -> Iterator[str]:
    if isinstance(data, str | os.PathLike):
        yield os.fspath(data)  # which is `data` itself for a MemoryFile
    elif isinstance(data, pd.DataFrame):
        names = [name for name in data if str(name).casefold() in ("path", "image")]
        if column := next((list(data[name]) for name in names if any(map(_is_image, data[name]))), None):
            paths = [_store_image(cell, next(image_indices)) if _is_image(cell) else cell for cell in column]
            data = data.drop(columns=names).assign(path=paths)  # the images replace a column of their file names
        yield store_table(data)
    elif _is_image(data):
        yield from (_store_image(image, next(image_indices)) for image in _split_batch(data))
    elif isinstance(data, Iterable) and not isinstance(data, bytes | Mapping):
        yield from (path for item in data for path in _iterate_paths(item, image_indices))
    else:
        raise InputError(f"data must be paths, DataFrames, arrays or PIL images; got {type(data).__name__}.")


def _is_image(value: Any) -> bool:
    """Return whether `value` is a PIL image or a numeric array. An array of objects or strings is a list of inputs."""
    is_array = hasattr(value, "__array__") and np.ndim(value) > 0
    return hasattr(value, "getbands") or (is_array and np.asarray(value).dtype.kind not in "OUT")


def _split_batch(data: Any) -> Iterable[Any]:
    shape: tuple[int, ...] = () if hasattr(data, "getbands") else np.shape(data)
    if len(shape) == 3 and shape[2] > 4 and shape[0] in (3, 4):
        hint = "Pass np.moveaxis(array, 0, -1) for the former, or list(array) for the latter."
        raise InputError(f"Shape {shape} is ambiguous: one channels-first image, or greyscale images. {hint}")
    return np.asarray(data) if len(shape) == 4 or (len(shape) == 3 and shape[2] > 4) else [data]


def _store_image(image: Any, index: int) -> MemoryFile:
    import imagecodecs
    from PIL import ImageOps

    from common.io.raster import convert_for_display

    pixels = convert_for_display(ImageOps.exif_transpose(image)) if hasattr(image, "getbands") else np.asarray(image)
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"Image {index} must have shape (H, W) or (H, W, 1|3|4), channels last; got {pixels.shape}.")
    if pixels.dtype.kind in "fb" and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = (pixels * np.float64(255)).round().astype(np.uint8)
    elif pixels.dtype.name == "int16" and pixels.shape[2:] in ((), (1,)):
        pixels = stretch_inliers(pixels.astype(np.int16).reshape(pixels.shape[:2]))
    if pixels.dtype.name not in ("uint8", "uint16"):
        actual = f"Image {index} has dtype {pixels.dtype} and values from {pixels.min():g} to {pixels.max():g}"
        raise InputError(f"{actual}, so its scale is ambiguous. Pass uint8, uint16, grey int16 or floats in [0, 1].")
    pixels = np.ascontiguousarray(pixels, pixels.dtype.name)  # in native byte order
    content = imagecodecs.png_encode(pixels, level=0, filter=imagecodecs.PNG.FILTER.NONE)
    return _create_file(f"image-{index}", bytes(content), [])


def _format_cell(cell: Any) -> str:
    """Integral floats lose their decimals, since one missing value turns a column of integers into floats."""
    if not (isinstance(cell, os.PathLike) or (pd.api.types.is_scalar(cell) and pd.notna(cell))):
        return ""
    return str(int(cell)) if pd.api.types.is_float(cell) and cell.is_integer() else escape_cell(str(cell))


def _create_file(name: str, content: bytes, listed_files: list[MemoryFile]) -> MemoryFile:
    file = MemoryFile(f"{PREFIX}{xxhash.xxh3_128_hexdigest(content)}/{name}")
    file.content, file.listed_files = content, listed_files
    return FILES.setdefault(str(file), file)
