"""Every model's predictions for one set of rows."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from common.errors import InputError
from common.files import create_path_atomically, report_damaged_file

FINAL = "final"


@dataclass(frozen=True, eq=False)
class Results:
    """The predictions of one split, or of new data."""

    split: str
    classes: list[str]
    members: list[str]
    # One per scored image: path, frame, digest, label, subject, scan, fold and any covariates.
    rows: pd.DataFrame
    # Model -> (rows, classes), for members, ensembles and `final`.
    probabilities: dict[str, np.ndarray]
    # Model -> a row per scan, where a model predicts scans itself. The others average their slices.
    scan_probabilities: dict[str, pd.DataFrame] = field(default_factory=dict)
    # The class index of each image under the user's sensitivity threshold.
    decisions: np.ndarray | None = None
    # The same for each scan, indexed by scan, from the threshold that was fitted on scans.
    scan_decisions: pd.Series | None = None

    @cached_property
    def y(self) -> np.ndarray:
        """The true class index of each row."""
        y = pd.Index(self.classes).get_indexer(self.rows["label"])
        if (y < 0).any():
            label = self.rows["label"].to_numpy()[y < 0][0]
            raise InputError(f"The label {label!r} is not a class of this run: {', '.join(self.classes)}.")
        return y

    @cached_property
    def subjects(self) -> np.ndarray:
        """The index of each row's subject."""
        return pd.factorize(self.rows["subject"], sort=True)[0]

    @property
    def has_scans(self) -> bool:
        """Whether scoring per scan differs from scoring per image."""
        return bool(self.rows["scan"].duplicated().any())

    @cached_property
    def mixed_scans(self) -> pd.Index:
        """The scans whose images have several labels."""
        label_counts = self.rows.groupby("scan")["label"].nunique()
        return label_counts.index[label_counts > 1]

    @property
    def labelled_levels(self) -> list[str]:
        """The levels that can be scored. Scoring only the single-label scans would select cases by label."""
        return ["image"] if len(self.mixed_scans) else ["image", "scan"]

    @property
    def reported_levels(self) -> list[str]:
        """The labelled levels that differ from each other, the headline's first."""
        if not self.has_scans or len(self.mixed_scans):
            return ["image"]
        return ["image", "scan"] if self.split == "image" else ["scan", "image"]

    def get_predictions(self, model: str) -> np.ndarray:
        """Return the class index that `model` predicts for each row."""
        return self.probabilities[model].argmax(axis=1)

    def is_correct(self, model: str) -> np.ndarray:
        """Return whether `model` predicts each row's label."""
        return self.get_predictions(model) == self.y

    def select_rows(self, selection: np.ndarray) -> "Results":
        """Return the rows that `selection`, a mask or an array of indices, selects."""
        return replace(
            self,
            rows=self.rows.iloc[selection].reset_index(drop=True),
            probabilities={model: values[selection] for model, values in self.probabilities.items()},
            decisions=None if self.decisions is None else self.decisions[selection],
        )

    @cached_property
    def per_scan(self) -> "Results":
        """The same results with one row for each scan, in the order of the scans' names. Mixed scans get no label."""
        rows = self.rows.drop_duplicates("scan").sort_values("scan").reset_index(drop=True)
        rows["label"] = rows["label"].mask(rows["scan"].isin(self.mixed_scans), "")
        sliced = {model: pd.DataFrame(p, index=self.rows["scan"]) for model, p in self.probabilities.items()}
        pooled = {
            model: table.groupby(level=0).mean().loc[rows["scan"]].to_numpy(float)
            for model, table in (sliced | self.scan_probabilities).items()
        }
        decisions = None if self.scan_decisions is None else self.scan_decisions.loc[rows["scan"]].to_numpy()
        return Results(self.split, self.classes, self.members, rows, pooled, decisions=decisions)

    def get_level(self, level: str) -> "Results":
        """Return the results per `level`, "image" or "scan"."""
        return self.per_scan if level == "scan" else self

    def save(self, path: Path) -> None:
        """Write the results to the .npz file at `path`."""
        header = {
            "split": self.split,
            "classes": list(self.classes),
            "members": list(self.members),
            "rows": json.loads(self.rows.to_json(orient="split", index=False, default_handler=str)),
            "models": list(self.probabilities),
            "scans": {model: table.index.tolist() for model, table in self.scan_probabilities.items()},
        }
        if self.scan_decisions is not None:
            header["scan_decisions"] = self.scan_decisions.to_dict()
        arrays: dict = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
        arrays |= {f"image{i}": np.asarray(values) for i, values in enumerate(self.probabilities.values())}
        arrays |= {f"scan{i}": table.to_numpy(float) for i, table in enumerate(self.scan_probabilities.values())}
        if self.decisions is not None:
            arrays["decisions"] = self.decisions
        with create_path_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Results":
        """Return the results that `save` wrote to `path`."""
        with report_damaged_file(path), path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            scans = enumerate(header["scans"].items())
            return cls(
                header["split"],
                header["classes"],
                header["members"],
                pd.DataFrame(**header["rows"]),
                {model: arrays[f"image{i}"] for i, model in enumerate(header["models"])},
                {model: pd.DataFrame(arrays[f"scan{i}"], index=names) for i, (model, names) in scans},
                arrays.get("decisions"),
                pd.Series(header["scan_decisions"]) if "scan_decisions" in header else None,
            )
