"""Manifests: tables that list the images, written by a user, by `xaimed manifest` or by a run."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from common.data.discovery import SERIES_SEPARATOR, SERIES_TAG, find_samples
from common.data.domain import DomainChain
from common.data.labels import copy_metadata
from common.data.layouts import parse_split_name, read_identities
from common.data.samples import Reasons, Sample
from common.data.tables import Table, parse_number, read_table
from common.errors import InputError
from common.io import storage
from common.io.headers import Header
from common.io.images import Source, convert_decoding_errors
from common.io.limits import UnusableFileError
from common.io.pixel_store import PixelStore


def read_manifest(path: str, index: int, store: PixelStore, domain: DomainChain, excluded: Reasons) -> list[Sample]:
    """Read a manifest, each row of which names a file, a series or a directory, and perhaps one frame.

    Args:
        path: The manifest.
        index: The position of `path` among the caller's arguments.
        store: Decodes the files.
        domain: Recognises columns and ids.
        excluded: Receives the files that are not images.

    Returns:
        A sample for each row and each source that it names. One that is missing or unreadable has a reason.

    Raises:
        InputError: If the table has no path column, or a frame is invalid.
    """
    table = read_table(path, domain.column_names)
    if "path" not in table.columns:
        raise InputError(f"{path} has no path column. If it holds labels, pass it with --labels.")
    lines_by_path, roots = defaultdict(list), []
    for line, row in table.rows.items():
        paths, tag = _resolve_cell(row["path"], path.rpartition("/")[0]) if row["path"] else ([], "")
        lines_by_path[SERIES_SEPARATOR.join(paths) + tag or f"{path}, line {line}"].append(line)
        roots += paths

    files = find_samples(roots, store, excluded)
    listed_paths = [_find_listed_path(sample, lines_by_path) for sample in files]
    existing = {parent for sample in files for file in sample.source.files for parent in storage.list_ancestors(file)}
    for name in sorted(lines_by_path.keys() - listed_paths - existing - excluded.keys()):
        files.append(Sample(Source(name, (name,), ""), Header(), [], reason="missing: there is no image here"))
        listed_paths.append(name)
    read_identities(files, domain)

    common_directory, samples = os.path.commonprefix(roots).rpartition("/")[0], []  # noqa: RUF071 (cut at a slash)
    for sample, listed_path in zip(files, listed_paths, strict=True):
        if sample.reason and not listed_path:  # such as a slice of a series that is listed with a tag
            excluded[sample.path] = sample.reason
        is_named = listed_path in (sample.path, *sample.source.files)
        directories = sample.path.removeprefix(common_directory).split("/")[:-1]
        sample.given_split = next(filter(None, map(parse_split_name, reversed(directories))), "")
        for line in lines_by_path.get(listed_path, []):
            row, frame = table.rows[line], _parse_frame(table, line)
            if is_named or frame is None or sample.reason:
                root, frame = ("", frame) if is_named else (listed_path, None)
                label, position = row.get("label", ""), (index, line)
                samples.append(replace(sample, root=root, frame=frame, label=label, position=position))
                copy_metadata(row, samples[-1], domain)
    return samples


def _resolve_cell(cell: str, directory: str) -> tuple[list[str], str]:
    """Return the absolute paths and the series tag in `cell`. An existing path overrides the notation for series."""
    candidates: list[tuple[tuple[str, ...], str]] = []
    for spelling in cell, cell.replace("\\", "/"):
        untagged = SERIES_TAG.sub("", spelling)
        tag = spelling.removeprefix(untagged)
        candidates += [((spelling,), ""), ((untagged,), tag), (tuple(untagged.split(SERIES_SEPARATOR)), tag)]
    resolved = [
        ([storage.resolve_path(part, directory) for part in parts], tag) for parts, tag in dict.fromkeys(candidates)
    ]
    for paths, tag in resolved[:-1]:
        with suppress(UnusableFileError), convert_decoding_errors():
            if all(map(storage.has_path, paths)):
                return paths, tag
    return resolved[-1]


def _find_listed_path(sample: Sample, lines_by_path: dict[str, list[int]]) -> str:
    """Return the path of `sample` if it is listed, else that of its nearest listed ancestor, else ""."""
    return next(filter(lines_by_path.__contains__, [sample.path, *storage.list_ancestors(sample.source.files[-1])]), "")


def _parse_frame(table: Table, line: int) -> int | None:
    if not (cell := table.rows[line].get("frame")):
        return None
    if (frame := parse_number(cell)) is None or frame % 1:
        raise table.create_error(line, f"frame must be a non-negative integer or empty; got {cell!r}.")
    return int(frame)
