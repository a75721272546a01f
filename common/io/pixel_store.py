"""Decoding each file once: its resized pixels are cached, with its header and the digests of its frames."""

import functools
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from common import console, files
from common.cache import CacheNamespace
from common.code_digest import compute_code_digest
from common.io.headers import Header
from common.io.images import Slicer, Source, convert_decoding_errors, decode_source
from common.io.limits import UnusableFileError
from common.io.options import ReadOptions

THREAD_COUNT = min(8, os.cpu_count() or 1)  # each thread may hold a volume in memory
BLANK_REASON = "blank: every pixel has the same value"
_BLANK_TOLERANCE = 2  # grey levels, for lossy compression
_DECODER_MODULES = "dicom headers images jpeg_plugin limits nifti raster series intensity storage volumes"
_DECODER_LIBRARIES = ("imagecodecs", "nibabel", "numpy", "pillow", "pydicom")


class DecodeResult(NamedTuple):
    """What a source holds."""

    header: Header
    digests: list[str]
    """One for each frame. A blank frame has an empty digest."""
    reason: str = ""
    """Why the source is unusable, if it is."""


class PixelStore:
    """The cache of the images that `options` and `slicer` decode, resized to `size` pixels a side."""

    def __init__(self, options: ReadOptions, size: int, slicer: Slicer) -> None:
        self._options, self._size, self._slicer = options, size, slicer
        self._pixels = CacheNamespace(f"pixels-{size}-{compute_resize_digest()}")

    def read_sources(self, sources: Sequence[Source]) -> list[DecodeResult]:
        """Return the result for each of `sources`. Those that are new, changed or evicted are decoded."""
        cache, results = _ResultCache(self._options, self._slicer), {}
        for source in sources:
            if (result := cache.get_result(source)) and all(map(self._pixels.has_entry, filter(None, result.digests))):
                results[source] = result
        pending = [source for source in dict.fromkeys(sources) if source not in results]
        # Waking a thread costs a tenth of decoding a slice, so only volumes are submitted one at a time.
        has_volumes = any(source.form == "volume" for source in pending)
        chunk_size = 1 if has_volumes else 1 + min(len(pending), 1024) // (16 * THREAD_COUNT)
        chunks = (pending[start : start + chunk_size] for start in range(0, len(pending), chunk_size))
        pool = ThreadPoolExecutor(THREAD_COUNT)
        try:
            decoded = chain.from_iterable(pool.map(lambda chunk: list(map(self.read_source, chunk)), chunks))
            for source, result in zip(console.track_progress(pending, "Reading", unit="file"), decoded, strict=True):
                results[source] = result
                cache.add_result(source, result)
        finally:  # an interrupted run keeps what it has decoded
            pool.shutdown(cancel_futures=True)
            cache.save_changes()
        return [results[source] for source in sources]

    def read_source(self, source: Source) -> DecodeResult:
        """Decode `source`, cache the pixels of all its frames, and return the result."""
        header, digests = Header(), []
        try:
            with convert_decoding_errors():
                header, frames = decode_source(source, self._options, self._slicer)
            for digest, pixels in self._prepare_frames(frames):
                digests.append(digest)
                if digest:
                    self._pixels.write_entry(digest, pixels)
        except UnusableFileError as error:
            return DecodeResult(header, [], str(error))
        return DecodeResult(header, [], BLANK_REASON) if digests and not any(digests) else DecodeResult(header, digests)

    def get_pixels(self, digest: str) -> np.ndarray | None:
        """Return the resized image with this `digest`, or None if it is not cached. It has 1 or 3 channels."""
        if (entry := self._pixels.read_entry(digest)) is None:
            return None
        return np.frombuffer(entry, np.uint8).reshape(self._size, self._size, -1)

    def resize_image(self, image: np.ndarray) -> np.ndarray:
        """Return `image` as it is cached."""
        return cv2.resize(_drop_repeated_channels(image), (self._size, self._size), interpolation=cv2.INTER_AREA)

    def _prepare_frames(self, frames: Iterator[np.ndarray]) -> Iterator[tuple[str, bytes]]:
        """Yield each frame's digest and resized pixels. Errors here are the file's, unlike a full cache disk."""
        with convert_decoding_errors():
            for frame in frames:
                digest = "" if is_blank(frame) else compute_image_digest(frame)
                yield digest, self.resize_image(frame).tobytes() if digest else b""


@functools.cache
def compute_resize_digest() -> str:
    """Return a digest of this module and OpenCV's version, for the key of anything computed from `Dataset.pixels`."""
    return files.compute_digest(compute_code_digest(__name__), cv2.__version__)


@functools.cache
def _compute_decoder_digest() -> str:
    code_digest = compute_code_digest(*(f"{__package__}.{name}" for name in _DECODER_MODULES.split()))
    return files.compute_digest(code_digest, compute_resize_digest(), *map(version, _DECODER_LIBRARIES))


def compute_image_digest(image: np.ndarray) -> str:
    """Return a digest of the shape and pixels of `image`. Runs store it, so its definition must not change."""
    image = _drop_repeated_channels(image)
    digest = hashlib.sha256(str(image.shape).encode())
    digest.update(image.data)
    return digest.hexdigest()[:32]


def _drop_repeated_channels(image: np.ndarray) -> np.ndarray:
    """Reduce a grey image that was saved with three channels to one, so that both count as the same image."""
    if image.ndim == 3 and all((pixels == pixels[..., :1]).all() for pixels in (image[::16, ::16], image)):
        image = image[..., 0]
    return np.ascontiguousarray(image)


def is_blank(image: np.ndarray) -> bool:
    """Return whether no channel of the uint8 `image`, grey or RGB, varies by more than compression noise."""
    return all(
        np.ptp(channel) <= _BLANK_TOLERANCE
        for pixels in (image[::16, ::16], image)  # the subsample decides most images
        for channel in np.moveaxis(np.atleast_3d(pixels), 2, 0)
    )


class _ResultCache:
    """The result for each source, valid while its stamp is unchanged. One cache entry serves a directory."""

    def __init__(self, options: ReadOptions, slicer: Slicer) -> None:
        self._namespace, self._slicer = CacheNamespace("readings"), slicer
        self._settings = [_compute_decoder_digest(), options.model_dump(exclude={"domain", "labels", "merge"})]
        self._entries: dict[str, dict[str, list]] = {}
        self._changed_directories: set[str] = set()

    def get_result(self, source: Source) -> DecodeResult | None:
        directory, key = self._get_keys(source)
        if directory not in self._entries:
            entry = self._namespace.read_entry(files.compute_digest(self._settings, directory))
            self._entries[directory] = json.loads(bytes(entry)) if entry else {}
        stamp, header, digests = self._entries[directory].get(key, (None, [], []))
        return DecodeResult(Header(*header), digests) if stamp == source.stamp else None

    def add_result(self, source: Source, result: DecodeResult) -> None:
        if not result.reason:  # a failure may be transient, so it is retried
            directory, key = self._get_keys(source)
            self._entries[directory][key] = [source.stamp, result.header, result.digests]
            self._changed_directories.add(directory)

    def save_changes(self) -> None:
        for directory in self._changed_directories:
            entry = json.dumps(self._entries[directory]).encode()
            self._namespace.write_entry(files.compute_digest(self._settings, directory), entry)

    def _get_keys(self, source: Source) -> tuple[str, str]:
        """Return the directory and the key within its entry. Only the pixels of a volume depend on the domain."""
        directory, _, name = source.path.rpartition("/")
        return directory, f"{self._slicer.slicing_digest if source.form == 'volume' else source.form} {name}"
