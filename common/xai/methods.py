"""The attribution methods by name, and their options."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from common.errors import InputError, create_unknown_name_error


@dataclass(frozen=True)
class Method:
    """An attribution method. `reads` is what it needs of a model, and `signed` whether its maps can be negative."""

    name: str
    title: str
    reads: Literal["features", "gradients", "predictions"]
    signed: bool = False


GRADCAM = Method("gradcam", "Grad-CAM", "features")  # Selvaraju et al. 2017
HIRESCAM = Method("hirescam", "HiResCAM", "features")  # Draelos and Carin 2020
SALIENCY = Method("saliency", "Saliency", "gradients")  # Simonyan et al. 2014
SMOOTHGRAD = Method("smoothgrad", "SmoothGrad", "gradients")  # Smilkov et al. 2017
INTEGRATED = Method("integrated-gradients", "Integrated gradients", "gradients", True)  # Sundararajan 2017
LIME = Method("lime", "LIME", "predictions", True)  # Ribeiro et al. 2016
OCCLUSION = Method("occlusion", "Occlusion", "predictions", True)  # Zeiler and Fergus 2014

METHODS = {m.name: m for m in (GRADCAM, HIRESCAM, SALIENCY, SMOOTHGRAD, INTEGRATED, LIME, OCCLUSION)}


def find_method(name: str) -> Method:
    """Return the method called `name`, ignoring case and punctuation, or raise InputError."""
    for method in METHODS.values():
        if method.name.replace("-", "") == re.sub(r"[\W_]", "", name.lower()):
            return method
    raise create_unknown_name_error("method", name, METHODS)


class Options(BaseModel):
    """The options of all methods, as docs/explanations.md describes them. A method ignores those of the others."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, allow_inf_nan=False)

    seed: NonNegativeInt = 0
    samples: int | None = Field(None, ge=2)
    score: Literal["logit", "log-odds", "lead"] = "lead"
    smoothing: float = Field(0.5, ge=0, le=10)
    precision: Literal["fp32", "bf16"] | None = None
    layer: Any = None
    input: int | str | None = None
    output: int | str | None = None
    signed: bool = False
    noise: PositiveFloat = 0.15
    baseline: float | np.ndarray = 0.0
    segments: PositiveInt | np.ndarray = 50
    patch: PositiveInt | None = None
    fill: float | tuple[float, ...] | None = None


def parse_options(**options: Any) -> Options:
    """Return `options` validated, or raise InputError for the first unknown name or invalid value."""
    for name in options.keys() - Options.model_fields.keys():
        raise create_unknown_name_error("option", name, Options.model_fields)
    try:
        return Options(**options)
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"Invalid option {detail['loc'][0]}={detail['input']!r:.40}. {detail['msg']}.") from None
