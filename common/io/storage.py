"""Listing and opening files on disk, in a zip, in a bucket or in memory.

Paths are absolute strings with forward slashes. A zip acts as a directory: /data/scans.zip/AD/1.dcm.
"""

import functools
import glob
import gzip
import io
import os
import posixpath
import re
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.implementations.zip import ZipFileSystem

from common.errors import InputError
from common.io import limits, memory

Listing = dict[str, str]
"""Path -> a stamp that changes whenever the file does."""

_BUCKET_PREFIX = "gs://"
_SYSTEM_NAMES = r"__MACOSX|Thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|System Volume Information|Icon\r"
_IGNORED_PATH = re.compile(rf"(^|/)(\.|~\$|({_SYSTEM_NAMES})(/|$))", re.IGNORECASE)
_ZIP_SUFFIX = re.compile(r"\.zip(?=/|$)", re.IGNORECASE)
_PAIR_SUFFIX = re.compile(r"\.(hdr|img|HDR|IMG)(\.gz|)$")
_PAIRED_EXTENSIONS = {"hdr": "img", "img": "hdr", "HDR": "IMG", "IMG": "HDR"}


def resolve_path(path: str | Path, base_directory: str = "") -> str:
    """Normalise a path.

    Args:
        path: A local path, or a gs:// or memory:// address.
        base_directory: The start of a relative path. If it is empty or in memory, the working directory is used.

    Returns:
        The absolute path, with forward slashes.

    Raises:
        InputError: `path` is a URL of another scheme.
    """
    if (name := str(path)).startswith(memory.PREFIX):
        return name
    is_relative = not (name.startswith(_BUCKET_PREFIX) or Path(name).is_absolute())
    if is_relative and base_directory and not base_directory.startswith(memory.PREFIX):
        name = f"{base_directory}/{name}"
    if name.startswith(_BUCKET_PREFIX):
        return _BUCKET_PREFIX + posixpath.normpath(name.removeprefix(_BUCKET_PREFIX))
    if "://" in name:
        raise InputError(f"Cannot read {name}: only gs:// URLs are supported. Download it first.")
    return Path(os.path.normpath(Path(name).expanduser().absolute())).as_posix()


def expand_paths(data: Any) -> list[str]:
    """Resolve DATA arguments, expanding the wildcards that a shell left as they were.

    Args:
        data: What `memory.store_inputs` accepts. A local path that does not exist is tried as a glob pattern.

    Returns:
        Absolute paths in the order of `data`, each once. The matches of a pattern are sorted.
        The list keeps its in-memory files alive.
    """
    paths = []
    for argument in memory.store_inputs(data):
        path, matches = resolve_path(argument), []
        if "://" not in path and not os.path.lexists(path):
            matches = sorted(map(resolve_path, glob.glob(str(Path(argument).expanduser()))))  # noqa: PTH207
        paths += matches or [memory.FILES.get(path, path)]
    return list(dict.fromkeys(paths))


def list_ancestors(path: str) -> Iterator[str]:
    """Yield the absolute `path`, then each directory or zip above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def has_path(path: str) -> bool:
    """Return whether `path` exists."""
    if path.startswith(memory.PREFIX):
        return path in memory.FILES
    archive, member = split_zip(path)
    return _open_zip(archive).exists(member) if archive and member else _get_filesystem(path).exists(path)


def list_files(path: str) -> Listing:
    """Return the stamp of the file at `path`, or of each file below it except hidden and operating system files."""
    if path.startswith(memory.PREFIX):
        return {str(path): "constant"} if path in memory.FILES else {}
    archive, member = split_zip(path)
    if archive:
        members = _list_below(_open_zip(archive), member)
        return {f"{archive}/{name}": f"{info['size']}-{info['CRC']}" for name, info in members.items()}
    if path.startswith(_BUCKET_PREFIX):
        _get_filesystem(path).invalidate_cache()
        objects = _list_below(_get_filesystem(path), path)
        return {_BUCKET_PREFIX + name.lstrip("/"): str(sorted(info.items())) for name, info in objects.items()}
    if Path(path).is_dir():
        return dict(_walk_directory(path, frozenset()))
    return {path: _compute_stamp(Path(path).stat())} if Path(path).is_file() else {}


def open_file(path: str) -> BinaryIO:
    """Return `path` opened for binary reading. Raise UnusableFileError for a zip member that expands too much."""
    if path in memory.FILES:
        return io.BytesIO(memory.FILES[path].content)
    archive, member = split_zip(path)
    if archive:
        filesystem = _open_zip(archive)
        info = filesystem.info(member)
        limits.check_expansion(info.get("compress_size", 0), info["size"])
        return filesystem.open(member)
    return _get_filesystem(path).open(path) if path.startswith(_BUCKET_PREFIX) else open(path, "rb", 4096)  # noqa: PTH123


def read_bytes(file: BinaryIO, limit: int) -> bytes:
    """Return the full content of `file`. Raise UnusableFileError if it has more than `limit` bytes."""
    limits.check_limit(size := _measure_and_rewind(file), limit, "bytes")
    return file.read(size)


def decompress_gzip(file: BinaryIO) -> bytes:
    """Return the decompressed content of `file`. Raise UnusableFileError if it expands too much."""
    compressed_size, stream = _measure_and_rewind(file), gzip.GzipFile(fileobj=file)
    while stream.read(2**24):
        limits.check_expansion(compressed_size, stream.tell())
    stream.rewind()
    return stream.read()


def split_zip(path: str) -> tuple[str, str]:
    """Return the zip that holds `path` and the member's name, or "" and `path` if it is in no zip."""
    for match in _ZIP_SUFFIX.finditer(path):
        if _get_filesystem(archive := path[: match.end()]).isfile(archive):
            return archive, path[match.end() + 1 :]
    return "", path


