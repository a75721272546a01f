"""Models of every architecture, with no layer named."""

import gc
import math
import subprocess
import sys
import weakref

import keras_hub
import numpy as np
import pytest

from common.backend import keras
from common.errors import InputError
from common.keras_internals import list_sublayers
from common.xai import runner, trace
from common.xai.explain import explain_model
from common.xai.methods import METHODS
from common.xai.system import BATCH_SIZE
from tests.xai import toys
from tests.xai.toys import (
    are_peaks_in_masks,
    build_backbone,
    build_classifier,
    build_colour_model,
    compute_correlation,
    generate_images,
    generate_spot_images,
    layers,
)

SHAPE = (32, 48, 3)


class SubclassedModel(keras.Model):
    def __init__(self):
        super().__init__()
        self.base, self.head = build_backbone(), layers.Dense(3)
        self(generate_images(1))

    def call(self, images):
        return keras.ops.softmax(self.head(keras.ops.mean(self.base(images), axis=(1, 2))))


def build_sequential(shape=SHAPE, first=(), last=()):
    body = [layers.Conv2D(8, 3, activation="relu"), layers.GlobalAveragePooling2D(), layers.Dense(3)]
    return keras.Sequential([keras.Input(shape), *first, *body, *last])


def select_class_token(x):
    return x[:, 0]


def build_averaged_model():
    images = keras.Input(SHAPE)
    members = [build_classifier(build_backbone(name=name))(images) for name in "ab"]
    return keras.Model(images, layers.Average()(members))


def build_mixed_precision_model():
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        return build_classifier()
    finally:
        keras.config.set_dtype_policy("float32")


def build_named_input_model():
    images = keras.Input(SHAPE, name="images")
    return keras.Model({"images": images}, {"scores": build_classifier()(images)})


BUILDERS = {
    "nested": build_classifier,
    "nested twice": lambda: keras.Sequential([keras.Input(SHAPE), build_classifier()]),
    "sequential": lambda: build_sequential(last=[layers.Softmax()]),
    "subclassed": SubclassedModel,
    "logits": lambda: build_classifier(activation=None),
    "one sigmoid": lambda: build_classifier(classes=1, activation="sigmoid"),
    "many sigmoids": lambda: build_classifier(activation="sigmoid"),
    "any size": lambda: build_sequential((None, None, 3)),
    "resizing": lambda: build_sequential(first=[layers.Resizing(16, 16)]),
    "averaged": build_averaged_model,
    "mixed precision": build_mixed_precision_model,
    "named input": build_named_input_model,
    "vit": lambda: build_classifier(toys.build_vit(), pool=select_class_token),
    "swin": lambda: build_classifier(toys.build_swin()),
}


def assert_informative(maps, shape):
    assert maps.dtype == np.float32 and maps.shape == shape
    assert np.isfinite(maps).all() and (np.ptp(maps, axis=(1, 2)) > 0).all()


@pytest.mark.parametrize("architecture", BUILDERS)
def test_every_architecture_gets_maps_of_its_predicted_class(architecture):
    model, images = BUILDERS[architecture](), generate_images()
    output = np.asarray(keras.tree.flatten(model({"images": images} if architecture == "named input" else images))[0])
    predicted = output.argmax(axis=1) if output.shape[1] > 1 else output[:, 0] > 0.5
    for method in ["gradcam", "saliency"]:
        explanation = explain_model(model, images, method, signed=True)
        assert_informative(explanation.maps, (3, 32, 48))
        assert (explanation.targets == predicted).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(20, 28, 1), (20, 28)], ids=["one channel", "no channel"])
def test_greyscale_images_get_maps(method, shape):
    model = build_sequential(shape, first=[layers.Reshape((20, 28, 1))])
    assert_informative(
        explain_model(model, generate_images(2, (20, 28, 1))[..., 0], method, samples=40).maps, (2, 20, 28)
    )


def test_a_nested_backbone_gives_the_map_of_the_flat_model():
    base, head = build_backbone(), keras.Sequential([layers.GlobalAveragePooling2D(), layers.Dense(3, "softmax")])
    flat, nested = (keras.Model(base.input, head(base.output)), keras.Sequential([keras.Input(SHAPE), base, head]))
    expected = explain_model(flat, generate_images(), layer="last").maps
    for layer in [None, "last", "backbone", base.get_layer("last")]:
        np.testing.assert_allclose(explain_model(nested, generate_images(), layer=layer).maps, expected, atol=1e-5)


