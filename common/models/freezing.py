"""A traced model as a TensorFlow graph with constants instead of variables, which is the format that OpenVINO reads."""

import numpy as np

from common.backend import tf


def freeze_function(function: tf.types.experimental.ConcreteFunction) -> bytes:
    """Return the serialised GraphDef of `function` for a batch of one image, with the current weights as constants."""
    graph = function.graph.as_graph_def()
    variables = {id(variable.handle): variable for variable in function.variables}
    values = {inner.op.name: variables.get(id(outer), outer) for outer, inner in function.graph.captures}
    for node in graph.node:
        if node.name == function.inputs[0].op.name:
            node.attr["shape"].shape.dim[0].size = 1
        elif node.name in values:
            _make_constant(node, values[node.name].numpy())
        elif node.op == "ReadVariableOp":
            _replace_node(node, "Identity", node.input[:1], T=node.attr["dtype"].type)
        elif node.op == "ResourceGather":
            types = {"Tparams": node.attr["dtype"].type, "Tindices": node.attr["Tindices"].type}
            _replace_node(node, "Gather", node.input[:2], **types)
        node.input[:] = [name for name in node.input if not name.startswith("^")]  # drops control inputs
    _evaluate_constant_masks(graph)
    output_names = [tensor.op.name for tensor in function.outputs]
    return tf.compat.v1.graph_util.extract_sub_graph(graph, output_names).SerializeToString()


def run_unoptimised(function: tf.types.experimental.ConcreteFunction, images: np.ndarray) -> list[np.ndarray]:
    """Return the outputs of `function` for `images`, skipping graph optimisation, which costs dozens of passes."""
    was_disabled = tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        return [output.numpy() for output in function(tf.constant(images))]
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": was_disabled})


def _evaluate_constant_masks(graph: tf.compat.v1.GraphDef) -> None:
    """Fold Swin's constant window masks, which it builds with an operation that OpenVINO lacks."""
    masks = [node for node in graph.node if node.op == "XlaDynamicUpdateSlice"]
    if not masks:
        return
    subgraph = tf.compat.v1.graph_util.extract_sub_graph(graph, [node.name for node in masks])
    if any(node.op == "Placeholder" for node in subgraph.node):
        return
    names = [f"{node.name}:0" for node in masks]
    function = tf.function(lambda: tf.import_graph_def(subgraph, None, names), jit_compile=True, autograph=False)
    for node, value in zip(masks, function(), strict=True):
        _make_constant(node, value.numpy())


def _make_constant(node: tf.compat.v1.NodeDef, value: np.ndarray) -> None:
    tensor = tf.make_tensor_proto(value)
    _replace_node(node, "Const", [], dtype=tensor.dtype)
    node.attr["value"].tensor.CopyFrom(tensor)


def _replace_node(node: tf.compat.v1.NodeDef, op: str, inputs: list[str], **types: int) -> None:
    node.op, node.input[:] = op, inputs
    node.attr.clear()
    for name, dtype in types.items():
        node.attr[name].type = dtype
