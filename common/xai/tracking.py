"""Propagate image coordinates through a traced graph, to find where each feature lies on the image.

The rules are for TensorFlow operations, so they cover any layer, Lambda or subclassed `call`. An operation
without a rule is run on the coordinates themselves, and is accepted if it only rearranges its input.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from common.backend import tf
from common.keras_internals import list_function_nodes
from common.xai.coordinates import CoordinateField, select_finest_fields
from common.xai.graph_evaluator import GraphEvaluator, run_operation

Fields = list[CoordinateField]  # several where an element has several sources, as a query and a key; none if pooled

_ELEMENTWISE = set(
    """Abs Add AddN AddV2 Asinh Atan Atan2 BiasAdd Cast Ceil CheckNumerics ClipByValue Cos Cosh Div DivNoNan Elu
    EnsureShape Equal Erf Erfc Exp Expm1 FakeQuantWithMinMaxVars Floor FloorDiv FloorMod FusedBatchNormV3 Greater
    GreaterEqual Identity IsFinite IsNan LRN LeakyRelu Less LessEqual Log Log1p LogSoftmax LogicalAnd LogicalNot
    LogicalOr Maximum Minimum Mul MulNoNan Neg NotEqual Pow RealDiv Reciprocal Relu Relu6 Rint Round Rsqrt SelectV2
    Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Square SquaredDifference StopGradient Sub Tanh
    AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV""".split()  # noqa: SIM905
)
_CONVOLUTIONS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative"}
_WINDOWS = _CONVOLUTIONS | {"MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D", "ExtractImagePatches"}
_TRANSPOSED_CONVOLUTIONS = {"Conv2DBackpropInput", "Conv3DBackpropInputV2"}
_RESIZES = {"ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor"}
_PADS = {"Pad", "PadV2", "MirrorPad"}
_REDUCTIONS = {"Max", "Mean", "Min", "Prod", "Sum"}
_PRODUCTS = {"BatchMatMulV2", "BatchMatMulV3", "Einsum", "MatMul"}
_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}

MAX_FIELD_COUNT = 8
MAX_STRETCH_ERROR = 0.75  # in strides


class CoordinateTracker:
    """The coordinate fields of every tensor that is computed from `inputs[0]`, a channels-last image batch."""

    def __init__(self, inputs: Sequence[tf.Tensor]) -> None:
        images = inputs[0]
        self.image_size: tuple[int, ...] = tuple(images.shape[1:-1])
        self.fields = {images.name: [CoordinateField.from_image_shape(tuple(images.shape[1:]))]}
        self.failures: dict[str, str] = {}  # tensor name -> the operation at which its coordinates were lost
        self._evaluator = GraphEvaluator(inputs)
        for op in images.graph.get_operations():  # in topological order
            if any(tensor.name in self._evaluator.varying_names for tensor in op.outputs) and op.inputs:
                self._visit_operation(op)

    def get_fields(self, tensor: tf.Tensor) -> Fields:
        """Return the coordinate fields of `tensor`; none if it is pooled, or its coordinates were lost."""
        return self.fields.get(tensor.name, [])

    def keep_fields(self, tensors: Sequence[tf.Tensor]) -> None:
        """Free all intermediate results but the fields of `tensors`."""
        self.fields = {tensor.name: self.get_fields(tensor) for tensor in tensors}
        del self._evaluator

    def _visit_operation(self, op: tf.Operation) -> None:
        failure = next((self.failures[t.name] for t in op.inputs if t.name in self.failures), None)
        results: list[Fields] = []
        if any(self.get_fields(tensor) for tensor in op.inputs):
            try:
                results = self._apply_rule(op)
            except (ValueError, TypeError, tf.errors.OpError):
                failure = f"{op.type} ({op.name})"
        for tensor, fields in zip(op.outputs, results + [[]] * len(op.outputs), strict=False):
            # A field with one position does not locate an operand whose coordinates were lost.
            if fields and not (failure and fields[0].position_count == 1):
                self.fields[tensor.name], self._evaluator.shapes[tensor.name] = fields, fields[0].shape
            elif failure:
                self.failures[tensor.name] = failure

    def _apply_rule(self, op: tf.Operation) -> list[Fields]:
        fields, get_constant = self.get_fields(op.inputs[0]), self._evaluator.get_constant
        if not fields and op.type in _REDUCTIONS | _PADS | _RESIZES:
            raise ValueError(f"The parameters of {op.type} depend on the image.")
        if op.type == "IdentityN":
            return [self.get_fields(tensor) for tensor in op.inputs]
        if op.type in _ELEMENTWISE:
            return [self._propagate_elementwise(op)]
        if op.type in _PRODUCTS:
            return [self._propagate_product(op)]
        if op.type in _REDUCTIONS:
            axes = (get_constant(op.inputs[1]).ravel() % len(fields[0].shape)).tolist()
            means = [mean for field in fields if (mean := field.average_axes(axes)) and mean.position_count > 1]
            return [means if op.get_attr("keep_dims") else [mean.remove_axes(axes) for mean in means]]
        if op.type in ("Reshape", "Transpose") and fields:  # frequent enough to be worth a shortcut
            method = CoordinateField.reshape if op.type == "Reshape" else CoordinateField.transpose
            return [[method(field, get_constant(op.inputs[1]).tolist()) for field in fields]]
        if op.type in _PADS:
            return [[_pad_field(field, get_constant(op.inputs[1])) for field in fields]]
        if op.type in _RESIZES:
            size = get_constant(op.inputs[1])
            return [[_stretch_axis(_stretch_axis(field, 1, size[0]), 2, size[1]) for field in fields]]
        if op.type in _TRANSPOSED_CONVOLUTIONS:
            return [[self._propagate_upsampling(op, field) for field in self.get_fields(op.inputs[2])]]
        if node := _find_window_node(op):
            # A function lists its captured inputs in any order. The others are weights.
            [images] = [tensor for tensor in op.inputs if tensor.name in self._evaluator.varying_names]
            return [[self._propagate_window(op, node, images, field) for field in self.get_fields(images)]]
        operands = [self.get_fields(tensor) for tensor in op.inputs]
        results = [self._propagate_rearrangement(op, operands, index) for index in range(max(map(len, operands)))]
        return [list(output_fields) for output_fields in zip(*results, strict=True)]

    def _propagate_elementwise(self, op: tf.Operation) -> Fields:
        fields = [field for tensor in op.inputs for field in self.get_fields(tensor)]
        static_shape = [length or 1 for length in op.outputs[0].shape] if op.outputs[0].shape.rank else []
        shape = np.broadcast_shapes(static_shape, *(field.shape for field in fields))
        fields = select_finest_fields([field.broadcast_to(shape) for field in fields])
        if len(fields) > MAX_FIELD_COUNT:
            raise ValueError(f"Expected at most {MAX_FIELD_COUNT} sources of an element; got {len(fields)}.")
        return fields

    def _propagate_product(self, op: tf.Operation) -> Fields:
        """In a matrix product, each operand's coordinates are averaged over the contracted axes."""
        if op.type == "Einsum":
            equation = op.get_attr("equation").decode()
        else:
            flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
            left, right = map(op.get_attr, flags)
            equation = f"...{'ki' if left else 'ik'},...{'jk' if right else 'kj'}->...ij"
        (operands, output), get_shape = equation.split("->"), self._evaluator.get_shape
        shapes = [get_shape(t) if self.get_fields(t) or not t.shape.rank else t.shape for t in op.inputs]
        terms = operands.split(",")
        batch_labels = ["012345"[6 - (len(s) - len(term) + 3) :] for term, s in zip(terms, shapes, strict=True)]
        terms = [term.replace("...", labels) for term, labels in zip(terms, batch_labels, strict=True)]
        output = output.replace("...", max(batch_labels, key=len))
        lengths = [dict(zip(term, s, strict=True)) for term, s in zip(terms, shapes, strict=True)]
        shape = tuple(max(by_label.get(label) or 1 for by_label in lengths) for label in output)

        results = []
        for term, tensor in zip(terms, op.inputs, strict=True):
            axes = [axis for axis, label in enumerate(term) if label not in output]
            labels = [label for label in output if label not in term] + [label for label in term if label in output]
            for field in self.get_fields(tensor):
                if (mean := field.average_axes(axes)) and mean.position_count > 1:
                    moved = mean.remove_axes(axes).broadcast_to(tuple(shape[output.index(label)] for label in labels))
                    results.append(moved.transpose([labels.index(label) for label in output]))
        return select_finest_fields(results)

    def _propagate_window(
        self, op: tf.Operation, node: Any, images: tf.Tensor, field: CoordinateField
    ) -> CoordinateField:
        """A convolution's or a pooling's cell lies at the centre of its window."""
        axes, channel_axis = _get_axes(node, len(field.shape))
        strides = node.attr["strides"].list.i
        dilations = _get_integers(node, "dilations", "rates") or [1] * len(strides)
        sizes = _get_integers(node, "ksize", "ksizes")
        shapes = [self._evaluator.get_shape(tensor) for tensor in op.inputs if tensor is not images]
        kernel = [sizes[axis] for axis in axes] if sizes else shapes[0][: len(axes)]
        source = images.op
        while source.type in ("Identity", "Cast"):
            source = source.inputs[0].op
        paddings = self._evaluator.get_constant(source.inputs[1]) if source.type in _PADS else np.zeros((5, 2))
        explicit_paddings = np.reshape(_get_integers(node, "explicit_paddings") or [0] * 10, (-1, 2))

        field = _merge_channels(field, channel_axis, op.outputs[0])
        for axis, width in zip(axes, kernel, strict=True):
            length, stride, span = field.shape[axis], strides[axis], (width - 1) * dilations[axis] + 1
            if node.attr["padding"].s == b"SAME":
                field = _stretch_axis(field, axis, -(-length // stride))
                continue
            count = (length + explicit_paddings[axis].sum() - span) // stride + 1
            centres = np.arange(count) * stride + (span - 1) / 2 - explicit_paddings[axis, 0]
            # Grad-CAM stretches a strided grid over its input, less the padding that only serves the window.
            before, after = paddings[axis] if stride < span and max(paddings[axis]) <= span // 2 else (0, 0)
            stretched = before + _compute_stretched_indices(length - before - after, count)
            is_close = stride > 1 and np.abs(stretched - centres).max() <= MAX_STRETCH_ERROR * stride
            field = field.resample_axis(axis, stretched if is_close else centres)
        return field

    def _propagate_upsampling(self, op: tf.Operation, field: CoordinateField) -> CoordinateField:
        node, shape = op.node_def, self._evaluator.get_constant(op.inputs[0])
        axes, channel_axis = _get_axes(node, len(shape))
        field = _merge_channels(field, channel_axis, op.outputs[0])
        for axis in axes:
            offsets = (np.arange(shape[axis]) - (shape[axis] - 1) / 2) / node.attr["strides"].list.i[axis]
            field = field.resample_axis(axis, offsets + (field.shape[axis] - 1) / 2)
        return field

    def _propagate_rearrangement(self, op: tf.Operation, operands: list[Fields], index: int) -> Fields:
        """Run `op` on each coordinate, and on probes that check that it moves values without changing them."""
        fields = [operand[index % len(operand)] if operand else None for operand in operands]
        first = max(filter(None, fields), key=lambda field: field.position_count)
        is_join = op.type in ("ConcatV2", "Pack")
        if is_join and first.position_count > 1:
            fields = [field if field and field.position_count > 1 else None for field in fields]
        is_warp = op.type.startswith("ImageProjectiveTransform")
        overrides = {"fill_mode": "CONSTANT", "fill_value": 0.0, "interpolation": "BILINEAR"} if is_warp else {}

        def run_on_plane(weights: np.ndarray, offset: float) -> list[np.ndarray]:
            values = []
            for input_index, (tensor, field) in enumerate(zip(op.inputs, fields, strict=True)):
                if field:
                    plane = np.nan_to_num(np.tensordot(weights, field.values, 1) + offset).astype(np.float32)
                    values.append(np.broadcast_to(plane, field.shape))
                elif is_join and input_index < op.get_attr("N"):
                    values.append(np.zeros(self._evaluator.get_shape(tensor), np.float32))
                else:
                    values.append(self._evaluator.get_constant(tensor))
            return [np.asarray(result, np.float32) for result in run_operation(op, values, **overrides)]

        rank = len(first.values)
        planes = [run_on_plane(weights, 0) for weights in np.eye(rank)]
        coverages, negations = run_on_plane(np.zeros(rank), 1), run_on_plane(-np.ones(rank), -1)
        all_bounds = np.array([field.bounds for field in fields if field])
        first = replace(first, bounds=np.array([all_bounds[:, 0].min(axis=0), all_bounds[:, 1].max(axis=0)]))
        results = []
        for coverage, negation, *coordinates in zip(coverages, negations, *planes, strict=True):
            is_covered = np.abs(coverage - 1) < 1e-4
            is_linear = np.allclose(sum(coordinates) + coverage, -negation, rtol=0, atol=0.1)
            if not (is_linear and (is_warp or (is_covered | (coverage == 0)).all())):
                raise ValueError(f"{op.type} is not a rearrangement.")
            results.append(first.replace_values(np.where(is_covered, coordinates, np.nan), coverage.shape))
        return results


def _find_window_node(op: tf.Operation) -> Any:
    """Return the NodeDef of a window operation. Keras wraps a grouped convolution in a separate function."""
    if op.type in _CALLS:
        nodes = [n for n in list_function_nodes(op) if n.op not in ("Identity", "NoOp", "ReadVariableOp")]
        return nodes[0] if len(nodes) == 1 and nodes[0].op in _WINDOWS else None
    return op.node_def if op.type in _WINDOWS else None


def _get_integers(node: Any, *names: str) -> list[int]:
    return [value for name in names if name in node.attr for value in node.attr[name].list.i]


def _get_axes(node: Any, rank: int) -> tuple[range, int]:
    """Return the spatial axes and the channel axis."""
    is_channels_first = "data_format" in node.attr and node.attr["data_format"].s.startswith(b"NC")
    return (range(2, rank), 1) if is_channels_first else (range(1, rank - 1), rank - 1)


def _merge_channels(field: CoordinateField, axis: int, output: tf.Tensor) -> CoordinateField:
    mean = field.average_axes([axis])
    if mean is None or (mean.position_count == 1 < field.position_count and field.shape[axis] > 1):
        raise ValueError("The channels come from different parts of the image.")
    return replace(mean, shape=(*mean.shape[:axis], output.shape[axis] or field.shape[axis], *mean.shape[axis + 1 :]))


def _compute_stretched_indices(length: float, count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) * length / count - 0.5


def _stretch_axis(field: CoordinateField, axis: int, count: int) -> CoordinateField:
    length = field.shape[axis]
    return field if count == length else field.resample_axis(axis, _compute_stretched_indices(length, count))


def _pad_field(field: CoordinateField, paddings: np.ndarray) -> CoordinateField:
    """Padding continues the coordinates, and `bounds` records where the image's pixels end."""
    corners = padded = field
    for axis, (length, (before, after)) in enumerate(zip(field.shape, paddings, strict=True)):
        corners = corners.resample_axis(axis, np.array([-0.5, length - 0.5]))
        if before or after:
            padded = padded.resample_axis(axis, np.arange(-before, length + after))
    points = corners.values.reshape(len(corners.values), -1)
    if field.position_count == 1 or not np.isfinite(points).all():
        return padded
    is_varying = np.ptp(points, axis=1) > 0
    box = np.clip([points.min(axis=1), points.max(axis=1)], *field.bounds)
    return replace(padded, bounds=np.where(is_varying, box, field.bounds))
