"""A model traced once, and cut at its taps into a trunk, which needs no gradients, and a head."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from common.backend import keras, tf
from common.errors import InputError
from common.models.engine import Forward, compile_function
from common.models.splitting import compute_weights_digest
from common.xai.fingerprint import compute_fingerprint
from common.xai.inputs import ModelLayout
from common.xai.logits import compute_class_scores, select_output
from common.xai.placement import Placement
from common.xai.recording import find_downstream, find_sources, run_recorded
from common.xai.subgraph import Subgraph
from common.xai.taps import METHOD_HINT, find_named_taps, infer_taps, locate_tap
from common.xai.tracking import CoordinateTracker

DEFAULT_LAYOUT = ModelLayout()
# model -> its fingerprint, and its traces by their arguments
_TRACES: weakref.WeakKeyDictionary[keras.Model, tuple[list[Any], dict[str, "Trace"]]] = weakref.WeakKeyDictionary()


class Trace:
    """The graph of a model. It reads the model's variables, but does not keep the model alive.

    Args:
        model: A built classifier.
        shape: The shape of one channels-last image.
        layers: The layers to tap, as `find_named_taps` takes them. If empty, they are inferred.
        layout: The roles of the model's inputs and outputs.
    """

    def __init__(self, model: keras.Model, shape: tuple[int, ...], layers: Any, layout: ModelLayout) -> None:
        self.model, self._layout = weakref.proxy(model), layout
        self._gradient_graphs: dict[tuple[str, bool], Subgraph] = {}
        self._compiled_trunks: dict[str, Forward | None] = {}
        signature = [tf.TensorSpec((None,), tf.int32), tf.TensorSpec((None, *shape)), *layout.auxiliary_specs]
        self._function = tf.compat.v1.wrap_function(self._record_graph, signature)  # unlike tf.function, it can be cut
        self._tracker = CoordinateTracker(self._inputs)
        output = self.scores["probabilities"]
        self.taps = find_named_taps(layers, self._calls) if layers else infer_taps(self._tracker, output, self._calls)
        self._tap_outputs = [tap.output for tap in self.taps.values()]
        self._tracker.keep_fields(self._tap_outputs)

        # The head needs the taps, and the layer outputs that bypass them.
        trunk_names = find_downstream(self._inputs[:1]) - find_downstream(self._tap_outputs)
        trunk_names |= {tensor.name for tensor in self._tap_outputs}
        order = {call.output.name: index for index, call in enumerate(self._calls) if call.output.name in trunk_names}
        self._features = sorted(find_sources([output], lambda t: t.name in order), key=lambda t: order[t.name])

    def _record_graph(self, targets: tf.Tensor, images: tf.Tensor, *auxiliary_inputs: tf.Tensor) -> tf.Tensor:
        outputs, self._calls = run_recorded(self.model, self._layout.pack_inputs(self.model, images, auxiliary_inputs))
        self._targets, self._inputs = targets, [images, *auxiliary_inputs]
        output = select_output(self.model, images, outputs, self._layout.output)
        self.scores = compute_class_scores(images, output, targets)
        return output

    @functools.cached_property
    def placements(self) -> dict[str, Placement]:
        """Where each branch's tap lies on the image."""
        if not self.taps:
            raise InputError(f"Grad-CAM needs a spatial feature map, and layer=None finds none. Pass {METHOD_HINT}.")
        return {branch: locate_tap(self._tracker, tap) for branch, tap in self.taps.items()}

    @functools.cached_property
    def trunk(self) -> Callable[..., list[np.ndarray]]:
        """The function from the inputs to the features at the cut."""
        return Subgraph(self._inputs, self._features) if self._features else lambda *_: []

    @functools.cached_property
    def head(self) -> Subgraph:
        """The function from inputs, targets and features to the probabilities and the targets' log-odds."""
        outputs = [self.scores["probabilities"], self.scores["log-odds"]]
        return Subgraph([*self._inputs, self._targets, *self._features], outputs)

    def compile_trunk(self) -> Forward | None:
        """Return the trunk compiled with the current weights, or None if it cannot be compiled."""
        if not isinstance(self.trunk, Subgraph) or len(self._inputs) > 1:
            return None
        if (digest := compute_weights_digest([self.model])) not in self._compiled_trunks:
            self._compiled_trunks = {digest: compile_function(self.trunk.function)}
        return self._compiled_trunks[digest]

    def get_gradient_graph(self, score: str, at_taps: bool) -> Subgraph:
        """Return the function that differentiates a score, building it on first use.

        Args:
            score: A value of the option `score`.
            at_taps: Whether to differentiate with respect to the taps, or to the images.

        Returns:
            With `at_taps`, a function from inputs, targets and features to each tap's output, followed by the
            gradient at each. Otherwise, one from inputs and targets to the score and its gradient.
        """
        if (score, at_taps) not in self._gradient_graphs:
            with self._function.graph.as_default():
                gradients = tf.gradients(self.scores[score], self._tap_outputs if at_taps else self._inputs[:1])
                if any(gradient is None for gradient in gradients):
                    source = "the tapped layer" if at_taps else "the image"
                    raise InputError(f"score={score!r} has no gradient at {source}. Pass method='occlusion' or 'lime'.")
                gradients = list(map(tf.convert_to_tensor, gradients))
            features, values = (self._features, self._tap_outputs) if at_taps else ([], [self.scores[score]])
            inputs = [*self._inputs, self._targets, *features]
            self._gradient_graphs[score, at_taps] = Subgraph(inputs, values + gradients)
        return self._gradient_graphs[score, at_taps]


def get_trace(model: keras.Model, shape: tuple, layers: Any = None, layout: ModelLayout = DEFAULT_LAYOUT) -> Trace:
    """Return the cached `Trace` of `model` for `shape`, `layers` and `layout`.

    A trace reads the model's variables, so it stays valid after training. Any other change causes a new trace.
    """
    layer_ids = keras.tree.map_structure(lambda layer: layer if isinstance(layer, str) else id(layer), layers)
    key = repr((tuple(shape), layer_ids, layout))
    fingerprint, traces = _TRACES.get(model, (None, {}))
    if traces and fingerprint != compute_fingerprint(model):
        traces = {}
    if key not in traces:
        traces[key] = Trace(model, shape, layers, layout)
        _TRACES[model] = compute_fingerprint(model), traces  # afterwards, since a first call sets attributes
    return traces[key]


def trace_scrambled_model(model: keras.Model, shape: tuple[int, ...], layers: Any, seed: int) -> Trace:
    """Return a `Trace` of `model` for `shape` and `layers`, with each filter's weights shuffled by `seed`.

    That keeps the scale of the weights, and destroys what they have learned. The model is not modified.
    """
    generator = np.random.default_rng(seed)
    kernels = [weight for weight in model.weights if weight.ndim > 1 and "float" in weight.dtype]
    shuffled = [generator.permuted(k.numpy().reshape(-1, k.shape[-1]), axis=0).reshape(k.shape) for k in kernels]
    with keras.StatelessScope(list(zip(kernels, shuffled, strict=True))):
        return Trace(model, shape, layers, DEFAULT_LAYOUT)