@pytest.fixture(scope="module")
def saturated_model():
    return build_colour_model(gain=1e6)


@pytest.mark.parametrize("method", METHODS)
def test_a_saturated_model_gives_informative_maps(saturated_model, method):
    images, masks = generate_spot_images([0, 2])

    explanation = explain_model(saturated_model, images, method, samples=64, noise=0.01)
    assert (explanation.probabilities.max(axis=1) == 1).all()
    assert_informative(explanation.maps, masks.shape)
    assert all(values[mask].mean() > values[~mask].mean() for values, mask in zip(explanation.maps, masks, strict=True))


@pytest.mark.parametrize("method", ["lime", "occlusion"])
def test_a_constant_probability_falls_back_to_log_odds(method):
    images, masks = generate_spot_images([0])
    saturated_model = keras.Sequential(
        [build_colour_model(activation=None), layers.Rescaling(1, [500, 0, 0]), layers.Softmax()]
    )
    assert saturated_model.predict_on_batch(0 * images)[0, 0] == 1
    assert are_peaks_in_masks(explain_model(saturated_model, images, method, samples=100).maps, masks)


def test_a_sigmoid_explains_either_class():
    images, masks = generate_spot_images([0, 1], seed=1)
    assert not (masks[0] & masks[1]).any()
    combined_image = images.max(axis=0, keepdims=True)
    green_minus_red = layers.Dense(1, "sigmoid")
    model = keras.Sequential(
        [keras.Input(combined_image.shape[1:]), build_colour_model(activation=None), green_minus_red]
    )
    green_minus_red.set_weights([np.array([[-1], [1], [0]]), np.zeros(1)])
    for target in (0, 1):
        assert are_peaks_in_masks(explain_model(model, combined_image, target=target).maps, masks[[target]])


@pytest.mark.parametrize("score", ["log-odds", "lead"])
def test_relative_scores_ignore_an_offset_common_to_all_logits(score):
    model, images = build_classifier(), generate_images()
    before = explain_model(model, images, "saliency", score=score).maps
    kernel = model.layers[-1].kernel
    kernel.assign(kernel + np.arange(8.0)[:, None])
    np.testing.assert_allclose(explain_model(model, images, "saliency", score=score).maps, before, atol=1e-5)


def build_cell_model(*signs):
    """Return a model that scores the mean brightness of 8-pixel cells, through a branch for each of `signs`."""
    image = keras.Input((64, 64, 1))
    means = [keras.layers.GlobalAveragePooling2D()(keras.layers.AveragePooling2D(8)(image)) for _ in signs]
    score = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(np.array(signs)[:, None]))
    return keras.Model(image, score(keras.ops.concatenate(means, axis=1)))


def test_smoothing_lets_a_peak_lie_between_cells():
    image = np.zeros((1, 64, 64, 1))
    image[0, 24:32, 24:32], image[0, 24:32, 32:40] = 1, 0.9
    unsmoothed, smooth = (explain_model(build_cell_model(1.0), image, target=1, smoothing=s).maps[0] for s in (0, 0.5))
    assert unsmoothed.argmax() % 64 == 28 and smooth.argmax() % 64 in (30, 31)


def test_negative_evidence_of_one_branch_cancels_positive_evidence_of_another():
    image = np.ones((1, 64, 64, 1))
    image[0, :, 32:] = -1
    explanation = explain_model(build_cell_model(2.0, -1.0), image, target=1)
    assert (
        len(explanation.branches) == 2
        and (explanation.maps[0, :, :24] == 1).all()
        and not explanation.maps[0, :, 40:].any()
    )


