"""A finished run, as Python sees it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from common.console import print_message
from common.data.dataset import Dataset, read_dataset
from common.errors import create_unknown_name_error
from common.io.options import ReadOptions
from common.runs.directory import RunDirectory
from common.runs.predictor import Predictor
from common.runs.results import Results
from common.runs.tables import describe_unfamiliar, tabulate_predictions

Data = Any  # paths, a DataFrame, arrays or PIL images: whatever `read_dataset` takes


class Run:
    """The finished run in the directory at `path`.

    Attributes:
        folder: The absolute path of the directory.
        record: The content of run.json.
        classes: The class names, in the order of the probabilities.
        predictor: The saved models.
        report: The path of report.html.

    Example:
        >>> run = Run("xaimed-demo")
        >>> run.classes
        ['atrophy', 'healthy', 'lesion']
        >>> run.predict(run.predictions.path[0]).shape[0]
        1
        >>> run.results().probabilities["final"].shape == (len(run.predictions), 3)
        True
    """

    def __init__(self, path: str | Path) -> None:
        self.directory = RunDirectory(path)
        self.folder, self.record = self.directory.path, self.directory.record
        self.directory.check_components()
        self.predictor = Predictor(self.directory)
        self.classes, self.report = self.record["classes"], self.directory.path / "report.html"

    def __repr__(self) -> str:
        return f"<Run of {self.record['paper']['name']} in {self.directory.path}>"

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The content of metrics.csv."""
        return self.directory.read_table("metrics.csv")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The content of predictions.csv."""
        return self.directory.read_table("predictions.csv")

    @property
    def manifest(self) -> pd.DataFrame:
        """The content of manifest.csv."""
        return self.directory.manifest

    @property
    def splits(self) -> list[str]:
        """The splits that were scored: "subject", "image" or both."""
        return self.directory.split_names

    def results(self, split: str | None = None) -> Results:
        """Return every model's test predictions under `split`; by default, the split of the saved models."""
        return self.directory.load_results(split or self.record["kept_fold"][0])

    def read(self, data: Data, *, labels: Any = None, labelled: bool = False) -> Dataset:
        """Read new data, sliced and resized as the run's own was.

        Args:
            data: Paths, a DataFrame, arrays or PIL images.
            labels: A table of labels: its path, or a DataFrame.
            labelled: Leave out the images that have no label.

        Returns:
            The data set, with its labels as they are spelled.
        """
        options = ReadOptions.model_validate(self.record["reading"] | {"labels": labels, "merge": {}})
        size = self.record["settings"]["image_size"]
        return read_dataset(data, options, size=size, labelled=labelled, raw_labels=True)

    def predict(
        self, data: Data, per: Literal["image", "scan"] = "image", members: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Predict new data with the model `final`.

        Args:
            data: Paths, a DataFrame, arrays or PIL images.
            per: Whether a row is an image or a scan.
            members: A subset of the members to use in place of all.

        Returns:
            The table that docs/runs.md describes, in the order of `data`.
        """
        if per not in ("image", "scan"):
            raise create_unknown_name_error("level", per, ("image", "scan"))
        predictor = Predictor(self.directory, members) if members else self.predictor
        dataset = self.read(data)
        if per == "scan" and (dataset.rows.scan == "").any():  # the same scans as in training and in `evaluate`
            from common.leakage.subjects import assign_subjects

            dataset = assign_subjects(dataset)[0]
        results, unfamiliar = predictor.predict_dataset(dataset)
        table = tabulate_predictions(dataset, results, unfamiliar, self.record["settings"]["confidence"], per)
        for message in describe_unfamiliar(table.unfamiliar.to_numpy(), per) + self.record["threshold_notes"]:
            print_message(message)
        return table
