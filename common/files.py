"""Atomic writes, CSV files that a spreadsheet cannot execute, and digests."""

import csv
import errno
import hashlib
import io
import json
import re
import shutil
import sys
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from common.errors import InputError, summarise_error

TEMPORARY_PREFIX = ".unfinished-"
# What parsers raise on a damaged file. zipfile raises RuntimeError for a flag or a method that it does not know.
_DAMAGE_ERRORS = (OSError, EOFError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error)

# A spreadsheet evaluates a cell that starts like this. Apostrophes match too, so that escaping is reversible.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?", re.ASCII)  # which a spreadsheet only displays
_TEXT_COLUMNS = ["path", "name", "subject", "scan", "group", "digest", "model", "member", "sex", "site", "reason"]
_TEXT_COLUMNS += ["label", "predicted", "explained", "at_sensitivity", "exclusion_reason", "positive_class"]


@contextmanager
def create_path_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, for a file or a directory, that is renamed to `path` once the block succeeds.

    A replaced file keeps its mode, and a directory that has content is never replaced. This is for xaimed's
    internal paths: those that the user names go through `common.outputs`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with create_temporary_directory(path.parent, path) as directory:
        yield directory / path.name
        if path.is_file():
            shutil.copymode(path, directory / path.name)
        (directory / path.name).replace(path)


@contextmanager
def create_temporary_directory(parent: Path, output_path: Path) -> Iterator[Path]:
    """Yield a private directory in `parent`, and remove it afterwards. A full disk is reported for `output_path`."""
    directory = parent / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}"
    try:
        with report_full_disk(output_path):
            directory.mkdir(mode=0o700)
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_temporary_directories(directory: Path) -> None:
    """Remove the temporary directories that a killed process left below `directory`."""
    for path in list(directory.rglob(TEMPORARY_PREFIX + "[0-9a-f]" * 12)):
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def report_full_disk(path: Path) -> Iterator[None]:
    """Name `path` in a full disk's error, which otherwise names no file or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) and TEMPORARY_PREFIX in str(error.filename or TEMPORARY_PREFIX):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def report_damaged_file(path: Path) -> Iterator[None]:
    """Convert the errors of a run's missing or damaged file `path` to InputError. Put only parsing in the block."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE_ERRORS as error:
        raise InputError(f"Cannot read {path} ({summarise_error(error)}). Copy the run again.") from error


def write_text(text: str, path: Path) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with create_path_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_json(value: Any, path: Path) -> None:
    """Write `value` to `path` atomically, as indented JSON."""
    write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", path)


def read_json(path: Path) -> Any:
    """Return the value in the JSON file at `path`."""
    return json.loads(path.read_text(encoding="utf-8"))


def escape_cell(cell: Any) -> Any:
    """Return `cell`, with a leading apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unescape_cell(cell: Any) -> Any:
    """Return `cell` without the apostrophe that `escape_cell` added."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell


def write_csv(table: pd.DataFrame, path: Path | None) -> None:
    """Write `table`, with its formulas escaped, atomically to `path`, or to standard output if `path` is None."""
    table = table.map(escape_cell).rename(columns=escape_cell)
    text = table.to_csv(index=False, lineterminator="\n")
    if "\r" in text:  # the csv module quotes only the line terminator's characters
        text = table.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    if path is None:
        sys.stdout.write(text)
    else:
        write_text(text, path)


def read_csv(path: Path) -> pd.DataFrame:
    """Return the table that `write_csv` wrote to `path`. An id such as 007 and a class named NA remain text."""
    content = path.read_bytes()
    if not content.endswith(b"\n"):
        raise ValueError("its last line is truncated")
    text_types = dict.fromkeys(_TEXT_COLUMNS, str)
    table = pd.read_csv(io.BytesIO(content), dtype=text_types, keep_default_na=False, na_values=[""])
    return table.fillna(dict.fromkeys(_TEXT_COLUMNS, "")).map(unescape_cell).rename(columns=unescape_cell)


def compute_digest(*values: Any) -> str:
    """Return 32 hexadecimal digits of the SHA-256 digest of the JSON-serialisable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


def derive_seed(*seed_components: Any) -> int:
    """Return a deterministic seed in [0, 2**28) for `seed_components`, such as the run's seed, fold and member."""
    return int(compute_digest(*seed_components)[:7], 16)


def compute_file_digest(path: Path) -> str:
    """Return 32 hexadecimal digits of the SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
