"""The options for reading data. A run stores them, so that new data is read as the training data was."""

import os
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidatorFunctionWrapHandler, field_validator

from common.io import memory

Plane = Literal["axial", "coronal", "sagittal"]
"""In the order of the axes that they cross: to inferior, posterior and left."""


class ReadOptions(BaseModel):
    """How files become labelled images."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    domain: str | None = None
    """The name of a registered domain. It decides how volumes are sliced."""
    labels: str | None = None
    """A CSV or XLSX table of labels. A DataFrame becomes an in-memory file."""
    merge: dict[str, list[str]] = {}
    """New class -> the classes that it joins."""
    whole_series: bool = Field(default=True, title="Slicing of DICOM series as volumes, without localisers")
    """Stack DICOM series into volumes. If false, every DICOM image is a sample, localisers too."""
    plane: Plane = "axial"
    slice_range: tuple[float, float] | None = None
    """Fractions of the extent that the domain slices: bottom to top, back to front, or left to right.
    None is the domain's default."""
    slice_count: int = Field(default=32, ge=1, le=1024)

    @field_validator("labels", mode="wrap")
    @classmethod
    def _validate_labels(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> str | None:
        if isinstance(value, pd.DataFrame):
            return memory.store_table(value)
        if not isinstance(value, str | os.PathLike | None):
            raise ValueError("expected a path or a DataFrame; label arrays in a DataFrame with image and label columns")
        path = handler(value and os.fspath(value))
        return memory.FILES.get(path, path) if path else None  # these options keep an in-memory file alive

    @field_validator("slice_range", mode="wrap")
    @classmethod
    def _validate_slice_range(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> tuple[float, float] | None:
        fractions = handler(value.split(",") if isinstance(value, str) else value)
        if fractions and not 0 <= fractions[0] <= fractions[1] <= 1:
            raise ValueError("expected two fractions from 0 to 1, the lower first")
        return fractions
