"""Part of a traced graph as a separate function. TensorFlow's `prune` would copy all that precedes the part."""

import itertools

import numpy as np

from common.backend import tf
from common.xai.recording import find_upstream


class Subgraph:
    """A function from arrays for `inputs` to float32 arrays for `outputs`. It reads the full graph's variables."""

    def __init__(self, inputs: list[tf.Tensor], outputs: list[tf.Tensor]) -> None:
        graph = outputs[0].graph
        captures = {inner.name: outer for outer, inner in graph.captures}
        boundary = {*captures, *(tensor.name for tensor in inputs)}
        tensors = find_upstream(outputs, lambda tensor: tensor.name in boundary)
        op_names = {tensor.op.name for name, tensor in tensors.items() if name not in boundary}
        self._is_used = [tensor.name in tensors for tensor in inputs]
        self._inputs = list(itertools.compress(inputs, self._is_used))

        full_graph = graph.as_graph_def()
        nodes = [node for node in full_graph.node if node.name in op_names]
        definition = tf.compat.v1.GraphDef(node=nodes, library=full_graph.library, versions=full_graph.versions)
        for node in definition.node:
            node.attr.pop("_class", None)  # it may request colocation with an omitted node
            node.input[:] = [name for name in node.input if not name.startswith("^") or name[1:] in op_names]

        def import_graph(*arguments: tf.Tensor) -> list[tf.Tensor]:
            input_map = {name: tf.convert_to_tensor(outer) for name, outer in captures.items() if name in tensors}
            input_map |= {tensor.name: value for tensor, value in zip(self._inputs, arguments, strict=True)}
            results = tf.import_graph_def(definition, input_map, [tensor.name for tensor in outputs])
            return [tf.cast(result, tf.float32) for result in results]

        self.function = tf.compat.v1.wrap_function(import_graph, list(map(tf.TensorSpec.from_tensor, self._inputs)))
        self.function.graph.variables = graph.variables

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Return the outputs for `arrays`, one for each input."""
        pairs = zip(itertools.compress(arrays, self._is_used), self._inputs, strict=True)
        return list(map(np.asarray, self.function(*(tf.cast(array, tensor.dtype) for array, tensor in pairs))))
