"""Models with other input layouts, several inputs or several outputs, and models that change between calls."""

import numpy as np
import pytest

from common.backend import keras
from common.errors import InputError
from common.xai.explain import explain_model
from common.xai.explainer import resolve_class_indices
from common.xai.methods import METHODS
from tests.xai.toys import apply_average_pooling, build_backbone, build_classifier, generate_images, layers

SHAPE = (32, 48, 3)
IMAGES = generate_images(2)
OPTIONS = {"samples": 24, "patch": 16, "signed": True}


def assert_same_maps(explanation, expected):
    assert np.abs(expected.maps).max() > 0
    np.testing.assert_allclose(explanation.maps, expected.maps, atol=2e-3 * np.abs(expected.maps).max())
    np.testing.assert_allclose(explanation.probabilities, expected.probabilities, atol=1e-5)


@pytest.fixture(scope="module")
def twin_models():
    """One network, channels-last and channels-first. Keras runs a grouped convolution channels-first on any CPU."""
    models = []
    for shape, data_format in [(SHAPE, "channels_last"), ((3, 32, 48), "channels_first")]:
        convolution = layers.Conv2D(9, 3, 2, "same", groups=3, activation="tanh", data_format=data_format)
        pooling = layers.GlobalAveragePooling2D(data_format=data_format)
        models.append(keras.Sequential([keras.Input(shape), convolution, pooling, layers.Dense(3, "softmax")]))
    models[1].set_weights(models[0].get_weights())
    return models


@pytest.mark.parametrize("method", METHODS)
def test_channels_first_gives_the_maps_of_channels_last(twin_models, method):
    last, first = twin_models
    expected = explain_model(last, IMAGES, method, baseline=IMAGES[0] / 2, **OPTIONS)
    batch = IMAGES.transpose(0, 3, 1, 2)
    assert_same_maps(explain_model(first, batch, method, baseline=batch[0] / 2, **OPTIONS), expected)


@pytest.fixture(scope="module")
def table_model():
    """The table comes first, and scales the features, so each map depends on its own row."""
    table, image = keras.Input((8,), name="table"), keras.Input(SHAPE, name="image")
    return keras.Model(
        [table, image], layers.Dense(3, "softmax")(apply_average_pooling(build_backbone()(image)) * table)
    )


TABLE = np.random.default_rng(0).normal(0, 3, (2, 8)).astype(np.float32)


@pytest.fixture(scope="module")
def model_with_last_row(table_model):
    image = keras.Input(SHAPE)
    features = apply_average_pooling(table_model.get_layer("backbone")(image))
    return keras.Model(image, table_model.layers[-1](features * TABLE[1]))


@pytest.mark.parametrize("method", METHODS)
def test_an_image_is_explained_with_its_table_row(table_model, model_with_last_row, method):
    expected = explain_model(model_with_last_row, IMAGES[1:], method, 2, **OPTIONS)
    for batch in ([TABLE, IMAGES], {"image": IMAGES, "table": TABLE}):
        explanation = explain_model(table_model, batch, method, [0, 2], **OPTIONS)
        np.testing.assert_allclose(explanation.maps[1:], expected.maps, atol=2e-3 * np.abs(expected.maps).max())
        np.testing.assert_allclose(explanation.probabilities, table_model([TABLE, IMAGES]), atol=1e-5)


def test_a_subclassed_model_takes_a_list_or_a_dict(table_model):
    class Wrapper(keras.Model):
        def __init__(self, keys):
            super().__init__()
            self.inner, self.input_keys = table_model, keys

        def call(self, inputs):
            return self.inner([inputs[key] for key in self.input_keys])

    expected = explain_model(table_model, [TABLE, IMAGES], signed=True)
    for keys, batch in [((1, 0), [IMAGES, TABLE]), (("z", "a"), {"z": TABLE, "a": IMAGES})]:
        model = Wrapper(keys)
        model(batch)
        assert_same_maps(explain_model(model, batch, signed=True), expected)


@pytest.mark.parametrize(
    ("batch", "message"),
    [(IMAGES, "got 1 arrays"), ([TABLE[:1], IMAGES], "one row for each"), ({"image": IMAGES}, "keys")],
)
def test_incomplete_inputs_are_refused(table_model, batch, message):
    with pytest.raises(InputError, match=message):
        explain_model(table_model, batch)


