"""Compiled forward passes: OpenVINO on a CPU, XLA on a GPU.

A model whose conversion is cached runs without importing TensorFlow.
"""

import functools
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from common.cache import CacheNamespace
from common.code_digest import compute_code_digest
from common.files import compute_digest

if TYPE_CHECKING:
    import keras

Precision = Literal["fp32", "bf16"]
# The modules whose code determines a converted graph.
_CONVERTED_MODULES = ("engine", "freezing", "kernels", "network", "layers", "attention", "stft")


class Forward(Protocol):
    """A model's forward pass. A machine without bf16 computes in fp32."""

    def __call__(self, batch: np.ndarray, precision: Precision = "fp32") -> list[np.ndarray]:
        """Return the model's outputs for `batch`, computed at `precision`."""


def compile_model(model: "keras.Model") -> Forward:
    """Return the forward pass of `model` with its current weights, in TensorFlow if OpenVINO cannot run it."""
    from common.backend import tf
    from common.models.kernels import create_inference_function

    function = create_inference_function(model, jit_compile=has_gpu(), reduce_retracing=True)
    if not has_gpu() and getattr(model, "inputs", None) and None not in (shape := model.inputs[0].shape[1:]):
        forward = compile_function(function.get_concrete_function(tf.TensorSpec((1, *shape))))
        if forward:
            return forward
    return functools.partial(_run_in_tensorflow, function)


def compile_once(key: str, build: Callable[[], "keras.Model"]) -> Forward:
    """Compile a model as `compile_model` does, through the cache.

    Args:
        key: A string that identifies the model's structure and weights.
        build: Returns the model. It is called only on a cache miss.

    Returns:
        The forward pass.
    """
    if has_gpu():
        return compile_model(build())
    code_digest = compute_code_digest(*(f"common.models.{name}" for name in _CONVERTED_MODULES))
    cache, graph_key = CacheNamespace("converted"), compute_digest(key, code_digest, _import_openvino().__version__)

    def read_entry(name: str) -> bytes | None:
        return bytes(entry) if cache.has_entry(name) and (entry := cache.read_entry(name)) is not None else None

    def compute_weights_key(graph: bytes) -> str:
        # Derived from the graph, so that concurrent runs cannot pair one's graph with the other's weights.
        return f"{compute_digest(graph_key, graph.decode())}.bin"

    if (graph := read_entry(graph_key)) and (weights := read_entry(compute_weights_key(graph))) is not None:
        return OpenVinoForward(_get_core().read_model(graph, weights))
    if isinstance(forward := compile_model(build()), OpenVinoForward):
        with tempfile.TemporaryDirectory() as directory:
            paths = Path(directory, "graph.xml"), Path(directory, "graph.bin")
            _import_openvino().serialize(forward.network, *paths)
            graph, weights = (path.read_bytes() for path in paths)
        cache.write_entry(compute_weights_key(graph), weights)
        cache.write_entry(graph_key, graph)
    return forward


def compile_function(function: Any) -> "OpenVinoForward | None":
    """Convert a TensorFlow function to OpenVINO, and compare the two on a random image.

    Args:
        function: A concrete `tf.function` of one batch of images.

    Returns:
        The forward pass, or None on a GPU, if the conversion fails, or if its outputs differ from TensorFlow's.
    """
    from common.models.freezing import freeze_function, run_unoptimised

    if has_gpu():
        return None
    probe = np.random.default_rng(0).uniform(0, 255, (1, *function.inputs[0].shape[1:])).astype(np.float32)
    expected_outputs = run_unoptimised(function, probe)
    # Windows cannot delete the file while OpenVINO still maps it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        (path := Path(directory, "graph.pb")).write_bytes(freeze_function(function))
        try:
            network = _get_core().read_model(path)
            results = [network.output(tensor.name).get_node() for tensor in function.outputs]
            forward = OpenVinoForward(_import_openvino().Model(results, network.get_parameters()))
            pairs = zip(forward(probe), expected_outputs, strict=True)
        except RuntimeError:
            return None
    is_close = all(np.allclose(actual, expected, atol=1e-3 * np.abs(expected).max()) for actual, expected in pairs)
    return forward if is_close else None


def resolve_precision(precision: Precision) -> Precision:
    """Return the precision that this machine uses when `precision` is requested."""
    if precision == "fp32" or has_gpu():
        return "fp32"
    return "bf16" if "BF16" in _get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "fp32"


@functools.cache
def has_gpu() -> bool:
    """Return whether TensorFlow can use an NVIDIA GPU. Without the driver, TensorFlow is not imported."""
    if shutil.which("nvidia-smi") is None:
        return False
    from common.backend import tf

    return bool(tf.config.get_visible_devices("GPU"))


class OpenVinoForward:
    """Runs one image per core at a time. That has the highest throughput, and no result depends on its batch."""

    def __init__(self, network: Any) -> None:
        self.network, self._lock = network, threading.Lock()
        self._requests: dict[Precision, list[Any]] = {}

    def __call__(self, batch: np.ndarray, precision: Precision = "fp32") -> list[np.ndarray]:
        """Return the model's outputs for `batch`, computed at `precision`."""
        with self._lock:
            requests = self._get_requests(resolve_precision(precision))
            outputs = [np.empty((len(batch), *tuple(t.shape)[1:]), np.float32) for t in requests[0].output_tensors]
            for index in range(len(batch) + len(requests)):
                request = requests[index % len(requests)]
                request.wait()
                if index >= len(requests):
                    for output, tensor in zip(outputs, request.output_tensors, strict=True):
                        output[index - len(requests)] = tensor.data[0]
                if index < len(batch):
                    request.get_input_tensor().data[0] = batch[index]
                    request.start_async()
        return outputs

    def _get_requests(self, precision: Precision) -> list[Any]:
        if precision not in self._requests:
            # By default, OpenVINO uses bf16 wherever the processor supports it.
            hint = {"fp32": "f32", "bf16": "bf16"}[precision]
            options = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": hint, "ENABLE_CPU_PINNING": False}
            compiled = _get_core().compile_model(self.network, "CPU", options)
            # Twice as many requests as run concurrently, so that no core waits for Python.
            request_count = 2 * compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
            self._requests[precision] = [compiled.create_infer_request() for _ in range(request_count)]
        return self._requests[precision]


def _run_in_tensorflow(function: Any, batch: np.ndarray, precision: Precision = "fp32") -> list[np.ndarray]:
    chunks = [function(batch[start : start + 16].astype(np.float32)) for start in range(0, len(batch), 16)]
    return [np.concatenate(output, dtype=np.float32) for output in zip(*chunks, strict=True)]


@functools.cache
def _import_openvino() -> Any:
    # OpenVINO's converter sends telemetry when it is imported. Only the runtime is needed, which loads without it.
    converter = "openvino.tools.ovc"
    sys.modules.setdefault(converter, None)  # type: ignore[arg-type]
    import openvino

    if sys.modules[converter] is None:
        del sys.modules[converter]
    return openvino


@functools.cache
def _get_core() -> Any:
    return _import_openvino().Core()
