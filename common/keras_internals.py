"""The only uses of private Keras and TensorFlow names. None has a public equivalent.

tests/test_keras_internals.py fails when a release changes what one of these functions relies on.
"""

import functools
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from common.backend import keras, tf

_BOOKKEEPING_ATTRIBUTES = {"_inbound_nodes", "_outbound_nodes", "_tracker", "history", "optimizer", "stop_training"}


def list_sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """Return `layer` and every layer nested in it, each once, depth first and in order of creation."""
    return [layer, *{id(nested): nested for child in layer._layers for nested in list_sublayers(child)}.values()]


def list_graph_nodes(model: keras.Model) -> list[Any]:
    """List the calls that make up a model. A shared layer's `output` attribute may belong to another model.

    Args:
        model: A functional model, or a built Sequential model.

    Returns:
        Nodes in topological order, each with `operation`, `input_tensors` and `outputs`.
    """
    nodes_by_depth = (getattr(model, "_functional", None) or model)._nodes_by_depth
    return [node for depth in sorted(nodes_by_depth, reverse=True) for node in nodes_by_depth[depth]]


def get_layer_attributes(layer: keras.Layer) -> dict[str, Any]:
    """Return the instance attributes of `layer` that can affect its output, without Keras's bookkeeping."""
    is_builtin = type(layer).__module__.startswith("keras.")
    return {
        name: value
        for name, value in vars(layer).items()
        if name not in _BOOKKEEPING_ATTRIBUTES and not (is_builtin and name[0] == "_" and name != "_kernel")
    }


def list_function_nodes(operation: tf.Operation) -> list[Any]:
    """Return the NodeDefs of the function that the call `operation` runs, without serialising its whole graph."""
    return list(operation.graph._get_function(operation.get_attr("f").name).cached_definition.node_def)


@contextmanager
def intercept_layer_calls(model: keras.Model, interceptor: Callable[..., Any]) -> Iterator[None]:
    """Route the calls of a model's layers through a function, inside the context. Keras has no forward hooks.

    Args:
        model: Any model, subclassed ones included. Only its layer instances are changed, never their classes.
        interceptor: Called as `interceptor(layer, original_call, *args, **kwargs)` instead of `layer.call`.
    """
    with ExitStack() as cleanup:
        for layer in list_sublayers(model)[1:]:
            attributes = vars(layer)  # bypasses Keras's attribute tracking
            if "call" in attributes:
                cleanup.callback(attributes.update, call=layer.call)
            else:
                cleanup.callback(attributes.pop, "call")
            attributes["call"] = functools.wraps(layer.call)(functools.partial(interceptor, layer, layer.call))
        yield


@contextmanager
def seed_layers(seed: int) -> Iterator[None]:
    """Derive the initial weights and dropout masks of the layers created inside the context from `seed` alone.

    Keras draws layer seeds from Python's global generator, which other threads, such as a Dask heartbeat, advance.
    """
    from keras.src.random import seed_generator

    keras.utils.set_random_seed(seed)
    global_generator, seed_generator.python_random = seed_generator.python_random, random.Random(seed)
    try:
        yield
    finally:
        seed_generator.python_random = global_generator