def test_one_of_two_images_is_selected_by_name():
    inputs, base = {name: keras.Input(SHAPE) for name in ("left", "right")}, build_classifier(activation=None)
    model = keras.Model(inputs, base(inputs["left"]) + base(inputs["right"]))
    batch = {"right": IMAGES, "left": IMAGES[::-1]}
    with pytest.raises(InputError, match="input="):
        explain_model(model, batch)
    expected = explain_model(base, IMAGES, target=1, signed=True).maps
    np.testing.assert_allclose(
        explain_model(model, batch, target=1, signed=True, input="right").maps, expected, atol=1e-4
    )


def test_an_output_is_selected_where_several_are_class_scores():
    image = keras.Input(SHAPE)
    features = build_backbone()(image)
    grade, site = (layers.Dense(3, "softmax", name=name)(apply_average_pooling(features)) for name in ("grade", "site"))
    expected = explain_model(keras.Model(image, site), IMAGES, signed=True)
    assert_same_maps(explain_model(keras.Model(image, [features, site]), IMAGES, signed=True), expected)
    for outputs, selection in [([grade, site], 1), ([grade, site], "site"), ({"b": grade, "a": site}, "a")]:
        model = keras.Model(image, outputs)
        assert_same_maps(explain_model(model, IMAGES, signed=True, output=selection), expected)
    for selection in (None, 2, "c"):
        with pytest.raises(InputError, match=r"\['a', 'b'\]"):
            explain_model(model, IMAGES, output=selection)


@pytest.fixture(scope="module")
def volume_model():
    body = [layers.Cropping3D(((2, 0), (0, 0), (0, 4))), layers.Conv3D(1, 2, 2, kernel_initializer="ones")]
    head = [layers.ReLU(threshold=5.0), layers.GlobalAveragePooling3D(), layers.Dense(1, kernel_initializer="ones")]
    return keras.Sequential([keras.Input((12, 16, 20, 1)), *body, *head])


@pytest.mark.parametrize("method", METHODS)
def test_a_volume_gets_a_map_that_peaks_on_its_lesion(volume_model, method):
    volume = np.full((1, 12, 16, 20), 0.1, np.float32)
    volume[0, 6:10, 4:8, 10:14] = 1
    explanation = explain_model(volume_model, volume, method, 1, samples=100, patch=4, segments=30, fill=0.1)
    assert explanation.maps.shape == volume.shape and explanation.on_picture(0).shape == volume.shape[1:]
    assert (volume[explanation.maps == explanation.maps.max()] == 1).mean() > 0.5
    assert explanation.plot().axes[0].get_title() in [f"Image 0, slice {index}" for index in range(6, 10)]


def test_a_changed_setting_is_traced_again():
    state = {"gain": 1.0}
    steps = [layers.Normalization(), layers.Rescaling(1.0), layers.Lambda(lambda x: state["gain"] * x)]
    model = keras.Sequential([keras.Input(SHAPE), *steps, build_classifier()])
    changes = [lambda: steps[0].adapt(IMAGES), lambda: setattr(steps[1], "scale", 3.0), lambda: state.update(gain=-1.0)]
    previous = explain_model(model, IMAGES).probabilities
    for change in changes:
        change()
        probabilities = explain_model(model, IMAGES).probabilities
        np.testing.assert_allclose(probabilities, model(IMAGES), atol=1e-5)
        assert np.abs(probabilities - previous).max() > 1e-3
        previous = probabilities


def test_a_layer_name_that_occurs_twice_in_one_branch_is_refused():
    blocks = [keras.Sequential([layers.Conv2D(3, 3, padding="same", name="conv")]) for _ in range(2)]
    with pytest.raises(InputError, match="several layers"):
        explain_model(keras.Sequential([keras.Input(SHAPE), *blocks, build_classifier()]), IMAGES, layer="conv")


def test_an_integer_target_that_also_names_another_class_is_refused():
    assert resolve_class_indices(["1", 0], ["1", "2"], 2).tolist() == [0, 0]
    assert resolve_class_indices(1, ["0", "1"], 1).tolist() == [1]
    with pytest.raises(InputError, match="ambiguous"):
        resolve_class_indices(1, ["1", "2"], 1)
