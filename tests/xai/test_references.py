"""The maps, compared with those of tf-explain and lime, and with direct computations."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lime.lime_image import LimeImageExplainer
from skimage.segmentation import slic
from tf_explain.core.grad_cam import GradCAM
from tf_explain.core.vanilla_gradients import VanillaGradients

from common.backend import keras, tf
from common.xai.explain import explain_model
from common.xai.methods import Options
from common.xai.perturbations import create_occlusion_trials
from tests.xai.toys import build_backbone, build_classifier, compute_correlation, generate_images, layers


def build_flat_model():
    """tf-explain needs a flat model, and differentiates its output, so that is logits."""
    base = build_backbone()
    x = layers.Dense(16, activation="tanh")(layers.Flatten()(base.output))
    return keras.Model(base.input, layers.Dense(3)(x))


def upsample_map(cam):
    return cv2.resize(np.asarray(cam), (48, 32))


@pytest.mark.filterwarnings("ignore:The structure of `inputs`")
@pytest.mark.parametrize("target", [0, 2])
def test_gradcam_matches_tf_explain(target):
    model, images = build_flat_model(), generate_images()
    features, gradients = GradCAM.get_gradients_and_filters(model, images, "last", target, use_guided_grads=False)
    reference = GradCAM.generate_ponderated_output(features, gradients)  # tf-explain omits the ReLU
    signed = explain_model(model, images, target=target, signed=True).maps
    rectified = explain_model(model, images, target=target).maps
    for cam, actual_signed, actual in zip(reference, signed, rectified, strict=True):
        assert compute_correlation(actual_signed, upsample_map(cam)) > 0.9999
        expected = upsample_map(np.maximum(cam, 0))
        np.testing.assert_allclose(actual, expected / (expected.max() or 1), atol=1e-4)


def test_saliency_matches_tf_explain():
    model, images = build_flat_model(), generate_images()
    reference = np.abs(VanillaGradients.compute_gradients(images, model, 1)).sum(axis=3)
    np.testing.assert_allclose(explain_model(model, images, "saliency", 1).maps, reference, atol=1e-6)


def test_hirescam_is_features_times_gradients():
    model, images = build_flat_model(), generate_images(1)
    tapped_model = keras.Model(model.input, [model.get_layer("last").output, model.output])
    with tf.GradientTape() as tape:
        features, logits = tapped_model(images)
        score = logits[:, 1]
    expected = upsample_map(np.sum(features * tape.gradient(score, features), axis=3)[0])
    assert compute_correlation(explain_model(model, images, "hirescam", 1, signed=True).maps, expected) > 0.9999


def test_smoothgrad_is_the_mean_gradient_of_noisy_copies():
    model, images = build_flat_model(), generate_images(1)
    jitter = np.random.default_rng(5).standard_normal((40, 32, 48, 3), np.float32)
    gradients = VanillaGradients.compute_gradients(images + 0.1 * np.ptp(images) * jitter, model, 1)
    actual = explain_model(model, images, "smoothgrad", 1, samples=40, noise=0.1, seed=5).maps
    np.testing.assert_allclose(actual[0], np.abs(np.mean(gradients, axis=0)).sum(axis=2), atol=1e-5)


@pytest.mark.parametrize("baseline", [0.0, 0.5, generate_images(1, seed=9)[0]], ids=["black", "grey", "image"])
def test_integrated_gradients_add_up_to_the_change_in_score(baseline):
    model, images = build_flat_model(), generate_images()
    change = model(images)[:, 2] - model(np.zeros_like(images) + baseline)[:, 2]
    explanation = explain_model(model, images, "integrated-gradients", 2, baseline=baseline)
    np.testing.assert_allclose(explanation.maps.sum(axis=(1, 2)), change, rtol=0.02)
    np.testing.assert_allclose(explanation.resize_maps((96, 96)).maps.sum(axis=(1, 2)), change, rtol=0.03)


def test_integrated_gradients_warn_when_they_do_not_converge(capsys):
    explain_model(build_flat_model(), 100 * generate_images(1), "integrated-gradients", samples=2)
    assert "Increase samples=2" in capsys.readouterr().err


def test_lime_weights_match_the_lime_package():
    model, image = build_classifier(), 5 * generate_images(1)[0]
    segments = slic(image, 20, start_label=0)
    reference = LimeImageExplainer(random_state=7).explain_instance(
        image, model.predict_on_batch, [1], 0, None, num_samples=200, segmentation_fn=lambda _: segments, random_seed=0
    )
    actual = explain_model(model, image[None], "lime", 1, samples=200, seed=7, segments=segments, fill=0).maps[0]
    weights = np.array([weight for _, weight in sorted(reference.local_exp[1])])
    assert np.abs(weights).max() > 1e-3
    np.testing.assert_allclose(actual, weights[segments], atol=1e-6)


def test_occlusion_is_the_loss_of_probability():
    model, images = build_classifier(), 5 * generate_images(1)
    occluded = images.copy()
    occluded[:, :8, :8] = 0
    loss = model(images)[0, 1] - model(occluded)[0, 1]
    corner = explain_model(model, images, "occlusion", 1, patch=8, fill=0).maps[0, :4, :4]
    np.testing.assert_allclose(corner, float(loss), atol=1e-6)


@given(st.integers(1, 30), st.integers(1, 30), st.none() | st.integers(1, 40))
def test_occlusion_hides_every_pixel_and_averages_evenly(height, width, patch):
    trials = create_occlusion_trials((height, width), Options(patch=patch))
    masks = trials.get_masks(slice(None))
    assert not masks[0].any() and masks.any(axis=0).all()
    np.testing.assert_allclose(trials.compute_map(np.r_[1.0, np.zeros(trials.count - 1)]), 1)
