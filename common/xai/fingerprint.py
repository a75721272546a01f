"""A key for everything in a model that a traced graph holds as a constant.

Unlike a code digest, it is valid in one process only: it also covers the state and the identity of objects.
"""

import weakref
from collections.abc import Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from common.backend import keras, tf
from common.code_digest import list_function_parts
from common.keras_internals import get_layer_attributes, list_sublayers
from common.xai.inputs import get_image_converter

MAX_DEPTH = 5
_LITERAL_TYPES = (int, float, str, bytes, type(None), np.generic, CodeType)
_FRAMEWORKS = ("keras", "tensorflow")


def compute_fingerprint(model: keras.Model) -> list[Any]:
    """Return a value that changes with the layers of `model`, their code and their settings, but not their weights."""
    converter, fingerprint = get_image_converter(model), []
    for layer in list_sublayers(model) + (list_sublayers(converter) if converter else []):
        methods = [type(layer).call]
        if not type(layer).__module__.startswith("keras."):
            methods += [member for member in vars(type(layer)).values() if isinstance(member, FunctionType)]
        summaries = _summarise_value(methods, 0), _summarise_value(get_layer_attributes(layer), 0)
        fingerprint.append((weakref.ref(layer), layer.dtype_policy.name, summaries))
    return fingerprint


def _summarise_value(value: Any, depth: int) -> Any:
    if isinstance(value, _LITERAL_TYPES):
        return value if value == value else "nan"
    if depth == MAX_DEPTH or isinstance(value, (keras.Layer, keras.Variable, tf.Variable, ModuleType, type)):
        return id(value)
    if isinstance(value, Mapping):
        return [(str(key), _summarise_value(item, depth + 1)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_summarise_value(item, depth + 1) for item in value]
    if isinstance(value, np.ndarray | tf.Tensor) and not tf.is_symbolic_tensor(value):
        return tuple(value.shape), hash(np.asarray(value).tobytes())
    if isinstance(value, FunctionType):
        parts = [value.__code__] if str(value.__module__).startswith(_FRAMEWORKS) else list_function_parts(value)
        return [_summarise_value(part, depth) for part in parts]
    is_opaque = type(value).__module__.startswith(_FRAMEWORKS) or not hasattr(value, "__dict__")
    return type(value) if is_opaque else _summarise_value(vars(value), depth + 1)
