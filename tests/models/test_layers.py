import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from scipy.special import expit

from common.backend import keras, tf
from common.models.attention import ChannelAttention, apply_cbam, apply_residual_block
from common.models.layers import AverageAndMax, InputScaling, VisibleCells
from common.models.registry import BACKBONES
from common.models.stft import STFTMagnitude

MAPS = np.random.default_rng(0).normal(size=(2, 3, 4, 32)).astype(np.float32)


@given(st.sampled_from([16, 64, 256]), st.integers(0, 900), st.integers(0, 99))
def test_the_stft_matches_scipy(window, extra, seed):
    features = np.random.default_rng(seed).normal(size=(2, window + extra)).astype(np.float32)
    _, _, spectrum = signal.stft(features, window="hann", nperseg=window, boundary=None, padded=False)
    expected = np.abs(spectrum).swapaxes(1, 2) * signal.get_window("hann", window).sum()
    np.testing.assert_allclose(STFTMagnitude(window, window // 2)(features), expected, atol=2e-4)


def test_an_all_zero_window_has_a_finite_gradient():
    zeros = tf.zeros((1, 512))
    with tf.GradientTape() as tape:
        tape.watch(zeros)
        total = tf.reduce_sum(STFTMagnitude()(zeros))
    assert np.isfinite(tape.gradient(total, zeros)).all()


def test_channel_attention_matches_its_formula_on_a_map_and_on_its_two_poolings():
    layer = ChannelAttention()
    gated = layer(MAPS).numpy()
    w1, b1, w2, b2 = layer.get_weights()
    scores = [np.maximum(pooled @ w1 + b1, 0) @ w2 + b2 for pooled in (MAPS.mean((1, 2)), MAPS.max((1, 2)))]
    np.testing.assert_allclose(gated, MAPS * expit(sum(scores))[:, None, None], atol=1e-5)
    np.testing.assert_allclose(layer(AverageAndMax()(MAPS)), gated.mean((1, 2)), atol=1e-5)


def test_cells_are_weighted_by_their_fraction_inside_the_outline():
    upper_left_half = VisibleCells([(0, 0), (1, 0), (0, 1)])
    np.testing.assert_allclose(
        upper_left_half(np.ones((1, 2, 2, 1), "f4"))[0, :, :, 0], [[1, 0.5], [0.5, 0]], atol=0.01
    )


@pytest.mark.parametrize(
    "block",
    [
        apply_cbam,
        apply_residual_block,
        lambda x: STFTMagnitude(16, 8)(ChannelAttention(use_max=False)(AverageAndMax()(x))),
    ],
)
def test_blocks_round_trip_through_a_keras_file(block, tmp_path):
    features = keras.Input(MAPS.shape[1:])
    model = keras.Model(features, block(features))
    model.save(tmp_path / "block.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "block.keras")(MAPS), model(MAPS))


@pytest.mark.parametrize("backbone", [b for b in BACKBONES if b.application], ids=lambda backbone: backbone.name)
def test_each_application_has_the_scaling_of_its_preprocess_input(backbone):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 4, 4, 3)).astype(np.float32)
    expected = sys.modules[getattr(keras.applications, backbone.application).__module__].preprocess_input(pixels.copy())
    scaling = backbone.scaling
    np.testing.assert_allclose(
        InputScaling(scaling.mean, scaling.standard_deviation, scaling.blue_first)(pixels), expected, atol=1e-4
    )
