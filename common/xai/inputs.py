"""How a model's inputs, as passed to `predict`, relate to the channels-last images that the methods work on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from common.backend import keras, tf
from common.errors import InputError
from common.keras_internals import list_sublayers
from common.xai.methods import Options

MAX_COLOUR_CHANNEL_COUNT = 4


@dataclass(frozen=True)
class ModelLayout:
    """The roles of a model's inputs and outputs. The default is one channels-last input."""

    channel_axis: int | None = -1  # in the model's image batch; None if it has no such axis
    image_index: int = 0  # among the flattened inputs
    auxiliary_specs: tuple[tf.TensorSpec, ...] = ()  # of the other inputs
    structure: Any = None  # the inputs' nesting, where the model does not declare it
    output: int | str | None = None  # the class scores' index or name; None infers it

    def convert_to_channels_last(self, batch: np.ndarray) -> np.ndarray:
        """Return `batch`, which holds images in the model's layout, as (n, *size, channels)."""
        return batch[..., None] if self.channel_axis is None else np.moveaxis(batch, self.channel_axis, -1)

    def pack_inputs(self, model: keras.Model, images: tf.Tensor, auxiliary_inputs: Sequence[tf.Tensor]) -> Any:
        """Return the argument for calling `model` on channels-last `images` and its `auxiliary_inputs`."""
        if self.channel_axis is None:
            images = images[..., 0]
        elif self.channel_axis == 1:
            images = keras.ops.moveaxis(images, -1, 1)
        # A keras-hub classifier converts its images in `predict`, but not when it is called.
        if converter := get_image_converter(model):
            images = converter(images)
        tensors = [*auxiliary_inputs[: self.image_index], images, *auxiliary_inputs[self.image_index :]]
        structure = getattr(model, "input", 0) if self.structure is None else self.structure
        return keras.tree.pack_sequence_as(structure, tensors)


def get_image_converter(model: keras.Model) -> keras.Layer | None:
    """Return the layer that `model` applies to its images in `predict` if it is a keras-hub classifier, or None."""
    return getattr(getattr(model, "preprocessor", None), "image_converter", None)


