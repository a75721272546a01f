"""Layers and an optimiser built on fused kernels. They match Keras's results in fewer passes over memory."""

from collections.abc import Callable
from typing import Any

from common.backend import keras, tf
from common.keras_internals import list_sublayers
from common.models.layers import Tensor


def fuse_kernels(model: keras.Model) -> keras.Model:
    """Clone a model with fused batch normalisation and swish. The clone shares all weights, and is never saved.

    Args:
        model: The model, which is left unchanged.

    Returns:
        The clone, or `model` itself if it is not a plain functional model or has no layer to replace.
    """
    is_functional = isinstance(model, keras.Function) and type(model).__module__.startswith("keras.")
    if not (is_functional and any(is_fusable_batch_norm(layer) or _is_swish(layer) for layer in list_sublayers(model))):
        return model
    return keras.models.clone_model(model, clone_function=_fuse_layer)


def create_inference_function(model: keras.Model, **options: Any) -> Any:
    """Return a `tf.function`, created with `options`, that runs `model` with fused kernels and lists its outputs."""
    fused_model = fuse_kernels(model)
    return tf.function(lambda x: keras.tree.flatten(fused_model(x, training=False)), autograph=False, **options)


def is_fusable_batch_norm(layer: keras.Layer) -> bool:
    """Return whether `layer` is a float32 BatchNormalization whose settings `apply_batch_norm` supports."""
    if type(layer) is not keras.layers.BatchNormalization or layer.compute_dtype != "float32":
        return False
    return layer.scale and layer.center and not (layer.renorm or layer.synchronized or layer.activity_regularizer)


def apply_batch_norm(layer: Any, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
    """Compute a batch normalisation, in one operation if the input is an unmasked channels-last feature map.

    Args:
        layer: A built layer for which `is_fusable_batch_norm` holds.
        inputs: The batch to normalise.
        training: Whether a trainable `layer` uses the batch's statistics and updates its moving ones.
        mask: The positions that count towards the batch's statistics.

    Returns:
        The normalised batch.
    """
    if len(inputs.shape) != 4 or layer.axis not in (-1, 3) or inputs.dtype != "float32" or mask is not None:
        return keras.layers.BatchNormalization.call(layer, inputs, training, mask)
    is_training = bool(training and layer.trainable)
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        inputs, layer.gamma, layer.beta, layer.moving_mean, layer.moving_variance, layer.epsilon, "NHWC", is_training
    )
    if is_training:
        count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:3]), tf.float32)
        variance *= (count - 1) / count  # the kernel applies Bessel's correction, and Keras does not
        for moving, current in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
            moving.assign(layer.momentum * moving + (1 - layer.momentum) * current)
    return outputs


class _FusedBatchNormalization(keras.layers.Wrapper):
    supports_masking = True

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        return apply_batch_norm(self.layer, inputs, training, mask)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape


def _fuse_layer(layer: keras.Layer) -> keras.Layer:
    if is_fusable_batch_norm(layer):
        return _FusedBatchNormalization(layer, name=layer.name, dtype="float32")
    if _is_swish(layer):
        return keras.layers.Activation(_apply_swish, name=layer.name, dtype=layer.dtype_policy)
    return fuse_kernels(layer)


def _is_swish(layer: keras.Layer) -> bool:
    return type(layer) is keras.layers.Activation and layer.activation is keras.activations.swish


@tf.custom_gradient
def _apply_swish(x: Tensor) -> tuple[Tensor, Callable]:
    """Swish, with a gradient that takes one pass over memory where TensorFlow's takes six."""
    return x * tf.sigmoid(x), lambda upstream: _compute_swish_gradient(x, upstream)


@tf.function(jit_compile=True, autograph=False)
def _compute_swish_gradient(x: Tensor, upstream: Tensor) -> Tensor:
    gate = tf.sigmoid(x)
    return upstream * gate * (1 + x * (1 - gate))


class FusedAdam(keras.optimizers.Optimizer):
    """Adam with Keras's default hyperparameters and one kernel per variable. With `weight_decay` it is AdamW."""

    def build(self, variables: list[keras.Variable]) -> None:
        """Create the two moment estimates of each of `variables`."""
        super().build(variables)
        moments = zip(*self.add_optimizer_variables(variables, ["momentum", "velocity"]), strict=True)
        # `update_step` receives one replica's copy of a mirrored variable.
        replicas = [tf.distribute.get_strategy().experimental_local_results(variable.value) for variable in variables]
        self.moments = {id(copy): pair for copies, pair in zip(replicas, moments, strict=True) for copy in copies}

    def update_step(self, gradient: Tensor, variable: tf.Variable, learning_rate: Tensor) -> None:
        """Update `variable` and its moment estimates in place, from `gradient` and `learning_rate`."""
        (momentum, velocity), step = self.moments[id(variable)], tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=momentum.handle,
            v=velocity.handle,
            grad=tf.convert_to_tensor(gradient),
            lr=tf.cast(learning_rate, tf.float32),
            beta1=0.9,
            beta2=0.999,
            beta1_power=0.9**step,
            beta2_power=0.999**step,
            epsilon=1e-7,
        )