@pytest.mark.parametrize("shape", [(32, 32, 3), (64, 32, 3)])
@pytest.mark.parametrize(
    ("base", "pool"), [(toys.build_vit, select_class_token), (toys.build_swin, None)], ids=["vit", "swin"]
)
def test_tokens_are_mapped_to_their_patches(base, pool, shape):
    model = build_classifier(base(shape), shape=shape, pool=pool)
    for weight in model.weights:
        if "position" in weight.path:
            weight.assign(0 * weight)
    image = np.full((1, *shape), 0.2, np.float32)
    image[:, 8:16, 24:32] = [3, -2, 1]
    [values] = explain_model(model, image, "hirescam", signed=True).maps
    row, column = np.unravel_index(np.abs(values - np.median(values)).argmax(), values.shape)
    assert 8 <= row < 16 and 24 <= column < 32


def test_each_branch_has_a_map_and_an_unused_one_adds_nothing():
    images = keras.Input(SHAPE)
    pooled = [
        toys.apply_average_pooling(build_backbone()(images)),
        toys.build_vit()(images)[:, 0],
        toys.apply_average_pooling(toys.build_swin()(images)),
    ]
    head = layers.Dense(3, "softmax")
    model = keras.Model(images, head(layers.Concatenate()(pooled)))
    explanation = explain_model(model, generate_images(), signed=True)
    assert set(explanation.branches) == {"backbone", "vit", "swin"}
    for maps in explanation.branches.values():
        assert_informative(maps, (3, 32, 48))

    head.kernel.assign(head.kernel * (np.arange(32) < 8)[:, None])
    explanation = explain_model(model, generate_images())
    np.testing.assert_allclose(explanation.maps, explanation.branches["backbone"], atol=1e-6)
    assert not explanation.branches["vit"].any()


def test_swin_is_tapped_after_its_last_stage():
    base = toys.build_swin()
    [tap] = trace.get_trace(build_classifier(base), SHAPE).taps.values()
    assert tap.layer_id == id(base.norm)


def test_a_head_that_reshapes_pooled_features_is_not_tapped():
    model = build_classifier(pool=lambda x: layers.Flatten()(layers.Reshape((2, 2, 2))(toys.apply_average_pooling(x))))
    assert [tap.name for tap in trace.get_trace(model, SHAPE).taps.values()] == ["last"]


def test_a_keras_hub_classifier_scales_its_images_as_in_predict():
    converter = keras_hub.layers.ViTImageConverter(image_size=SHAPE[:2], scale=1 / 255)
    preprocessor = keras_hub.models.ViTImageClassifierPreprocessor(image_converter=converter)
    model = keras_hub.models.ViTImageClassifier(toys.build_vit(), 3, preprocessor, activation="softmax")
    explanation = explain_model(model, 255 * generate_images(), signed=True)
    np.testing.assert_allclose(explanation.probabilities, model.predict(255 * generate_images(), verbose=0), atol=1e-5)
    assert_informative(explanation.maps, (3, 32, 48))


def get_model_state(model):
    layer_states = [("call" in vars(layer), len(layer._inbound_nodes)) for layer in list_sublayers(model)]
    return model.to_json(), layer_states, [weight.tolist() for weight in model.get_weights()]


def test_the_model_is_left_unchanged_even_by_an_error():
    model = build_sequential((None, None, 3), last=[layers.Softmax()])
    before = get_model_state(model)
    for method in METHODS:
        explain_model(model, generate_images(1), method, samples=4)
    with pytest.raises(ValueError, match="Negative dimension"):
        explain_model(model, generate_images(1, (2, 2, 3)))
    trace.trace_scrambled_model(model, SHAPE, None, seed=0)
    assert get_model_state(model) == before


def test_a_trace_is_reused_follows_training_and_frees_its_model():
    model, images = build_sequential(), generate_images()
    first, traced = explain_model(model, images, "saliency", 0).maps, trace.get_trace(model, SHAPE)
    model.layers[-1].kernel.assign(2 * model.layers[-1].kernel)
    np.testing.assert_allclose(explain_model(model, images, "saliency", 0).maps, 2 * first, rtol=1e-5)
    assert trace.get_trace(model, SHAPE) is traced

    model_reference = weakref.ref(model)
    del model
    gc.collect()
    assert model_reference() is None


