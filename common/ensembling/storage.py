"""An estimator as one .npz file: its arrays, and a JSON outline of everything else. Nothing is pickled."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from common.components import find_component, identify_component
from common.console import print_message
from common.ensembling.base import Estimator
from common.errors import InputError
from common.files import create_path_atomically, report_damaged_file
from common.migration import migrate_estimator
from common.outputs import write_output_file


def save(estimator: Estimator, path: str | Path) -> None:
    """Write `estimator` to the file at `path`. Only an estimator that was saved there before is replaced.

    Example:
        >>> from common.ensembling.stacking import LogisticStack
        >>> save(LogisticStack(C=2.0), "stack.npz")
        >>> load("stack.npz")
        LogisticStack(C=2.0)
    """
    with write_output_file(path, "estimator") as temporary_path:
        write_estimator(estimator, temporary_path)


def load(path: str | Path) -> Any:
    """Return the estimator that `save` wrote to `path`. A file can name only registered and scikit-learn classes.

    Example:
        >>> load("xaimed-demo/models/ceo-weighted.npz").weights_.shape
        (3,)
    """
    path = Path(path).expanduser()
    with report_damaged_file(path), path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        return _deserialise_value(json.loads(arrays["outline"].tobytes(), object_hook=migrate_estimator), arrays)


def write_estimator(estimator: Estimator, path: Path) -> None:
    """Write `estimator` to `path`, which lies in a directory of xaimed's own."""
    arrays: dict[str, Any] = {}
    outline = json.dumps(serialise_value(estimator, arrays)).encode()
    with create_path_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, outline=np.frombuffer(outline, np.uint8), **arrays)


def serialise_value(value: Any, arrays: dict[str, Any]) -> Any:
    """Return `value` as JSON, with its arrays moved into `arrays`. Raise InputError if only pickle could store it."""
    match value:
        case np.generic():
            return value.item()
        case None | str() | int() | float():
            return value
        case np.ndarray() if value.dtype != object:
            name = f"array_{len(arrays)}"
            arrays[name] = value
            return {"array": name}
        case dict():
            return {"dict": serialise_value(list(map(list, value.items())), arrays)}
        case tuple():
            return {"tuple": serialise_value(list(value), arrays)}
        case list():
            return [serialise_value(item, arrays) for item in value]
    if not hasattr(value, "fit"):
        raise InputError(
            f"A combiner holds a {type(value).__name__} object, which only pickle could store, and a run holds no "
            "pickle. Use one whose state is arrays, numbers and text, such as LogisticRegression or SVC."
        )
    outline: dict[str, Any]
    if type(value).__module__.startswith("sklearn."):
        outline = {"scikit-learn": type(value).__name__, "version": version("scikit-learn")}
    else:
        component = identify_component(type(value))
        outline = {"component": component.name, "version": component.version}
    if not isinstance(value, Estimator):
        return outline | {"state": serialise_value(vars(value), arrays)}
    fitted = {name: item for name, item in vars(value).items() if name.endswith("_") and not name.startswith("_")}
    return outline | {
        "settings": serialise_value(value.get_params(), arrays),
        "fitted": serialise_value(fitted, arrays),
    }


def _deserialise_value(outline: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match outline:
        case {"array": name}:
            return arrays[name]
        case {"dict": items}:
            return dict(_deserialise_value(items, arrays))
        case {"tuple": items}:
            return tuple(_deserialise_value(items, arrays))
        case list():
            return [_deserialise_value(item, arrays) for item in outline]
        case {"state": state}:
            estimator = object.__new__(_find_class(outline))
        case dict():
            estimator = _find_class(outline)(**_deserialise_value(outline["settings"], arrays))
            state = outline["fitted"]
        case _:
            return outline
    vars(estimator).update(_deserialise_value(state, arrays))
    return estimator


def _find_class(outline: dict[str, Any]) -> Any:
    if "scikit-learn" in outline:
        from sklearn.utils import all_estimators

        if outline["version"] != version("scikit-learn"):
            print_message(f"Warning: a combiner was fitted with scikit-learn {outline['version']}, not this version.")
        return dict(all_estimators())[outline["scikit-learn"]]
    estimator_class = find_component(outline["component"], outline["version"]).value
    if not hasattr(estimator_class, "fit"):
        raise ValueError(f"{outline['component']} is not an estimator")
    return estimator_class
