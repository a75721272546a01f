import numpy as np
import pytest

from common.backend import keras
from common.errors import InputError
from common.xai import gradients
from common.xai.explain import explain_model, explain_system
from common.xai.methods import METHODS
from common.xai.perturbations import create_fill_image
from common.xai.system import BATCH_SIZE
from tests.xai.toys import (
    SIZE,
    ToyRun,
    WeightedAverage,
    are_peaks_in_masks,
    build_colour_model,
    compute_correlation,
    generate_spot_images,
    layers,
)


@pytest.fixture(scope="module")
def half_image_members():
    """Two members that detect red, one in the left half of the image and one in the right."""

    def build_member(half):
        masking = layers.Lambda(lambda x: x * half[:, None].astype(np.float32))
        return keras.Sequential([keras.Input((SIZE, SIZE, 3)), masking, build_colour_model(40)])

    return {"left": build_member(np.arange(SIZE) < SIZE // 2), "right": build_member(np.arange(SIZE) >= SIZE // 2)}


def create_two_spot_image():
    image = np.full((1, SIZE, SIZE, 3), 100, np.uint8)
    image[:, 20:28, 8:16, 0] = image[:, 20:28, 32:40, 0] = 250
    return image


def sum_halves(explanation):
    return [half.sum() for half in np.split(explanation.maps[0], 2, axis=1)]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_spot_for_every_model(run, method):
    images, masks = generate_spot_images([0, 1])
    models = [*run.members, *run.ensembles]
    explanations = explain_system(run, images, method, models=models)
    assert list(explanations) == models
    for explanation in explanations.values():
        assert explanation.targets.tolist() == [0, 1]
        for values, mask in zip(explanation.maps, masks, strict=True):
            assert mask[values == values.max()].mean() > 0.5


@pytest.mark.parametrize("method", ["gradcam", "saliency", "integrated-gradients", "occlusion"])
def test_members_are_weighted_as_in_the_ensemble(half_image_members, method):
    run = ToyRun(half_image_members, WeightedAverage(0.8, 0.2))
    explanations = explain_system(run, create_two_spot_image(), method, models=["final", "vote"], patch=8, fill=100)
    assert np.divide(*sum_halves(explanations["final"])) == pytest.approx(4, rel=0.05)
    assert np.divide(*sum_halves(explanations["vote"])) == pytest.approx(1, rel=0.05)


def test_a_vote_is_explained_by_its_voters(half_image_members):
    image = create_two_spot_image()
    image[:, 20:28, 32:40] = [100, 250, 100]
    image[:, 0:4, 32:36, 0] = 250  # the right member detects a little red, but votes for green
    explanations = explain_system(
        ToyRun(half_image_members), image, "gradcam", models=["vote", "final"], targets="red", smoothing=0
    )
    assert sum_halves(explanations["vote"])[1] == 0 < sum_halves(explanations["final"])[1]


def test_a_member_with_a_negative_weight_gives_negative_evidence(half_image_members):
    run = ToyRun(half_image_members, WeightedAverage(1.5, -0.5))
    left, right = sum_halves(explain_system(run, create_two_spot_image(), "integrated-gradients")["final"])
    assert left / right == pytest.approx(-3, rel=0.05)


def test_an_ensemble_with_no_slope_still_has_a_map(half_image_members):
    for method in ("gradcam", "occlusion"):
        flat = explain_system(
            ToyRun(half_image_members, WeightedAverage(0, 0)), create_two_spot_image(), method, targets=0, patch=8
        )
        assert np.divide(*sum_halves(flat["final"])) == pytest.approx(1, rel=0.05)


def test_lime_of_an_average_is_the_average_of_the_members_maps(run):
    maps = explain_system(run, generate_spot_images([1])[0], "lime", models=[*run.members, "final"], samples=100)
    np.testing.assert_allclose(maps["final"].maps, np.mean([maps[m].maps for m in run.members], axis=0), atol=1e-6)


def test_one_set_of_perturbations_serves_every_model_a_batch_at_a_time(run, monkeypatch):
    sizes, predict = [], run.predict_probabilities
    monkeypatch.setattr(run, "predict_probabilities", lambda x, models: sizes.append(len(x)) or predict(x, models))
    explain_system(run, generate_spot_images([0])[0], "lime", models=[*run.members, *run.ensembles], samples=300)
    assert sum(sizes) == 301 and max(sizes) == BATCH_SIZE


def test_one_pass_of_gradients_serves_every_model(run, monkeypatch):
    passes, compute_evidence = [], gradients.compute_evidence
    monkeypatch.setattr(gradients, "compute_evidence", lambda *args: passes.append(1) or compute_evidence(*args))
    explain_system(run, generate_spot_images([0])[0], "saliency", models=[*run.members, *run.ensembles])
    assert len(passes) == len(run.members)


def test_lime_is_restricted_to_the_anatomy(run):
    images, _ = generate_spot_images([0])
    [values] = explain_system(run, images, "lime", samples=100)["final"].maps
    head = images[0, ..., 1] > 0
    assert (values[~head] != 0).mean() < 0.05 and (values[head] != 0).mean() > 0.95


def test_the_fill_is_the_median_tissue_colour_unless_the_tissue_is_uniform():
    [image], [spot] = generate_spot_images([0])
    head = image[..., 1] > 0
    fill_image = create_fill_image(image, head)
    assert np.allclose(fill_image[spot], 100, atol=2) and not fill_image[~head].any()
    assert not create_fill_image(np.dstack([200 * head.astype(np.uint8)] * 3), head).any()


def test_gradients_are_taken_after_preprocessing_and_perturbations_before():
    prepared = []

    def swap_red_and_blue(images):
        prepared.append(images)
        return images[..., ::-1]

    model, (images, _) = build_colour_model(), generate_spot_images([0])
    run = ToyRun({"only": model}, prepare=swap_red_and_blue)
    explanation = explain_system(run, images, "saliency")["final"]
    expected = explain_model(model, images[..., ::-1], "saliency", score="lead")
    assert explanation.targets.tolist() == [2]
    np.testing.assert_allclose(explanation.maps, expected.maps, rtol=1e-5)

    explain_system(run, images, "occlusion", fill=7)
    assert (prepared[-1] == 7).any()


def test_maps_are_resized_to_the_originals(run):
    images, masks = generate_spot_images([0, 1])
    tall, wide = images.repeat(3, axis=1), images.repeat(2, axis=2)
    same_size = explain_system(run, images, "gradcam", originals=tall)["final"]
    assert same_size.maps.dtype == np.float32 and are_peaks_in_masks(same_size.maps, masks.repeat(3, axis=1))

    mixed_sizes = explain_system(run, images, "gradcam", originals=[tall[0], wide[1]])["final"]
    assert mixed_sizes.maps.shape == masks.shape
    assert compute_correlation(mixed_sizes.on_picture(1), mixed_sizes.maps[1].repeat(2, axis=1)) > 0.98
    assert [mixed_sizes.overlay(i).shape for i in (0, 1)] == [(600, 200, 3), (300, 600, 3)]


def test_an_explanation_is_displayed_in_a_notebook(run):
    explanation = explain_system(run, generate_spot_images([0, 1])[0], "lime", samples=50)["final"]
    assert explanation._repr_png_().startswith(b"\x89PNG")
    titles = [axes.get_title() for axes in explanation.plot([1]).axes]
    assert titles[0] == "Image 1" and titles[1].startswith("LIME\ngreen")


@pytest.mark.parametrize(
    ("arguments", "message"), [({"models": ["kean"]}, "Did you mean 'keen'"), ({"targets": "gren"}, "'green'")]
)
def test_an_unknown_name_gets_a_suggestion(run, arguments, message):
    with pytest.raises(InputError, match=message):
        explain_system(run, generate_spot_images([0])[0], "gradcam", **arguments)


class RoundingRun(ToyRun):
    """A run whose bf16 is a copy with uniform noise on its probabilities."""

    def __init__(self, networks, noise):
        super().__init__(networks)
        self.bf16_run, generator = ToyRun(networks), np.random.default_rng(0)
        exact = self.bf16_run.predict_members
        self.bf16_run.predict_members = lambda images: exact(images) + generator.uniform(0, noise, (len(images), 2, 3))

    def copy_with_precision(self, precision):
        return self.bf16_run if precision == "bf16" else self


@pytest.mark.parametrize(
    ("method", "noise", "precision", "uses_bf16"),
    [
        ("lime", 1e-4, None, True),
        ("lime", 3, None, False),
        ("lime", 1e-4, "fp32", False),
        ("occlusion", 1e-4, None, False),
        ("occlusion", 1e-4, "bf16", True),
    ],
)
def test_only_lime_defaults_to_bf16_and_only_where_it_is_faithful(
    half_image_members, method, noise, precision, uses_bf16
):
    run, options = RoundingRun(half_image_members, noise), {"models": ["final"], "samples": 300}
    explanation = explain_system(run, create_two_spot_image(), method, precision=precision, **options)["final"]
    exact = explain_system(ToyRun(half_image_members), create_two_spot_image(), method, **options)["final"]
    assert (run.bf16_run.prediction_count > BATCH_SIZE) == uses_bf16
    assert (
        np.array_equal(explanation.maps, exact.maps) != uses_bf16
        and compute_correlation(explanation.maps, exact.maps) > 0.99
    )
    np.testing.assert_array_equal(explanation.probabilities, exact.probabilities)
