"""Maps are zero where there is no evidence, and on pixels that preprocessing blanks."""

import numpy as np
import pytest

from common.backend import keras
from common.preprocessing.endoscopy import without_overlays
from common.preprocessing.step import Preprocessing
from common.xai.explain import explain_model, explain_system
from common.xai.methods import METHODS
from tests.xai.toys import SIZE, ToyRun, build_colour_model, generate_images, generate_spot_images, layers


@pytest.mark.parametrize("method", ["gradcam", "hirescam"])
def test_a_class_that_no_pixel_supports_has_an_empty_map(method):
    images, _ = generate_spot_images([0, 1])
    model = build_colour_model()
    model.layers[-1].set_weights([np.diag([-60.0, 60, 60])])
    explanation = explain_model(model, images, method, [0, 1])
    assert explanation.has_evidence.tolist() == [False, True]
    assert not explanation.maps[0].any() and explanation.maps[1].max() == 1
    titles = [axes.get_title() for axes in explanation.plot().axes]
    assert titles[1].endswith("no evidence") and "no evidence" not in titles[3]


@pytest.mark.parametrize("method", METHODS)
def test_a_constant_model_has_no_evidence(method):
    explanation = explain_model(build_colour_model(gain=0), generate_spot_images([0])[0], method, samples=20, patch=24)
    assert not explanation.maps.any() and not explanation.has_evidence.any()


@pytest.fixture(scope="module")
def masking_run():
    """Two branches that respond to darkness, so most strongly to the blanked corners."""
    image = keras.Input((SIZE, SIZE, 3))
    cells = [layers.AveragePooling2D(width)(1 - image / 255) for width in (4, 8)]
    features = layers.Concatenate()([layers.GlobalAveragePooling2D()(part) for part in cells])
    network = keras.Model(image, layers.Dense(3, "softmax")(features))
    network.layers[-1].set_weights([np.tile([1.0, 0, 0], (6, 1)), np.zeros(3)])
    return ToyRun({"only": network}, prepare=Preprocessing(kind="without_overlays"))


@pytest.mark.parametrize("method", METHODS)
def test_blanked_pixels_are_zero(masking_run, method):
    images = (100 + 50 * generate_images(1, (SIZE, SIZE, 3))).astype(np.uint8)
    is_blanked = ~without_overlays(images[0]).any(axis=2)
    originals = images.repeat(3, axis=1).repeat(2, axis=2)
    for displayed_images, mask in [((), is_blanked), (originals, is_blanked.repeat(3, axis=0).repeat(2, axis=1))]:
        options = {
            "targets": 0,
            "originals": displayed_images,
            "samples": 30,
            "patch": 16,
            "baseline": 255,
            "fill": 255,
        }
        explanation = explain_system(masking_run, images, method, **options)["final"]
        assert len(explanation.branches) == 2 * (METHODS[method].reads == "features")
        for [values] in [explanation.maps, *explanation.branches.values()]:
            assert not values[mask].any() and values[~mask].any()
            assert len(displayed_images) or not explanation.branches or values.max() == 1
