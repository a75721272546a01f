"""The layout of a run directory, and the one class that reads it."""

import platform
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common.code_digest import compute_code_digest
from common.components import find_component
from common.console import print_message
from common.ensembling import storage
from common.errors import InputError
from common.files import compute_file_digest, read_csv, report_damaged_file
from common.outputs import OutputDirectory, resolve_output_path
from common.runs.record import RECORD_NAME, Record, read_record
from common.runs.results import Results


class RunDirectory:
    """The files of the finished run at `path`. `record` stands in for run.json while a run is being written."""

    def __init__(self, path: str | Path, record: Record | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        self.record = record or read_record(self.path)
        if not (record or self.record["finished"]):
            raise InputError(f"The run in {path} is not finished. Run its command again to resume it.")

    @cached_property
    def split_names(self) -> list[str]:
        """The splits that were scored, the one that keeps subjects apart first."""
        if names := [split for split in ("subject", "image") if f"{split}_fold_1" in self.manifest]:
            return names
        raise InputError(f"Cannot read {self.path / 'manifest.csv'}: it has no fold columns.")

    @cached_property
    def manifest(self) -> pd.DataFrame:
        """The content of manifest.csv."""
        return self.read_table("manifest.csv")

    def read_table(self, name: str) -> pd.DataFrame:
        """Return the CSV file at the relative path `name`."""
        with report_damaged_file(self.path / name):
            return read_csv(self.path / name)

    def load_results(self, split: str, part: str = "test") -> Results:
        """Return every model's predictions under `split`, for the `part` "test" or "held_out"."""
        return Results.load(self.path / "results" / f"{split}-{part}.npz")

    def load_estimator(self, name: str) -> Any:
        """Return the fitted combiner called `name`."""
        return storage.load(self.path / "models" / f"{name}.npz")

    def load_signatures(self) -> np.ndarray:
        """Return the signatures of the images that the saved models were fitted on."""
        with report_damaged_file(path := self.path / "models" / "seen.npy"):
            return np.load(path)

    def locate_member(self, name: str) -> Path:
        """Return the .keras file of the member called `name`, after verifying its checksum."""
        with report_damaged_file(path := self.path / "models" / f"{name}.keras"):
            if compute_file_digest(path) != self.record["checksums"][name]:
                raise InputError(f"{path} is not the file that this run wrote. Copy the run again.")
        return path

    def list_sections(self) -> dict[str, Path]:
        """Return the directories of the stored report sections, by name."""
        return {path.name: path for path in sorted(self.path.glob("results/sections/[!.]*/"))}

    def check_components(self) -> None:
        """Raise InputError if a component of the run is not registered, and warn if its code has changed."""
        major, minor, _ = platform.python_version_tuple()
        is_same_bytecode = self.record["libraries"]["python"].startswith(f"{major}.{minor}.")
        for entry in self.record["components"]:
            component = find_component(entry["name"], entry["version"])
            if is_same_bytecode and entry["code_digest"] not in ("", compute_code_digest(component.value)):
                print_message(
                    f"Warning: the code of {component.name!r} differs from what {self.path} was trained with."
                )


def open_run_directory(path: str | Path) -> OutputDirectory:
    """Return the run at `path`, or a new one there, for writing. Any other directory is refused."""
    return OutputDirectory(path, "train", is_recognised=(resolve_output_path(path) / RECORD_NAME).exists())


def find_record(path: Path) -> Record | None:
    """Return the record of the run that the directory at `path` already holds, if any."""
    return read_record(path) if (path / RECORD_NAME).exists() else None
