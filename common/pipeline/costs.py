"""What a member costs to store and to run."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from common.backend import keras, tf
from common.keras_internals import list_sublayers
from common.models.kernels import create_inference_function
from common.models.member import Member
from common.pipeline.experiment import Experiment
from common.runs.predictor import Predictor

TIMED_IMAGES = 8


def measure_member_costs(experiment: Experiment, predictor: Predictor, member: str) -> dict[str, Any]:
    """Return the size, time and memory of `member` in `predictor`, timed on the images of `experiment`."""
    model = predictor.network(member)
    weights_mb = 4 * model.count_params() / 1e6
    return {
        "member": member,
        "parameters": model.count_params(),
        "trainable": sum(math.prod(weight.shape) for weight in model.trainable_weights),
        "layers": sum(len(list_sublayers(layer)) == 1 for layer in list_sublayers(model)),
        "size_mb": weights_mb,
        "inference_ms": measure_time_per_image(experiment, predictor.get_forward(member)),
        "memory_mb": weights_mb + _count_peak_activations(model) * 4 / 1e6,
    }


def measure_milliseconds(experiment: Experiment, member: Member) -> tuple[float, float]:
    """Return the time per image of an untrained `member` of `experiment`: in its trunks, and in its other layers."""
    inputs = experiment.build_inputs(member)
    forward = create_inference_function(experiment.build_network(member).trainable_model)
    trunks = sum(
        measure_time_per_image(experiment, store.run_trunk) for store in inputs.stores if store.view_number == 0
    )
    return trunks, measure_time_per_image(
        experiment, lambda x: forward([np.zeros((len(x), *s), np.float32) for s in inputs.shapes])
    )


def measure_time_per_image(experiment: Experiment, forward: Callable[[np.ndarray], Any]) -> float:
    """Return the milliseconds that `forward` takes for each of a few images of `experiment`."""
    images = experiment.dataset.pixels(np.arange(TIMED_IMAGES) % len(experiment.dataset))
    forward(images)
    started = time.perf_counter()
    forward(images)
    return 1000 * (time.perf_counter() - started) / len(images)


def _count_peak_activations(model: keras.Model) -> int:
    """Return the peak number of values that one image's forward pass holds, without the weights."""
    image = tf.TensorSpec((1, *model.inputs[0].shape[1:]))
    graph = create_inference_function(model).get_concrete_function(image).graph
    operations = [op for op in graph.get_operations() if op.type not in ("ReadVariableOp", "Const")]
    last_use = {tensor.name: step for step, op in enumerate(operations) for tensor in op.inputs}
    change = np.zeros(len(operations) + 1, int)
    for step, op in enumerate(operations):
        for tensor in op.outputs:
            size = tensor.shape.num_elements() or 0
            change[step] += size
            change[last_use.get(tensor.name, step) + 1] -= size
    return int(change.cumsum().max())
