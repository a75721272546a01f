"""Downloading an open data set: resumed after an interruption, verified, and unpacked atomically."""

import hashlib
import shutil
import ssl
import zipfile
import zlib
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path, PureWindowsPath
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock

from common import console, files
from common.data.catalog import DATA_SETS, CatalogEntry
from common.errors import InputError, create_unknown_name_error, summarise_error
from common.io import limits
from common.outputs import check_replaceable, resolve_output_path

_TIMEOUT_SECONDS = 60
_PERMANENT_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


def download_data_set(name: str, out: Path) -> Path:
    """Download and unpack a data set, unless it is there already.

    Args:
        name: A key of `DATA_SETS`.
        out: The parent of the data set's directory.

    Returns:
        The directory `out / name`.

    Raises:
        InputError: If the data set has no open download, or the download is interrupted or invalid.
    """
    if name not in DATA_SETS:
        raise create_unknown_name_error("data set", name, DATA_SETS)
    entry, directory = DATA_SETS[name], resolve_output_path(out) / name
    if not entry.url:
        raise InputError(f"{entry.title} has no open download. {entry.access}. Terms: {entry.terms}")

    console.print_message(f"{entry.title}. {entry.terms} {entry.citation}")
    directory.parent.mkdir(parents=True, exist_ok=True)
    archive = directory.with_name(f".{name}.xaimed-download.zip")
    with FileLock(directory.with_name(f".{name}.lock")):
        if not directory.is_dir():
            check_replaceable(directory, [])
        elif any(directory.iterdir()):
            console.print_message(f"{directory} exists already. Remove it to download the data set again.")
            return directory
        _fetch_archive(entry, archive)
        try:
            _unpack_archive(entry, archive, directory)
        except (limits.UnusableFileError, zipfile.BadZipFile, zlib.error) as error:
            archive.unlink()
            hint = f"Try again, or see {entry.homepage}."
            raise InputError(f"The download of {entry.url} was discarded ({error}). {hint}") from None
        archive.unlink()
    return directory


def _fetch_archive(entry: CatalogEntry, archive: Path) -> None:
    offset = archive.stat().st_size if archive.exists() else 0
    request = Request(entry.url, headers={"Range": f"bytes={offset}-"} if offset else {})
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            offset = offset if response.status == HTTPStatus.PARTIAL_CONTENT else 0
            total_size = offset + response.length if response.length else entry.size
            progress_bar = console.track_progress(None, "Downloading", total_size, unit="B")
            progress_bar.unit_scale = True
            with archive.open("ab" if offset else "wb") as file, progress_bar:
                progress_bar.update(offset)
                while block := response.read1(2**20):
                    progress_bar.update(file.write(block))
                    limits.check_limit(file.tell(), limits.MAX_DOWNLOAD_BYTES, "bytes")
            if response.length:
                raise ConnectionError(f"{response.length:,} bytes are missing")
    except (OSError, HTTPException, limits.UnusableFileError) as error:
        status = error.code if isinstance(error, HTTPError) else None
        if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # the archive is complete
        hint = "The server refuses the request, so" if status in _PERMANENT_STATUSES else "Run it again to resume, or"
        if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
            hint = "The server's certificate cannot be verified, so"
        hint += f" download the zip in a browser, from that address or {entry.homepage}, and pass it as DATA."
        raise InputError(f"The download of {entry.url} stopped ({summarise_error(error)}). {hint}") from None


def _unpack_archive(entry: CatalogEntry, archive: Path, directory: Path) -> None:
    """Verify `archive` against `entry`, and extract it to `directory`."""
    if entry.size not in (None, size := archive.stat().st_size):
        raise limits.UnusableFileError(f"it has {size:,} bytes instead of {entry.size:,}")
    with archive.open("rb") as file:
        if entry.sha256 and hashlib.file_digest(file, "sha256").hexdigest() != entry.sha256:
            raise limits.UnusableFileError("its SHA-256 checksum is wrong")
    with zipfile.ZipFile(archive) as zip_file, files.create_path_atomically(directory) as temporary_directory:
        size = sum(member.file_size for member in zip_file.infolist())
        limits.check_limit(size, limits.MAX_DOWNLOAD_BYTES, "bytes once unpacked")
        if size > shutil.disk_usage(archive).free:
            raise InputError(f"Unpacking needs {size / 1e9:.1f} GB in {directory.parent}. Free space and try again.")
        temporary_directory.mkdir()
        for member in console.track_progress(zip_file.infolist(), "Unpacking", unit="file"):
            path = PureWindowsPath(member.filename)  # parses both kinds of slash, and drives
            if path.anchor or ".." in path.parts:
                raise limits.UnusableFileError(f"{member.filename!r} points outside its directory")
            zip_file.extract(member, temporary_directory)
