"""What common.keras_internals relies on in Keras and TensorFlow, and that no other module uses private names."""

import ast
import random
import re
from pathlib import Path

import numpy as np
import pytest

from common import keras_internals
from common.backend import keras, tf

ROOT = Path(__file__).parents[1]
PACKAGES = ("xaimed", "common", "alz_xai", "gi_xai")
NAMED_TUPLE_METHODS = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}  # public despite the underscore
PRIVATE_MODULE = re.compile(r"(unittest\.)?mock\b|(keras|keras_hub)\.src\b|(tensorflow|tf)\.(python|__internal__)\b")


class ResidualBlock(keras.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(2, name="dense")
        self.activations = [keras.layers.ReLU(name="relu")]
        self._factor = 2

    def build(self, shape):
        self.dense.build(shape)

    def call(self, x):
        return x + self._factor * self.activations[0](self.dense(x))


@pytest.fixture
def model():
    return keras.Sequential([keras.Input((2,), name="input"), ResidualBlock(name="block")], name="model")


def test_list_sublayers_finds_layers_in_attributes_and_lists(model):
    names = [layer.name for layer in keras_internals.list_sublayers(model)]
    assert names == ["model", "input", "block", "dense", "relu"]


def test_list_graph_nodes_gives_this_models_calls_of_a_shared_layer_in_order(model):
    block, inputs = model.layers[0], keras.Input((2,), name="other_input")
    hidden = block(inputs)
    output = block(hidden)
    _, first, second = keras_internals.list_graph_nodes(keras.Model(inputs, output))
    assert first.operation is second.operation is block
    tensors = [*first.input_tensors, *first.outputs, *second.input_tensors, *second.outputs]
    assert list(map(id, tensors)) == list(map(id, [inputs, hidden, hidden, output]))
    assert [node.operation.name for node in keras_internals.list_graph_nodes(model)] == ["input", "block"]


def test_get_layer_attributes_keeps_settings_and_kernels_and_ignores_graph_bookkeeping(model):
    block = model.layers[0]
    assert keras_internals.get_layer_attributes(block)["_factor"] == 2
    attributes = keras_internals.get_layer_attributes(block.dense)
    assert attributes["units"] == 2
    assert any(value is block.dense.kernel for value in attributes.values())

    before = repr(keras_internals.get_layer_attributes(block))
    keras.layers.ReLU()(block(keras.Input((2,))))
    assert repr(keras_internals.get_layer_attributes(block)) == before


def test_list_function_nodes_shows_the_convolution_in_a_grouped_layer():
    layer, images = keras.layers.Conv2D(4, 1, groups=2), tf.ones((1, 2, 2, 4))
    layer.build(images.shape)
    graph = tf.function(layer, autograph=False).get_concrete_function(images).graph
    [call] = [operation for operation in graph.get_operations() if operation.type.endswith("PartitionedCall")]
    assert "Conv2D" in [node.op for node in keras_internals.list_function_nodes(call)]


def test_intercept_layer_calls_sees_nested_calls_only_inside_the_context(model):
    names, x = [], tf.ones((1, 2))

    def record_call(layer, call, *args, **kwargs):
        names.append(layer.name)
        return call(*args, **kwargs)

    with keras_internals.intercept_layer_calls(model, record_call):
        output = model(x)
    np.testing.assert_array_equal(output, model(x))
    assert names == ["block", "dense", "relu"]


def test_seed_layers_is_independent_of_the_global_generator():
    def compute_output(seed, draw_count):
        with keras_internals.seed_layers(seed):
            random.randbytes(4 * draw_count)
            return keras.layers.Dropout(0.5)(keras.layers.Dense(16)(tf.ones((1, 2))), training=True)

    np.testing.assert_array_equal(compute_output(1, 0), compute_output(1, 5))
    assert not np.array_equal(compute_output(1, 0), compute_output(2, 0))


def is_private_name(name):
    """Return whether `name` is private by convention."""
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE_METHODS


def collect_defined_names(tree):
    """Return the functions, classes and variables that `tree` defines, and the attributes it sets on self or cls."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.Name(id=name, ctx=ast.Store())
                | ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name, ctx=ast.Store())
            ):
                names.add(name)
    return names


def find_private_uses(tree, project_names=frozenset()):
    """Return the private library names in `tree`. On self, cls or a copy of self, `project_names` are allowed."""
    module_names, uses = collect_defined_names(tree), []
    assignments = [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]
    copies = [ast.unparse(node.targets[0]) for node in assignments if ast.unparse(node.value) == "copy.copy(self)"]
    instances = {"self", "cls", *copies}
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                prefix = f"{node.module}." if getattr(node, "module", None) else ""
                paths = [prefix + alias.name for alias in aliases if not (prefix + alias.name).startswith(PACKAGES)]
                uses += [
                    path for path in paths if PRIVATE_MODULE.match(path) or any(map(is_private_name, path.split(".")))
                ]
            case ast.Attribute() if PRIVATE_MODULE.fullmatch(ast.unparse(node)):
                uses.append(ast.unparse(node))
            case (
                ast.Attribute(value=owner, attr=name)
                | ast.Call(
                    func=ast.Name(id="getattr" | "hasattr" | "setattr"), args=[owner, ast.Constant(value=name), *_]
                )
            ) if is_private_name(name):
                if name not in module_names and not (ast.unparse(owner) in instances and name in project_names):
                    uses.append(name)
    return uses


@pytest.mark.parametrize(
    "source",
    [
        "layer._layers",
        "self._momentums[0]",
        "layer._tracker = None",
        "getattr(model, '_functional', None)",
        "keras.src.backend",
        "from keras.src.random import seed_generator",
        "from sklearn.utils._tags import Tags",
        "from unittest import mock",
        "import unittest.mock",
    ],
)
def test_the_scan_detects_private_names(source):
    assert len(find_private_uses(ast.parse(source))) == 1


def test_only_keras_internals_uses_private_names_of_a_library():
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    trees = {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text(encoding="utf-8")) for path in paths}
    project_names = set().union(*map(collect_defined_names, trees.values()))
    uses = {name: names for name, tree in trees.items() if (names := find_private_uses(tree, project_names))}
    assert uses.pop("common/keras_internals.py")
    assert uses == {}