def get_paired_path(path: str) -> str:
    """Return the .img path if `path` is a .hdr, the .hdr path if it is an .img, and "" otherwise."""
    match = _PAIR_SUFFIX.search(path)
    return f"{path[: match.start()]}.{_PAIRED_EXTENSIONS[match[1]]}{match[2]}" if match else ""


def _measure_and_rewind(file: BinaryIO) -> int:
    """Seeking to the end of a zip member would decompress it, but fsspec records its size."""
    size = getattr(file, "size", None) or file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def _get_filesystem(path: str) -> fsspec.AbstractFileSystem:
    try:
        return fsspec.filesystem("gs" if path.startswith(_BUCKET_PREFIX) else "file")
    except ImportError:
        raise InputError("Reading gs:// needs gcsfs. Install xaimed with its `gcs` extra.") from None


def _open_zip(archive: str) -> ZipFileSystem:
    return _open_zip_version(archive, _get_filesystem(archive).ukey(archive))


@functools.lru_cache(maxsize=32)
def _open_zip_version(path: str, version: str) -> ZipFileSystem:
    filesystem = ZipFileSystem(_get_filesystem(path).open(path) if path.startswith(_BUCKET_PREFIX) else path)
    sizes = [member.file_size for member in filesystem.zip.infolist()]
    limits.check_limit(sum(sizes), limits.MAX_ARCHIVE_BYTES, "bytes once unpacked")
    limits.check_limit(max(sizes, default=0), limits.MAX_FILE_BYTES, "bytes in one file")
    filesystem.ls("")  # builds the index now, and not in several threads at once
    return filesystem


def _list_below(filesystem: fsspec.AbstractFileSystem, path: str) -> dict[str, Any]:
    root = path.removeprefix(_BUCKET_PREFIX)
    if path and filesystem.isfile(path):
        return {root: filesystem.info(path)}
    return {
        name: info
        for name, info in filesystem.find(path, detail=True).items()
        if not name.endswith("/") and not _IGNORED_PATH.search(name.lstrip("/").removeprefix(root))
    }


def _walk_directory(directory: str, ancestors: frozenset[Path]) -> Iterator[tuple[str, str]]:
    if (real_path := Path(directory).resolve()) in ancestors:  # a symbolic link to a parent
        return
    for entry in [entry for entry in os.scandir(directory) if not _IGNORED_PATH.match(entry.name)]:
        path = f"{directory}/{entry.name}"
        try:
            if entry.is_dir():
                yield from _walk_directory(path, ancestors | {real_path})
            elif entry.is_file() or not Path(path).exists():
                yield path, _compute_stamp(entry.stat())
        except OSError:
            yield path, ""  # opening it fails too, and gives the reason


def _compute_stamp(status: os.stat_result) -> str:
    """A file written within the timestamp resolution could change again and keep its mtime, so its stamp is unique."""
    resolution_ns = 2e9 if status.st_mtime_ns % 1_000_000_000 == 0 else 2e7
    if abs(time.time_ns() - status.st_mtime_ns) < resolution_ns:
        return uuid.uuid4().hex
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