@pytest.mark.parametrize("architecture", ["nested", "vit"])
def test_the_compiled_trunk_gives_the_same_maps_and_follows_training(architecture, monkeypatch):
    model, images, compiled = BUILDERS[architecture](), generate_images(), []
    compile_function = trace.compile_function
    monkeypatch.setattr(trace, "compile_function", lambda *args: compiled.append(1) or compile_function(*args))
    monkeypatch.setattr(runner, "PARAMETERS_TO_COMPILE", 0)
    for compilation_count in (1, 2):
        monkeypatch.setattr(runner, "PASSES_TO_COMPILE", math.inf)
        expected = explain_model(model, images).maps
        monkeypatch.setattr(runner, "PASSES_TO_COMPILE", 1)
        for _ in range(2):
            np.testing.assert_allclose(explain_model(model, images).maps, expected, atol=1e-3)
        assert len(compiled) == compilation_count
        model.weights[1].assign(model.weights[1] + 0.3 * np.sin(np.arange(8)))


@pytest.mark.parametrize("method", ["gradcam", "smoothgrad", "lime"])
def test_a_map_does_not_depend_on_its_batch(method):
    model, images = build_classifier(), generate_images(BATCH_SIZE + 2 if method == "gradcam" else 10)
    batched_map = explain_model(model, images, method, samples=20).maps[-1]
    assert compute_correlation(explain_model(model, images[-1:], method, samples=20).maps, batched_map) > 0.9999


def test_lime_repeats_by_seed_in_this_process_and_another(tmp_path):
    model, images = build_classifier(), generate_images(1)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "images.npy", images)
    script = (
        "import sys, numpy as np; from common.xai.explain import explain_model, keras; directory = sys.argv[1];"
        "model, images = keras.saving.load_model(f'{directory}/model.keras'), np.load(f'{directory}/images.npy');"
        "np.save(f'{directory}/maps.npy', explain_model(model, images, 'lime', samples=100, seed=3).maps)"
    )
    # Both are new processes: this one may have imported TensorFlow before oneDNN was turned on.
    subprocess_maps = []
    for _ in range(2):
        subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
        subprocess_maps.append(np.load(tmp_path / "maps.npy"))
    first, repeated, other = (explain_model(model, images, "lime", samples=100, seed=s).maps for s in (3, 3, 4))
    assert (first == repeated).all() and (subprocess_maps[0] == subprocess_maps[1]).all()
    np.testing.assert_allclose(first, subprocess_maps[0], atol=1e-5)
    assert (first != other).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "gradcan"}, "Did you mean 'gradcam'"),
        ({"sample": 5}, "Did you mean 'samples'"),
        ({"samples": 0}, "option samples=0"),
        ({"target": 3}, "from 0 to 2"),
        ({"target": -1}, "from 0 to 2"),
        ({"target": [0, 1]}, "2 targets for 3 images"),
        ({"layer": "nowhere"}, "no layer 'nowhere'"),
        ({"layer": "pool"}, "layer='pool' has no spatial feature map"),
        ({"batch": generate_images()[0]}, r"shape \(32, 48, 3\)"),
        ({"batch": generate_images(shape=(8, 8, 3))}, "fit the model's"),
        ({"batch": generate_images()[:0]}, "no images"),
        ({"batch": generate_images() * np.nan}, "NaN"),
        ({"batch": ["scan.png"]}, "array of images"),
        ({"method": "lime", "segments": np.zeros((4, 4), int)}, r"segments must .* got \(4, 4\)"),
        ({"method": "lime", "fill": (1, 2)}, r"fill must .* got \(1.0, 2.0\)"),
        ({"method": "integrated_gradients", "baseline": np.zeros(7)}, r"baseline must .* got shape \(7,\)"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    model = build_classifier(pool=layers.GlobalAveragePooling2D(name="pool"))
    with pytest.raises(InputError, match=message):
        explain_model(model, **{"batch": generate_images()} | arguments)


def test_a_model_without_a_feature_map_has_only_the_other_methods():
    model = keras.Sequential([keras.Input(SHAPE), layers.Flatten(), layers.Dense(2)])
    assert_informative(explain_model(model, generate_images(), "lime", samples=30).maps, (3, 32, 48))
    with pytest.raises(InputError, match=r"layer=None finds none\. Pass method='saliency'"):
        explain_model(model, generate_images())
