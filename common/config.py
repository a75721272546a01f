"""What the user asks of a run, whatever the method: the data, the split, the thresholds and where to compute."""

from typing import Any, Literal, Self, TypeVar, get_origin

from pydantic import BaseModel, Field, ValidationError, model_validator

from common.errors import InputError, create_unknown_name_error
from common.io.options import ReadOptions

Model = TypeVar("Model", bound=BaseModel)

# These settings say where and how much of a run is computed, not what its results are.
OPERATIONAL_SETTINGS = {"scheduler", "studies", "show_ids", "weights", "labels"}


class Config(ReadOptions):
    """The validated settings of a run that are not a paper's hyperparameters. docs/settings.md describes each."""

    recipe: Literal["fast", "paper"] = "paper"
    seed: int = Field(0, ge=0, lt=2**32)
    studies: tuple[str, ...] = ()

    split: Literal["subject", "image", "both"] = "subject"
    folds: int | None = Field(None, ge=1, le=100)
    min_test_subjects: int = Field(0, ge=0)
    test_fraction: float = Field(0.2, gt=0, lt=1)
    held_out_fraction: float = Field(0.1, gt=0, lt=1)

    calibrate: bool = Field(False, title="Calibration of the final probabilities")
    scan_model: bool = Field(False, title="A model of whole scans, where they have several slices")
    confidence: float = Field(0.75, ge=0, le=1)
    diseased: tuple[str, ...] = ()
    sensitivity: float | None = Field(None, gt=0, le=1)

    weights: str | None = None
    precision: Literal["fp32", "bf16"] = "fp32"
    scheduler: str | None = None
    show_ids: bool = False

    @property
    def read_options(self) -> ReadOptions:
        """The settings that decide how data is read."""
        return ReadOptions(**self.model_dump(include=set(ReadOptions.model_fields)))

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (total := self.test_fraction + self.held_out_fraction) >= 1:
            raise ValueError(f"test_fraction and held_out_fraction must add up to less than 1; got {total:g}")
        if self.sensitivity and not self.diseased:
            raise ValueError(f"sensitivity={self.sensitivity} needs the diseased classes, as in diseased=A,B")
        return self


def validate_settings(model_class: type[Model], values: dict[str, Any]) -> Model:
    """Return an instance of `model_class` from a user's `values`, which may be text. Raise InputError in one line."""
    parsed_values = {}
    for name, value in values.items():
        if name not in model_class.model_fields:
            raise create_unknown_name_error("setting", name, model_class.model_fields)
        if isinstance(value, str) and get_origin(model_class.model_fields[name].annotation) is tuple:
            value = [item.strip() for item in value.split(",") if item.strip()]
        parsed_values[name] = None if isinstance(value, str) and not value else value
    try:
        return model_class(**parsed_values)
    except ValidationError as error:
        details = error.errors()[0]
        setting = f"{details['loc'][0]}={values.get(str(details['loc'][0]))!r}" if details["loc"] else "the settings"
        raise InputError(f"Cannot use {setting}: {details['msg'].removeprefix('Value error, ')}.") from None
