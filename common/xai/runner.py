"""Execution of a traced model: predictions and gradients, as arrays."""

import functools
from collections.abc import Sequence

import numpy as np
from sklearn.utils import gen_batches

from common.models.engine import Forward, resolve_precision
from common.xai.methods import Options
from common.xai.trace import Trace

BACKWARD_BATCH_SIZE = 8  # a backward pass to the pixels keeps every activation in memory
# Compiling takes seconds. The thresholds are counts, not times, so that the same call gives the same maps.
PASSES_TO_COMPILE, PARAMETERS_TO_COMPILE = 200, 1_000_000


class Runner:
    """Runs `trace` with `options`, compiled if `pass_count`, the expected number of forward passes, repays that.

    Attributes:
        auxiliary_row: One row of each of the model's other inputs, which is repeated for every image of a batch.
    """

    def __init__(self, trace: Trace, options: Options, pass_count: int) -> None:
        self.trace, self.options, self._pass_count = trace, options, pass_count
        self.auxiliary_row: Sequence[np.ndarray] = ()
        self._precision = resolve_precision(options.precision or "fp32")
        self._last_pass: tuple[np.ndarray | None, list[np.ndarray]] = None, []

    def run_head(self, images: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
        """Return the probabilities of `images`, and the log-odds of their `targets`."""
        return self.trace.head(*self._build_inputs(images), targets, *self._compute_features(images))

    def compute_image_gradients(self, images: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
        """Return the scores of `targets`, and their gradients with respect to `images`."""
        backward = self.trace.get_gradient_graph(self.options.score, at_taps=False)
        batches = gen_batches(len(images), BACKWARD_BATCH_SIZE)
        results = [backward(*self._build_inputs(images[rows]), targets[rows]) for rows in batches]
        return [np.concatenate(arrays) for arrays in zip(*results, strict=True)]

    def compute_tap_gradients(self, images: np.ndarray, targets: np.ndarray) -> dict[str, list[np.ndarray]]:
        """Return by branch the tap's output for `images` and the gradient of `targets`, as (n, *grid, channels)."""
        placements, backward = self.trace.placements, self.trace.get_gradient_graph(self.options.score, at_taps=True)
        arrays = backward(*self._build_inputs(images), targets, *self._compute_features(images))
        return {
            branch: [placement.reshape_to_grid(array) for array in arrays[index :: len(placements)]]
            for index, (branch, placement) in enumerate(placements.items())
        }

    def _build_inputs(self, images: np.ndarray) -> list[np.ndarray]:
        return [images, *(np.broadcast_to(row, (len(images), *row.shape)) for row in self.auxiliary_row)]

    def _compute_features(self, images: np.ndarray) -> list[np.ndarray]:
        # The pass that finds the predicted class also serves the gradients that follow.
        if images is not self._last_pass[0]:
            compiled = self._compiled_trunk
            features = compiled(images, self._precision) if compiled else self.trace.trunk(*self._build_inputs(images))
            self._last_pass = images, features
        return self._last_pass[1]

    @functools.cached_property
    def _compiled_trunk(self) -> Forward | None:
        is_large = self._pass_count >= PASSES_TO_COMPILE and self.trace.model.count_params() >= PARAMETERS_TO_COMPILE
        return self.trace.compile_trunk() if is_large else None
