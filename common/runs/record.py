"""A run's record, run.json: its type, and how it is written and validated."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from common.errors import InputError
from common.files import compute_digest, read_json, report_damaged_file, write_json
from common.migration import migrate_record

FORMAT = 2
RECORD_NAME = "run.json"


class PaperRecord(TypedDict):
    """The method that was trained."""

    name: str
    title: str
    citation: str
    data: str  # what the published numbers were measured on
    published: list[dict[str, Any]]


class DataRecord(TypedDict):
    """The data set in aggregate."""

    images: int
    subjects: int
    scans: int
    subject_source: str
    synthetic: bool
    source: dict[str, str] | None  # the title, citation and acknowledgement of a recognised data set


class ComponentRecord(TypedDict):
    """A component that must be registered wherever the run is opened."""

    name: str
    version: int
    code_digest: str  # empty for xaimed's own


class Record(TypedDict, total=False):
    """The content of run.json. The keys from `extras` on exist once the models are saved."""

    format: int
    xaimed: str
    finished: bool
    command: str
    paper: PaperRecord
    seed: int
    classes: list[str]
    settings: dict[str, Any]  # the config and the paper's hyperparameters
    reading: dict[str, Any]
    preprocessing: dict[str, Any]
    method: list[str]
    departures: list[str]
    members: list[str]
    ensembles: list[str]
    final: str
    kept_fold: list[Any]  # the split and the number of the fold whose models are saved
    weights: dict[str, str]
    data: DataRecord
    leakage: dict[str, Any]
    device: str
    libraries: dict[str, str]
    identity: dict[str, Any]  # what must be unchanged to resume
    extras: list[str]
    taps: dict[str, dict[str, str | None]]
    checksums: dict[str, str]
    components: list[ComponentRecord]
    threshold_notes: list[str]


def read_record(directory: Path) -> Record:
    """Return the record of the run in `directory`, in the current format."""
    path = directory / RECORD_NAME
    if not path.is_file():
        raise InputError(f"{directory} holds no {RECORD_NAME}. Pass the --out directory of a run.")
    with report_damaged_file(path):
        content = read_json(path)
        if not isinstance(content, dict) or not isinstance(version := content["format"], int):
            raise ValueError("it names no format")
        if version > FORMAT:
            raise InputError(f"{directory} has format {version}, and this xaimed reads up to {FORMAT}. Upgrade xaimed.")
        if content.pop("checksum") != compute_digest(content):
            raise InputError(f"{path} is not as its run wrote it. Copy the run again.")
        return TypeAdapter(Record).validate_python(migrate_record(content))


def write_record(record: Record, directory: Path) -> None:
    """Write `record` into `directory`, with a checksum: an edited class name or setting would change predictions."""
    write_json({**record, "checksum": compute_digest(record)}, directory / RECORD_NAME)
