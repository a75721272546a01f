import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.backend import keras, tf
from common.models import kernels


def build_model(input_shape, *layers):
    """Return a functional model that applies `layers` to an input of `input_shape`."""
    x = inputs = keras.Input(input_shape)
    for layer in layers:
        x = layer(x)
    return keras.Model(inputs, x)


def list_operation_types(function, inputs):
    """Return the types of the operations that `function` traces for `inputs`."""
    return {operation.type for operation in function.get_concrete_function(inputs).graph.get_operations()}


def compute_output_and_gradients(model, x, training=False):
    """Return the output of `model` for `x` in the mode `training`, then the gradients at `x` and at its weights."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = model(x, training=training)
        loss = tf.reduce_mean(tf.sin(output))
    return [output, *tape.gradient(loss, [x, *model.trainable_variables])]


@given(st.lists(st.integers(1, 5), min_size=3, max_size=4), st.booleans(), st.booleans())
def test_fused_batch_norm_matches_keras_outputs_gradients_and_statistics(shape, training, trainable):
    images = tf.constant(np.random.default_rng(shape).normal(1, 2, shape), tf.float32)
    model = build_model(shape[1:], keras.layers.BatchNormalization(momentum=0.7, trainable=trainable))
    results = []
    for variant in (kernels.fuse_kernels(model), model):
        model.set_weights(np.random.default_rng(0).uniform(0.5, 2, (4, shape[-1])))
        results.append([*compute_output_and_gradients(variant, images, training), *model.get_weights()])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_fused_swish_matches_keras_outputs_and_gradients(dtype):
    x = tf.constant([[-100, -5, -1, 0, 0.5, 3, 100]], dtype)
    inputs = keras.Input((7,), dtype=dtype)
    model = keras.Model(inputs, keras.layers.Activation("swish", dtype=dtype)(inputs))
    fused_model = kernels.fuse_kernels(model)
    function = tf.function(lambda x: compute_output_and_gradients(fused_model, x), autograph=False)
    assert "PartitionedCall" in list_operation_types(function, x)
    tolerance = 1e-6 if dtype == "float32" else 1e-2
    np.testing.assert_allclose(function(x), compute_output_and_gradients(model, x), atol=tolerance)


def test_fusion_reaches_nested_models_and_leaves_the_original_unchanged():
    shape = (4, 4, 3)
    backbone = build_model(shape, keras.layers.Conv2D(3, 1), keras.layers.BatchNormalization())
    model, image = build_model(shape, backbone, keras.layers.Dense(2)), tf.ones((1, *shape))
    config = model.to_json()
    assert "FusedBatchNormV3" in list_operation_types(kernels.create_inference_function(model), image)
    assert "FusedBatchNormV3" not in list_operation_types(tf.function(model, autograph=False), image)
    assert model.to_json() == config


def test_a_model_that_overrides_call_is_not_cloned():
    class DoublingModel(keras.Model):
        def call(self, inputs):
            return 2 * super().call(inputs)

    inputs = keras.Input((4, 4, 3))
    model = DoublingModel(inputs, keras.layers.BatchNormalization()(inputs))
    assert kernels.fuse_kernels(model) is model


@pytest.mark.parametrize("optimizer_class", [keras.optimizers.Adam, keras.optimizers.AdamW])
def test_fused_adam_matches_keras_updates(optimizer_class):
    def apply_gradients(optimizer):
        weights = [keras.Variable(np.linspace(-1, 1, 6, dtype=np.float32), name="kernel") for _ in range(2)]
        for gradients in np.random.default_rng(0).normal(size=(20, 2, 6)).astype(np.float32):
            optimizer.apply(tf.unstack(gradients), weights)
        return [weight.numpy() for weight in weights]

    reference = optimizer_class(0.1)
    actual = apply_gradients(kernels.FusedAdam(0.1, weight_decay=reference.weight_decay))
    np.testing.assert_allclose(actual, apply_gradients(reference), atol=1e-4)
