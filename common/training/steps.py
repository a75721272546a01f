"""One pass over a set of rows, for training or for prediction."""

import math
from functools import partial

import numpy as np

from common.backend import keras, tf
from common.models import kernels
from common.models.layers import Tensor
from common.models.member import Schedule
from common.training import devices
from common.training.inputs import Inputs

_LOSSES = {
    "cross-entropy": partial(keras.losses.categorical_crossentropy, from_logits=True),
    "focal": partial(keras.losses.categorical_focal_crossentropy, alpha=1.0, from_logits=True),
    "hinge": keras.losses.categorical_hinge,
}
_WEIGHT_DECAYS = {"Adam": None, "AdamW": 0.004}  # Keras's defaults


class Learner:
    """A member's trainable model and its optimiser. Create it inside `devices.open_training_scope`.

    Args:
        model: Outputs the logits and the features.
        inputs: Loads its batches.
        y: The class index of every row of the data set.
        schedule: The batch size, loss, optimiser and initial learning rate.
        row_count: The number of training rows, which limits the batch size.
        fixed_norms: The batch normalisation layers whose moving statistics must not change.
    """

    def __init__(
        self, model: keras.Model, inputs: Inputs, y: np.ndarray, schedule: Schedule, row_count: int, fixed_norms: list
    ) -> None:
        self.model, self.inputs, self.y, self._loss = model, inputs, y, _LOSSES[schedule.loss]
        self.strategy = devices.get_strategy()
        replica_count = self.strategy.num_replicas_in_sync
        self.batch_size = replica_count * math.ceil(min(schedule.batch_size, row_count) / replica_count)

        self._variables = model.trainable_variables
        # Only a frozen BatchNormalization keeps its statistics. Its scale and offset, listed above, still train.
        for layer in fixed_norms:
            layer.trainable = False
        self.optimizer = kernels.FusedAdam(schedule.learning_rate, weight_decay=_WEIGHT_DECAYS[schedule.optimizer])
        is_mixed = devices.get_training_policy() == "mixed_float16"
        self._scaled_optimizer = keras.optimizers.LossScaleOptimizer(self.optimizer) if is_mixed else self.optimizer
        self._scaled_optimizer.build(self._variables)
        # Everything that the next step depends on, dropout's seeds included.
        self.state = [*model.variables, *self._scaled_optimizer.variables]

        self._fused_model, self._forward = kernels.fuse_kernels(model), kernels.create_inference_function(model)
        gradients = self._compute_gradients
        self._gradient_function = tf.function(gradients, jit_compile=True) if devices.is_on_gpu() else gradients
        self._step_function = tf.function(self._run_distributed_step, autograph=False)

    def train_epoch(self, rows: np.ndarray, seed: int) -> tuple[float, float]:
        """Train once on `rows`, shuffled and augmented by `seed`, and return the mean loss and the accuracy."""
        batches = self._split_into_batches(np.random.default_rng(seed).permutation(rows))
        mask = (np.arange(batches.size) < len(rows)).reshape(batches.shape).astype(np.float32)
        # Each batch's loss is the mean over its rows that are not padding, however the replicas divide them.
        row_weights = mask / mask.sum(axis=1, keepdims=True)
        stream = zip(self.inputs.stream_batches(batches, seed), self.y[batches], row_weights, strict=True)
        loss, accuracy = np.average([self._step_function(*batch) for batch in stream], axis=0, weights=mask.sum(axis=1))
        return float(loss), float(accuracy)

    def predict_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits and the features of `rows`, in that order."""
        empty_outputs = [np.empty((0, output.shape[1]), np.float32) for output in self.model.outputs]
        batches = self.inputs.stream_batches(self._split_into_batches(rows)) if len(rows) else []
        outputs = zip(empty_outputs, *(self._forward(list(batch)) for batch in batches), strict=True)
        logits, features = (np.concatenate(chunks, dtype=np.float32)[: len(rows)] for chunks in outputs)
        return logits, features

    def score_rows(self, rows: np.ndarray) -> tuple[float, float]:
        """Return the mean loss and the accuracy on `rows`."""
        logits, _ = self.predict_rows(rows)
        losses = self._loss(np.eye(logits.shape[1], dtype=np.float32)[self.y[rows]], logits)
        return float(np.mean(losses)), float(np.mean(logits.argmax(axis=1) == self.y[rows]))

    def _split_into_batches(self, rows: np.ndarray) -> np.ndarray:
        """Pad the last batch with repeats, since an empty replica makes BatchNormalization's loss NaN."""
        return np.resize(rows, (math.ceil(len(rows) / self.batch_size), self.batch_size))

    def _run_distributed_step(self, *batch: Tensor) -> Tensor:
        size = self.batch_size // self.strategy.num_replicas_in_sync

        def run_replica_step() -> Tensor:
            indices = tf.distribute.get_replica_context().replica_id_in_sync_group * size + tf.range(size)
            gradients, scores = self._gradient_function(*tf.nest.map_structure(lambda x: tf.gather(x, indices), batch))
            self._scaled_optimizer.apply(gradients, self._variables)
            return scores

        return self.strategy.reduce("SUM", self.strategy.run(run_replica_step), axis=None)

    def _compute_gradients(self, x: tuple[Tensor, ...], y: Tensor, row_weights: Tensor) -> tuple[list[Tensor], Tensor]:
        with tf.GradientTape() as tape:
            logits = tf.cast(self._fused_model(list(x), training=True)[0], tf.float32)
            loss = tf.reduce_sum(row_weights * self._loss(tf.one_hot(y, logits.shape[1]), logits))
            penalty = sum(self._fused_model.losses) / self.strategy.num_replicas_in_sync
            objective = self._scaled_optimizer.scale_loss(loss + penalty)
        is_correct = tf.cast(tf.argmax(logits, axis=1, output_type=y.dtype) == y, tf.float32)
        # An unused weight, such as DINOv2's mask token, has no gradient.
        pairs = zip(tape.gradient(objective, self._variables), self._variables, strict=True)
        gradients = [tf.zeros_like(variable) if gradient is None else gradient for gradient, variable in pairs]
        return gradients, tf.stack([loss, tf.reduce_sum(row_weights * is_correct)])
