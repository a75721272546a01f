"""Each backbone's forward pass, as a fraction of this machine's matrix-multiply limit.

python -m benchmarks.forward [NAME ...]
"""

import operator
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from common.backend import keras, tf
from common.models.engine import compile_model, resolve_precision
from common.models.member import Branch
from common.models.network import build_chain
from common.models.registry import BACKBONES

IMAGES = np.random.default_rng(0).uniform(0, 255, (8, 224, 224, 3)).astype(np.float32)


def measure_seconds(function: Callable[[], Any], repeats: int = 5) -> float:
    """Return the shortest duration of `repeats` calls of `function`, after a warm-up call."""
    times = []
    for _ in range(repeats + 1):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return min(times[1:])


def measure_matrix_limit() -> float:
    """Return the operations per second of the faster of two libraries: neither is faster on every processor."""
    matrix = np.ones((3072, 3072), np.float32)
    return (
        2
        * len(matrix) ** 3
        / min(measure_seconds(partial(operator.matmul, m, m), 9) for m in (matrix, tf.constant(matrix)))
    )


def count_operations(forward: Any) -> int:
    """Return the floating-point operations of `forward` for one image: two per product in a convolution or matmul."""
    total = 0
    for op in forward.get_concrete_function(tf.TensorSpec(IMAGES[:1].shape)).graph.get_operations():
        shapes = [tensor.shape for tensor in op.inputs]
        if op.type in ("Conv2D", "DepthwiseConv2dNative"):
            terms = shapes[1][: 3 if op.type == "Conv2D" else 2].num_elements()
        elif "MatMul" in op.type:
            terms = shapes[0][-2 if op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x") else -1]
        elif op.type == "Einsum":
            operands, _, output_axes = op.get_attr("equation").decode().partition("->")
            terms = np.prod(
                [n for axis, n in zip(operands.split(",")[0], shapes[0], strict=True) if axis not in output_axes]
            )
        else:
            continue
        total += 2 * int(terms) * op.outputs[0].shape.num_elements()
    return total


def format_row(name: str, model: keras.Model, limit: float) -> str:
    """Time `model`, and format the row of the backbone `name`, relative to `limit` operations per second."""
    reference = tf.function(model)
    compiled, operation_count = compile_model(model), count_operations(reference)
    forwards = [
        reference,
        compiled,
        *([partial(compiled, precision="bf16")] if resolve_precision("bf16") == "bf16" else []),
    ]
    reference_ms, compiled_ms, *bf16_ms = (
        1000 * measure_seconds(partial(forward, IMAGES)) / len(IMAGES) for forward in forwards
    )
    fraction, bf16_cell = 1000 * operation_count / compiled_ms / limit, "".join(f"{ms:.1f}" for ms in bf16_ms)
    times = f"{reference_ms:.1f} | {compiled_ms:.1f} | {fraction:.0%} | {bf16_cell}"
    return f"| {name} | {operation_count / 1e9:.1f} | {times} |"


if __name__ == "__main__":
    limit = measure_matrix_limit()
    print(f"Matrix-multiply limit: {limit / 1e9:.0f} GFLOP/s\n")
    print("| backbone | GFLOP | TensorFlow, ms | xaimed, ms | fraction of the limit | in bf16, ms |")
    print("|---" * 6 + "|")
    for backbone in BACKBONES:
        if backbone.hub and backbone.name in (sys.argv[1:] or [backbone.name]):
            print(format_row(backbone.name, build_chain(Branch(backbone), 224, None, seed=0).trunk, limit), flush=True)