def split_inputs(model: keras.Model, batch: Any, options: Options) -> tuple[np.ndarray, list[np.ndarray], ModelLayout]:
    """Validate a batch, and separate its images from the model's other inputs.

    Args:
        model: A built Keras model.
        batch: An array, or a list or dict of arrays, as passed to `model.predict`.
        options: Their `input` selects the input to explain, and is required if several are images.

    Returns:
        The images as float32 (n, *size, channels), the other inputs, and the layout that reassembles them.
    """
    if not isinstance(model, keras.Model) or not model.built:
        raise InputError(f"The model must be a run or a built Keras 3 model; got {model!r:.80}. Load or train one.")
    declared = list(getattr(model, "inputs", None) or [])
    entries, structure = _flatten_batch(model, declared, batch)
    names, arrays = list(entries), [_convert_array(value) for value in entries.values()]
    for index, (name, tensor) in enumerate(zip(names, declared, strict=False)):
        shape, expected = arrays[index].shape, tuple(tensor.shape)
        if expected[len(shape) :] == (1,):
            arrays[index] = arrays[index][..., None]
        elif expected[-1] != 1 and shape[len(expected) :] == (1,):
            arrays[index] = arrays[index][..., 0]
        if index == 0 and (converter := get_image_converter(model)) and converter.image_size:
            expected = (None,) * len(expected)  # the converter resizes
        if not tf.TensorShape(expected).is_compatible_with(arrays[index].shape):
            raise InputError(f"Input {name!r} has shape {shape}. Pass arrays that fit the model's {expected}.")

    image_index = _select_image_index(names, arrays, options.input)
    if len(row_counts := {array.shape[:1] for array in arrays}) > 1:
        raise InputError(f"All inputs must have one row for each image; got lengths {sorted(row_counts)}.")
    dtypes = [tensor.dtype for tensor in declared] or [array.dtype for array in arrays]
    specs = [tf.TensorSpec((None, *array.shape[1:]), dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
    del specs[image_index]
    images = np.asarray(arrays.pop(image_index), np.float32)
    layout = ModelLayout(_infer_channel_axis(model, images.shape), image_index, tuple(specs), structure, options.output)
    return layout.convert_to_channels_last(images), arrays, layout


def find_index(option: str, selection: int | str, names: Sequence[str]) -> int:
    """Return the index of `selection`, a name or an index, in `names`, or raise InputError that names `option`."""
    if isinstance(selection, str) and names.count(selection) == 1:
        return names.index(selection)
    if isinstance(selection, int) and 0 <= selection < len(names):
        return selection
    raise InputError(f"{option} must be one of {list(names)}, or an index into that list; got {selection!r}.")


def _flatten_batch(model: keras.Model, declared: list[Any], batch: Any) -> tuple[dict[str, Any], Any]:
    """Return the batch's entries by name in the model's order, and their nesting if the model declares none."""
    if not declared:
        if isinstance(batch, Mapping):
            return {key: batch[key] for key in sorted(batch)}, dict.fromkeys(sorted(batch), 0)
        built_shape = (model.get_build_config() or {}).get("input_shape") or [None]
        is_list = isinstance(batch, list | tuple) and (
            isinstance(built_shape[0], list | tuple) or len({np.shape(entry) for entry in batch}) > 1
        )
        return ({str(i): entry for i, entry in enumerate(batch)}, [0] * len(batch)) if is_list else ({"0": batch}, 0)

    structure = getattr(model, "input", None)
    names = sorted(structure) if isinstance(structure, Mapping) else [tensor.name for tensor in declared]
    if isinstance(batch, Mapping):
        if set(batch) != set(names):
            raise InputError(f"The batch has the keys {list(batch)}, but the model's inputs are {names}.")
        return {name: batch[name] for name in names}, None
    is_list = isinstance(batch, list | tuple)
    is_wrapped = is_list and len(batch) == 1 and np.ndim(batch[0]) == len(declared[0].shape) > 3
    entries = list(batch) if is_list and (len(declared) > 1 or is_wrapped) else [batch]
    if len(entries) != len(names):
        raise InputError(f"The model has the inputs {names}; got {len(entries)} arrays. Pass a list or a dict of all.")
    return dict(zip(names, entries, strict=True)), None


def _convert_array(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise InputError(f"A Keras model needs a numeric array of images; got {array.dtype}. Only a run reads paths.")
    if array.dtype.kind == "f" and not all(np.isfinite(row).all() for row in np.atleast_1d(array)):
        raise InputError("The batch holds NaN or infinite values. Replace them first.")
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _select_image_index(names: list[str], arrays: list[np.ndarray], selection: int | str | None) -> int:
    ranks = [array.ndim for array in arrays]
    indices = [i for i, rank in enumerate(ranks) if rank in (4, 5)] or [i for i, rank in enumerate(ranks) if rank == 3]
    if selection is not None:
        indices = [index for index in [find_index("input", selection, names)] if ranks[index] in (3, 4, 5)]
    if not indices:
        shapes = [array.shape for array in arrays]
        raise InputError(f"The input to explain must be a batch of 2-D or 3-D images; got shapes {shapes}.")
    if len(indices) > 1:
        raise InputError(f"The inputs {[names[i] for i in indices]} are all images. Select one with input=.")
    return indices[0]


def _infer_channel_axis(model: keras.Model, shape: tuple[int, ...]) -> int | None:
    """Return the only outer axis that is short enough for colours; otherwise, the one that the layers declare."""
    layers = [layer for layer in list_sublayers(model) if hasattr(layer, "data_format")]
    has_3d_layer = any(isinstance(layer, keras.layers.Conv3D) for layer in layers)
    is_first_short, is_last_short = (shape[axis] <= MAX_COLOUR_CHANNEL_COUNT for axis in (1, -1))
    if len(shape) == 3 or (len(shape) == 4 and has_3d_layer and not is_last_short):
        return None
    if is_first_short != is_last_short and not (len(shape) == 5 and is_first_short and layers):
        return 1 if is_first_short else -1
    data_format = layers[0].data_format if layers else keras.config.image_data_format()
    return 1 if data_format == "channels_first" else -1
