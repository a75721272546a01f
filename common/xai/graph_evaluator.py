"""Eager evaluation of single operations of a traced graph, for a batch of one."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from common.backend import tf
from common.xai.recording import find_downstream

SHAPE_OPERATIONS = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}  # these read no element


class GraphEvaluator:
    """Computes the tensors that parameterise a graph's operations: shapes, axes, paddings and indices."""

    def __init__(self, inputs: Sequence[tf.Tensor]) -> None:
        graph = inputs[0].graph
        self.shapes: dict[str, tuple[int, ...]] = {}  # supplied by the caller, to save a forward pass
        self._values = {inner.name: outer for outer, inner in graph.captures}
        self._values |= {tensor.name: tf.zeros((1, *tensor.shape[1:]), tensor.dtype) for tensor in inputs}
        random_tensors = [tensor for op in graph.get_operations() if "Random" in op.type for tensor in op.outputs]
        self.varying_names = find_downstream([*inputs, *random_tensors], lambda t: t.op.type not in SHAPE_OPERATIONS)

    def get_shape(self, tensor: tf.Tensor) -> tuple[int, ...]:
        """Return the shape of `tensor`, or of the variable whose handle it is."""
        if tensor.dtype == tf.resource:
            return tuple(tf.raw_ops.VariableShape(input=self._evaluate_tensor(tensor)).numpy())
        if tensor.shape.is_fully_defined():
            return tuple(tensor.shape)
        return self.shapes.get(tensor.name) or tuple(self._evaluate_tensor(tensor).shape)

    def get_constant(self, tensor: tf.Tensor) -> np.ndarray:
        """Return the value of `tensor`. Raises ValueError if it is random or depends on the inputs' values."""
        if tensor.name in self.varying_names:
            raise ValueError(f"{tensor.name} is not constant.")
        return np.asarray(self._evaluate_tensor(tensor))

    def _evaluate_tensor(self, tensor: tf.Tensor) -> Any:
        pending = [tensor]
        while pending:
            current = pending.pop()
            op = current.op
            if current.name in self._values:
                continue
            if op.type == "Const":
                results = [tf.constant(tf.get_static_value(current), current.dtype)]
            elif op.type == "Shape" and op.inputs[0].name in self.shapes:
                results = [tf.constant(self.shapes[op.inputs[0].name], current.dtype)]
            elif missing := [source for source in op.inputs if source.name not in self._values]:
                pending += [current, *missing]
                continue
            else:
                results = run_operation(op, [self._values[source.name] for source in op.inputs])
            self._values |= {output.name: result for output, result in zip(op.outputs, results, strict=True)}
        return self._values[tensor.name]


def run_operation(op: tf.Operation, values: Sequence[Any], **overrides: Any) -> list[tf.Tensor]:
    """Run a graph operation eagerly.

    Args:
        op: The operation.
        values: A value for each of `op.inputs`.
        **overrides: Inputs or attributes to replace, by their names in `tf.raw_ops`.

    Returns:
        A value for each of `op.outputs`.
    """
    arguments, inferred_names = {}, set()
    remaining = iter(values)
    for argument in op.op_def.input_arg:
        inferred_names |= {argument.type_attr, argument.number_attr, argument.type_list_attr}
        if argument.number_attr or argument.type_list_attr:
            length = op.get_attr(argument.number_attr or argument.type_list_attr)
            count = length if argument.number_attr else len(length)
            arguments[argument.name] = [tf.convert_to_tensor(next(remaining)) for _ in range(count)]
        else:
            arguments[argument.name] = tf.convert_to_tensor(next(remaining))
    arguments |= {attr.name: op.get_attr(attr.name) for attr in op.op_def.attr if attr.name not in inferred_names}
    # `tf.raw_ops` renames some parameters, such as reduction_indices to axis, and keeps their order.
    function = getattr(tf.raw_ops, op.type)
    parameters = inspect.signature(function).parameters
    new_names = (name for name in parameters if name not in arguments)
    arguments = {name if name in parameters else next(new_names): value for name, value in arguments.items()}
    return tf.nest.flatten(function(**arguments | overrides))
