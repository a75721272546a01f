"""Tracing of a Keras model into a TensorFlow graph, with a record of each layer's output, and searches of that graph.

The graph is flat, so nested, Sequential and subclassed models are all handled alike, and none has to be rebuilt.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from common.backend import keras, tf
from common.keras_internals import intercept_layer_calls
from common.models.kernels import apply_batch_norm, is_fusable_batch_norm

Tensors = Iterable[tf.Tensor]
Predicate = Callable[[tf.Tensor], bool]


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a layer. It has no reference to the layer, so a cached graph keeps no model alive."""

    layer_id: int
    name: str
    layer_type: type
    backbone: str  # the name of the outermost nested model around the layer, if any
    output: tf.Tensor


def run_recorded(model: keras.Model, inputs: Any) -> tuple[Any, list[Call]]:
    """Return the outputs of `model` for the symbolic `inputs`, and its layers' calls in order of completion."""
    calls, layer_stack, graph = list[Call](), list[keras.Layer](), keras.tree.flatten(inputs)[0].graph

    def record_call(layer: keras.Layer, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        layer_stack.append(layer)
        result = apply_batch_norm(layer, *args, **kwargs) if is_fusable_batch_norm(layer) else call(*args, **kwargs)
        backbone = next((outer.name for outer in layer_stack if isinstance(outer, keras.Model)), "")
        layer_stack.pop()
        for output in keras.tree.flatten(result)[:1]:
            if tf.is_symbolic_tensor(output) and output.graph is graph:
                calls.append(Call(id(layer), layer.name, type(layer), backbone, output))
        return result

    with intercept_layer_calls(model, record_call):
        return model(inputs, training=False), calls


def find_sources(tensors: Tensors, is_source: Predicate) -> list[tf.Tensor]:
    """Return the first tensor that satisfies `is_source` on each path upstream from `tensors`."""
    return list(filter(is_source, find_upstream(tensors, is_source).values()))


def find_upstream(tensors: Tensors, is_boundary: Predicate = lambda _: False) -> dict[str, tf.Tensor]:
    """Return by name `tensors` and all that they depend on, up to and including those that satisfy `is_boundary`."""
    return _traverse_graph(tensors, lambda tensor: () if is_boundary(tensor) else tensor.op.inputs)


def find_downstream(tensors: Tensors, is_included: Predicate = lambda _: True) -> set[str]:
    """Return the names of `tensors` and of all that depend on them through tensors that satisfy `is_included`."""
    return set(_traverse_graph(tensors, lambda t: [o for op in t.consumers() for o in op.outputs if is_included(o)]))


def _traverse_graph(tensors: Tensors, list_neighbours: Callable[[tf.Tensor], Tensors]) -> dict[str, tf.Tensor]:
    visited, pending = {}, list(tensors)
    while pending:
        if (tensor := pending.pop()).name not in visited:
            visited[tensor.name] = tensor
            pending.extend(list_neighbours(tensor))
    return visited
