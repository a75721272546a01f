"""Removal of subject ids, paths and file names from a page that may be distributed."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from common.report.blocks import Block, Bullets, FigureBlock, Note, Section, Table, Text

HIDDEN = "[hidden]"
ID_COLUMNS = ["path", "frame", "subject", "scan", "digest"]
WITH_IDS = "-with-ids"  # ends the name of each table that holds ids
LOCATION_SETTINGS = ("labels", "weights", "scheduler")

_FILE_SUFFIX = r"\.(?:csv|tsv|xlsx|toml|json|zip|gz|nii|img|hdr|dcm|png|jpe?g|tiff?|bmp|keras|h5|safetensors)\b"
_LOCATION = re.compile(rf"(?!hf://)(?:.*[/\\]|.*{_FILE_SUFFIX}$)", re.IGNORECASE | re.DOTALL)
_LOCATION_IN_TEXT = re.compile(
    rf"""
    (?<![^\s('"]) (?!hf://|https://)                         # the start of a word, but no public address
    (?: (?:[a-z]+://|[a-z]:[/\\]|[~.]*/(?=\w)|\\\\) [^\s'"]*  # what begins like a path
      | [^\s('"]+ {_FILE_SUFFIX} )                           # or ends like a file
    (?<![.,;:)])
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_location(value: Any) -> bool:
    """Return whether `value`, that of a setting, names one of the user's files, directories or hosts."""
    return isinstance(value, str) and bool(_LOCATION.match(value))


def hide_locations(text: str, locations: Iterable[str] = ()) -> str:
    """Return `text` with `locations`, which may hold spaces, and anything else that resembles a path hidden."""
    for location in sorted(locations, key=len, reverse=True):
        text = text.replace(location, HIDDEN)
    return _LOCATION_IN_TEXT.sub(HIDDEN, text)


def anonymise_reason(reason: str) -> str:
    """Return the exclusion `reason` without its details, which can quote a library's error, a cell or an id."""
    return re.sub(r"""(?<!\w)(['"]).*\1(?!\w)""", HIDDEN, hide_locations(reason.partition(": ")[0]))


def anonymise_section(section: Section, locations: Iterable[str]) -> Section:
    """Return the stored `section` without its id columns, and with `locations` and other paths hidden."""
    return Section(section.title, [_anonymise_block(block, locations) for block in section.blocks])


def _anonymise_block(block: Block, locations: Iterable[str]) -> Block:
    if isinstance(block, Text | Note):
        return replace(block, text=hide_locations(block.text, locations))
    if isinstance(block, Bullets):
        return Bullets([hide_locations(item, locations) for item in block.items])
    if isinstance(block, Table):
        block = replace(block, frame=block.flatten_index().drop(columns=ID_COLUMNS, errors="ignore"))
    if isinstance(block, Table | FigureBlock):
        return replace(block, caption=hide_locations(block.caption, locations))
    return block
