"""The disk cache of decoded pixels, frozen features and converted models.

An entry is one file, named by a digest of everything that determines its content. So it cannot become stale, and two
processes that write it concurrently write the same bytes.
"""

import atexit
import functools
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock, Timeout

from common.errors import InputError
from common.files import TEMPORARY_PREFIX, report_full_disk

DEFAULT_LIMIT_GB = 30.0
_PROCESS_ID = uuid.uuid4().hex  # unlike a PID, unique among the machines that mount one cache
_open_private_file = functools.partial(os.open, mode=0o600)


def get_cache_directory() -> Path:
    """Return the directory of the entries: a subdirectory of the root, so that clearing spares the user's files."""
    return get_cache_root() / "store"


def get_cache_root() -> Path:
    """Return the directory that XAIMED_CACHE names, or else the platform's cache directory for xaimed."""
    return Path(os.environ.get("XAIMED_CACHE") or platformdirs.user_cache_dir("xaimed")).expanduser().absolute()


def create_private_directory(path: Path) -> Path:
    """Create `path`, or restrict an existing one, so that only its owner can enter it. Return `path`."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & 0o077:
        with suppress(PermissionError):  # only the owner may, and some file systems have no modes
            path.chmod(0o700)
    return path


class CacheNamespace:
    """The entries of one kind, such as one trunk's features: bytes by key, in the subdirectory `name`."""

    def __init__(self, name: str) -> None:
        self._cache_directory = create_private_directory(get_cache_directory())
        self.directory = create_private_directory(self._cache_directory / name)
        _acquire_lease(self._cache_directory)

    def has_entry(self, key: str) -> bool:
        """Return whether `key` has an entry, and protect that entry from `trim_cache` while this process runs."""
        try:
            os.utime(f"{self.directory}/{key}")
        except FileNotFoundError:
            return False
        return True

    def read_entry(self, key: str) -> memoryview | None:
        """Return the content stored under `key`, or None if it is absent or fails its checksum."""
        try:
            with open(f"{self.directory}/{key}", "rb", buffering=0) as file:  # noqa: PTH123 (the hot path)
                entry = memoryview(file.read())
        except FileNotFoundError:
            return None
        return entry[:-4] if entry[-4:] == _compute_checksum(entry[:-4]) else None

    def write_entry(self, key: str, content: bytes) -> None:
        """Store `content` under `key` atomically."""
        _trim_at_exit(self._cache_directory)
        temporary_path = f"{self.directory}/{TEMPORARY_PREFIX}{_PROCESS_ID}-{os.getpid()}-{threading.get_ident()}"
        with report_full_disk(self.directory), open(temporary_path, "wb", 4096, opener=_open_private_file) as file:
            file.write(content + _compute_checksum(content))  # an explicit buffer size saves `open` a system call
        with suppress(PermissionError):  # Windows refuses while a process reads the entry, which has these bytes
            os.replace(temporary_path, f"{self.directory}/{key}")  # noqa: PTH105


def _compute_checksum(content: bytes | memoryview) -> bytes:
    return xxhash.xxh3_64_digest(content)[:4]


def get_cache_limit() -> int:
    """Return the size limit in bytes, from XAIMED_CACHE_GB."""
    limit = os.environ.get("XAIMED_CACHE_GB", DEFAULT_LIMIT_GB)
    try:
        return int(float(limit) * 1e9)
    except ValueError:
        raise InputError(f"XAIMED_CACHE_GB must be a number of gigabytes; got {limit!r}.") from None


def measure_cache_size() -> int:
    """Return the total size of the entries in bytes."""
    return sum(size for _, size, _ in _list_entries(get_cache_directory()))


def trim_cache(limit: int | None = None, directory: Path | None = None) -> None:
    """Remove the least recently used entries until the cache fits, except those that a running process uses.

    Args:
        limit: The size to fit, in bytes. The default is `get_cache_limit()`.
        directory: The cache to trim. The default is `get_cache_directory()`.
    """
    directory = directory or get_cache_directory()
    entries = sorted(_list_entries(directory))
    excess_size = sum(size for _, size, _ in entries) - (get_cache_limit() if limit is None else limit)
    oldest_lease_time = min(_list_lease_times(directory), default=float("inf"))
    for access_time, size, path in entries:
        if excess_size <= 0 or access_time >= oldest_lease_time:
            break
        Path(path).unlink(missing_ok=True)
        excess_size -= size


def _list_entries(directory: Path) -> Iterator[tuple[float, int, str]]:
    for namespace_directory in directory.glob("*/"):
        for entry in os.scandir(namespace_directory):
            with suppress(FileNotFoundError):
                yield entry.stat().st_mtime, entry.stat().st_size, entry.path  # DirEntry caches the result


@functools.cache
def _trim_at_exit(directory: Path) -> None:
    """Any process that writes to the cache enforces its limit. Listing it is slow, so one process does each hour."""
    marker_path = directory / "trimmed"
    if not marker_path.exists() or time.time() - marker_path.stat().st_mtime > 3600:
        marker_path.touch()
        atexit.register(trim_cache, get_cache_limit(), directory)


@functools.cache
def _acquire_lease(directory: Path) -> None:
    """Publish the time since which this process has used the cache. The lock is released even if it is killed."""
    lock = FileLock(directory / f"{int(time.time()) - 1}-{uuid.uuid4().hex}.lease", thread_local=False)
    lock.acquire()
    atexit.register(lock.release)


def _list_lease_times(directory: Path) -> Iterator[int]:
    """Yield the start time of each lease that is held, and remove the others."""
    for lease_path in directory.glob("*.lease"):
        try:
            with FileLock(lease_path, blocking=False):
                pass
            lease_path.unlink(missing_ok=True)
        except Timeout:
            yield int(lease_path.name.partition("-")[0])
