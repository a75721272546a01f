"""From a file or a series to 8-bit frames, whatever the format.

A format's library is imported for its first file, so that a cached data set imports none.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np

from common.errors import InputError, summarise_error
from common.io import limits, storage
from common.io.headers import Header, read_header
from common.io.intensity import convert_to_rgb
from common.io.limits import UnusableFileError
from common.io.options import ReadOptions

if TYPE_CHECKING:
    from common.io.dicom import Dicom
    from common.io.volumes import Volume

_VOLUME = re.compile(r"\.(nii|hdr)(\.gz)?$", re.IGNORECASE)
_DICOM = re.compile(rb".{128}DICM|[\x02\x08]\0.\0", re.DOTALL)
"""Without its preamble, a DICOM file starts with an early element of group 2 or 8."""
_RASTER = re.compile(rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|BM....\0\0\0\0|RIFF....WEBP", re.DOTALL)
_IMAGE_NAME = re.compile(r"\.(jpe?g|png|tiff?|bmp|webp|dcm|dicom|ima)$", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(r"(out of|insufficient|cannot allocate) memory", re.IGNORECASE)


class Source(NamedTuple):
    """A file or a series."""

    path: str
    files: tuple[str, ...]
    stamp: str
    """Changes whenever a file does."""
    form: Literal["unknown", "frames", "volume"] = "unknown"
    """Whether to decode the stored frames or to slice a volume. The header decides if it is unknown."""


class Slicer(Protocol):
    """The part of a domain that turns a volume into images. `common.data.domain.Domain` documents it."""

    @property
    def slicing_digest(self) -> str:
        """A digest of the code behind the two methods."""

    def get_axis_codes(self, path: str) -> str | None:
        """Return the axis directions of the Analyze file at `path`, if known."""

    def extract_slices(self, volume: "Volume", options: ReadOptions) -> Iterator[np.ndarray]:
        """Yield the slices of `volume` that `options` specifies."""


def read_frames(path: str | Path, slicer: Slicer) -> np.ndarray:
    """Return every frame at `path`, oriented by `slicer`, as uint8 of shape (frames, height, width, 3)."""
    name = storage.resolve_path(path)
    name = paired_path if _VOLUME.search(paired_path := storage.get_paired_path(name)) else name
    with report_unreadable_file(name):
        if _VOLUME.search(name):
            from common.io import nifti, volumes

            frames = volumes.iterate_stored_slices(nifti.read_volume(name, slicer.get_axis_codes, first_only=False))
        else:
            frames = decode_source(Source(name, (name,), "", "frames"), ReadOptions(), slicer)[1]
        return np.stack([convert_to_rgb(frame) for frame in frames])


def decode_source(source: Source, options: ReadOptions, slicer: Slicer) -> tuple[Header, Iterator[np.ndarray]]:
    """Read a source's header, and decode its frames lazily.

    Args:
        source: If its form is unknown and it proves to be a volume, or a slice of one, it gives no frames.
        options: How to treat series and slice volumes.
        slicer: Orients and slices volumes.

    Returns:
        The header, and uint8 frames of shape (height, width) or (height, width, 3).
    """
    if source.form == "volume":
        from common.io import nifti, series

        if _VOLUME.search(source.files[0]):
            volume = nifti.read_volume(source.files[0], slicer.get_axis_codes, first_only=True)
        else:
            volume = series.stack_slices(filter(None, map(_open_dicom, source.files)))
        return Header(), slicer.extract_slices(volume, options)
    if _VOLUME.search(source.path):
        return Header(is_volume=True), iter(())
    if (dicom := _open_dicom(source.path)) is None:
        return Header(), _iterate_raster_frames(source.path)
    header = read_header(dicom)
    if source.form == "unknown" and options.whole_series:
        from common.io import series

        header = series.add_geometry(header, dicom)
    if header.series:
        return header, _check_slice(dicom)
    return header, iter(()) if header.is_volume else dicom.iterate_frames(min_max=not options.whole_series)


def _check_slice(dicom: "Dicom") -> Iterator[np.ndarray]:
    """Yield no frame, but raise if the slice is damaged, so that it alone is excluded from its series."""
    dicom.check_pixels()
    yield from ()


@contextmanager
def convert_decoding_errors() -> Iterator[None]:
    """Convert a library's exception on a bad file to an UnusableFileError that gives the reason to exclude it."""
    try:
        yield
    except (UnusableFileError, InputError):
        raise
    except FileNotFoundError:
        raise UnusableFileError("missing") from None
    except (PermissionError, IsADirectoryError) as error:
        raise UnusableFileError(f"cannot be opened: {error.strerror or error}") from None
    except Exception as error:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):  # the codecs have no type for this
            raise UnusableFileError("too large: there is not enough memory to decode it") from None
        cause = str(error).rpartition("imagecodecs: ")[2]
        raise UnusableFileError(f"damaged: {summarise_error(ValueError(cause) if cause else error)}") from None


@contextmanager
def report_unreadable_file(path: str) -> Iterator[None]:
    """Convert any error in decoding the required file at `path` to an InputError."""
    try:
        with convert_decoding_errors():
            yield
    except UnusableFileError as error:
        raise InputError(f"Cannot read {path} ({error}). Check the file, or remove it from the input.") from None


def _open_dicom(path: str) -> "Dicom | None":
    """Return None for a raster image. The content decides, since DICOM files often have no extension."""
    with storage.open_file(path) as file:
        prefix, is_gzipped = file.read(132), path.lower().endswith(".dcm.gz")
        if is_gzipped or _DICOM.match(prefix):
            from common.io.dicom import Dicom

            content = storage.decompress_gzip(file) if is_gzipped else storage.read_bytes(file, limits.MAX_FILE_BYTES)
            return Dicom(content)
    if _RASTER.match(prefix):
        return None
    if path.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar")):
        raise UnusableFileError("an archive that has to be unpacked first")
    raise UnusableFileError("damaged: it does not begin as an image" if _IMAGE_NAME.search(path) else "not an image")


def _iterate_raster_frames(path: str) -> Iterator[np.ndarray]:
    from common.io.raster import iterate_raster_frames

    with storage.open_file(path) as file:
        yield from iterate_raster_frames(file)
