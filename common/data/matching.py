"""Matching the rows of a label table to samples."""

import functools
import re
import unicodedata
from collections import defaultdict

from common.data.samples import Sample
from common.data.tables import Table
from common.errors import InputError
from common.io.headers import compute_pseudonym

_KEY_ROLES = ("path", "image", "scan", "subject", "id")  # a tie goes to the first
_EXTENSION = re.compile(r"\.(jpe?g|png|tiff?|bmp|webp|dcm|nii|hdr|img)(\.gz)?$", re.IGNORECASE)
_NUMBER = re.compile(r"i?0*(\d+)(\.0)?")  # an image id may have the prefix I


def match_rows(table: Table, samples: list[Sample]) -> tuple[str, list[list[int]]]:
    """Match by the one column, and the one naming scheme, that matches the most rows.

    Trying each in turn could assign 7/1.png to patient 1, or give an unlisted scan its subject's other label.

    Args:
        table: A label table.
        samples: At least one sample.

    Returns:
        The role of that column, and the matching line numbers for each sample.

    Raises:
        InputError: If `table` has no column that can identify a sample.
    """
    candidates = []
    for role in filter(table.columns.__contains__, _KEY_ROLES):
        lines = defaultdict(list)
        for line, row in table.rows.items():
            if row[role]:
                lines[row[role].replace("\\", "/").removeprefix("./")].append(line)
        keys = {*map(normalise_id, lines), *map(compute_pseudonym, lines)}
        for names in zip(*(_find_names(sample, role, keys) for sample in samples), strict=True):
            cells = _match_cells(set(names) - {""}, set(lines))
            candidates.append((len(set(cells.values())), role, [lines.get(cells.get(name, ""), []) for name in names]))
    if not candidates:
        raise InputError(f"{table.path} has no column that identifies the images. Add a path or subject column.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


@functools.lru_cache(maxsize=4096)
def normalise_id(name: str) -> str:
    """Return `name` without what spreadsheets and users change: case, slashes, an extension and leading zeros."""
    name = _get_stem(unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").removeprefix("./"))
    return number[1] if (number := _NUMBER.fullmatch(name)) else name


def _find_names(sample: Sample, role: str, keys: set[str]) -> list[str]:
    """Return, for each naming scheme of `role`, the first name of `sample` that is among `keys`, or ""."""
    if role == "path":
        parts = sample.path.split("/")
        schemes = [["/".join(parts[start:]) for start in range(len(parts))]]
    elif role == "image":
        schemes = [[sample.image_id, sample.file_name]]
    else:
        path, ids = sample.source.files[0], [sample.scan, sample.subject, sample.header.patient]
        depth = path.removeprefix(sample.root).count("/") if sample.root else 1
        prefixes = [sample.file_name[: separator.start()] for separator in re.finditer(r"[_ -]", sample.file_name)]
        schemes = [ids + path.split("/")[-2 : -depth - 2 : -1], [*ids, sample.file_name], ids + prefixes[::-1]]
    return [next((name for name in names if name and normalise_id(name) in keys), "") for names in schemes]


def _match_cells(names: set[str], cells: set[str]) -> dict[str, str]:
    """Map the samples' names to cells. Exact matches come first, and a loose one must be unique on both sides."""
    matches = {name: name.replace("\\", "/") for name in names if name.replace("\\", "/") in cells}
    unmatched_cells = cells - set(matches.values())
    matches |= {name: _get_stem(name) for name in names - matches.keys() if _get_stem(name) in unmatched_cells}
    aliases = {compute_pseudonym(cell): cell for cell in sorted(cells)}
    matches |= {name: aliases[name] for name in names - matches.keys() if name in aliases}

    for normalise in _get_stem, normalise_id:
        cells_by_key, names_by_key = defaultdict(list), defaultdict(list)
        for cell in cells - set(matches.values()):
            cells_by_key[normalise(cell)].append(cell)
        for name in names - matches.keys():
            names_by_key[normalise(name)].append(name)
        for key, variants in names_by_key.items():
            if len(cells_by_key[key]) == 1 and len(set(map(_get_stem, variants))) == 1:
                matches |= dict.fromkeys(variants, cells_by_key[key][0])
    return matches


def _get_stem(name: str) -> str:
    return _EXTENSION.sub("", name)
