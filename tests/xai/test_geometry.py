"""A map lies on the pixels that the model read. The references explain the transformed image with a bare CNN."""

import cv2
import keras_hub
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.backend import keras, tf
from common.errors import InputError
from common.xai.coordinates import CoordinateField
from common.xai.explain import explain_model
from tests.xai import toys
from tests.xai.toys import compute_correlation, generate_images, layers

ops = keras.ops
SHAPE = (32, 48, 3)
IMAGES = generate_images(2)


def build_cnn(shape=(None, None, 3)):
    convolutions = [layers.Conv2D(4, 3, 2, "same", activation="tanh") for _ in range(2)]
    return keras.Sequential([keras.Input(shape), *convolutions, layers.GlobalAveragePooling2D(), layers.Dense(2)])


def compute_maps(model, images, method="gradcam", **options):
    return explain_model(model, images, method, 1, signed=True, **options).maps


def prepend_transform(transform, model, shape=SHAPE):
    layer = transform if isinstance(transform, keras.Layer) else layers.Lambda(transform)
    return keras.Sequential([keras.Input(shape), layer, model])


def pad_maps(maps, rows, columns):
    return np.pad(maps, [(0, 0), rows, columns])


def assert_proportional(maps, expected):
    scaled = expected / np.abs(expected).max(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(maps, scaled, atol=2e-3)


# name -> (a factory of the transform inside the model, its inverse on maps)
TRANSFORMS = {
    "cropping layer": (lambda: layers.Cropping2D(((2, 6), (20, 0))), lambda m: pad_maps(m, (2, 6), (20, 0))),
    "centre crop": (lambda: layers.CenterCrop(16, 16), lambda m: pad_maps(m, (8, 8), (16, 16))),
    "slice": (lambda: lambda x: x[:, 1:, :-3], lambda m: pad_maps(m, (1, 0), (0, 3))),
    "zero padding": (lambda: layers.ZeroPadding2D(((0, 16), (12, 4))), lambda m: m[:, :32, 12:60]),
    "reflection": (lambda: lambda x: ops.pad(x, [(0, 0), (8, 0), (0, 8), (0, 0)], "reflect"), lambda m: m[:, 8:, :48]),
    "flip": (lambda: lambda x: ops.flip(x, 2), lambda m: m[:, :, ::-1]),
    "negative step": (lambda: lambda x: x[:, ::-1], lambda m: m[:, ::-1]),
    "transpose": (lambda: layers.Permute((2, 1, 3)), lambda m: m.transpose(0, 2, 1)),
    "rot90": (lambda: tf.image.rot90, lambda m: np.rot90(m, -1, (1, 2))),
    "gather": (lambda: lambda x: ops.take(x, np.arange(8, 40), 2), lambda m: pad_maps(m, (0, 0), (8, 8))),
    "tf.function": (lambda: tf.function(lambda x: x[:, 8:, ::-1]), lambda m: pad_maps(m[..., ::-1], (8, 0), (0, 0))),
    "crop to aspect": (
        lambda: layers.Resizing(32, 32, crop_to_aspect_ratio=True),
        lambda m: pad_maps(m, (0, 0), (8, 8)),
    ),
    "pad to aspect": (lambda: layers.Resizing(48, 48, pad_to_aspect_ratio=True), lambda m: m[:, 8:40]),
    "augmentation": (lambda: keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.3)]), lambda m: m),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_inside_the_model_is_inverted(name):
    create_transform, invert = TRANSFORMS[name]
    cnn = build_cnn()
    model = prepend_transform(create_transform(), cnn)
    transformed = np.asarray(model.layers[0](IMAGES, training=False))
    for method in ("gradcam", "hirescam"):
        assert_proportional(compute_maps(model, IMAGES, method), invert(compute_maps(cnn, transformed, method)))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 10), min_size=4, max_size=4), st.sampled_from([1, -1]), st.booleans())
def test_a_composition_of_transforms_is_inverted(margins, step, is_transposed):
    top, bottom, left, right = margins

    def transform_images(images):
        cropped = images[:, top : 32 - bottom, left : 48 - right][:, ::step]
        return ops.transpose(cropped, (0, 2, 1, 3)) if is_transposed else cropped

    cnn = build_cnn()
    maps = compute_maps(cnn, np.asarray(transform_images(IMAGES)))
    expected = pad_maps((maps.transpose(0, 2, 1) if is_transposed else maps)[:, ::step], (top, bottom), (left, right))
    assert_proportional(compute_maps(prepend_transform(transform_images, cnn), IMAGES), expected)


def build_brightness_score(features):
    return layers.Dense(1, kernel_initializer="ones")(layers.GlobalAveragePooling2D()(features))


def apply_convolution(x, size=3, **options):
    return layers.Conv2D(3, size, kernel_initializer="ones", **options)(x)


ROTATION = np.array([[np.cos(0.5), -np.sin(0.5), 10, np.sin(0.5), np.cos(0.5), -10, 0, 0]], np.float32)
FEATURE_EXTRACTORS = {
    "rotation": lambda x: apply_convolution(
        layers.Lambda(lambda x: ops.image.affine_transform(x, ROTATION), output_shape=SHAPE)(x), padding="same"
    ),
    "crop and resize": lambda x: apply_convolution(layers.Resizing(40, 20)(x[:, :24, 24:]), padding="same"),
    "valid convolutions": lambda x: apply_convolution(apply_convolution(apply_convolution(x, 5), 5), 5),
    "dilation": lambda x: apply_convolution(x[:, 2:], dilation_rate=3),
    "groups": lambda x: apply_convolution(x, 5, groups=3),
    "features flipped": lambda x: layers.ReLU()(layers.AveragePooling2D(2)(x)[:, ::-1, 4:]),
    "upsampling": lambda x: layers.UpSampling2D(4)(layers.AveragePooling2D(4)(x[:, 4:])),
    "transposed convolution": lambda x: layers.Conv2DTranspose(1, 2, 2, kernel_initializer="ones")(x[:, 4:]),
    "gate": lambda x: layers.Multiply()([x[:, 6:], layers.GlobalAveragePooling2D(keepdims=True)(x)]),
}


@pytest.mark.parametrize("name", FEATURE_EXTRACTORS)
def test_the_map_is_centred_on_the_only_bright_spot(name):
    image, batch = keras.Input(SHAPE), np.zeros((1, *SHAPE), np.float32)
    batch[:, 12:16, 32:36] = 1
    [values] = compute_maps(keras.Model(image, build_brightness_score(FEATURE_EXTRACTORS[name](image))), batch)
    centroid = (np.indices(values.shape) * values).sum(axis=(1, 2)) / values.sum()
    np.testing.assert_allclose(centroid, (13.5, 33.5), atol=0.3)


def test_each_branch_has_a_separate_geometry_even_with_a_shared_backbone():
    image, pooling = keras.Input(SHAPE), layers.AveragePooling2D(4, name="cells")
    views = [pooling(image[:, :, :24]), pooling(image[:, ::-1, 24:])]
    model = keras.Model(image, layers.Add()([build_brightness_score(view) for view in views]))
    cells = IMAGES[0].sum(axis=2).reshape(8, 4, 12, 4).mean(axis=(1, 3))
    halves = [cv2.resize(half, (24, 32))[None] for half in np.hsplit(cells, 2)]
    for layer in (None, "cells"):
        explanation = explain_model(model, IMAGES[:1], target=1, layer=layer)
        assert_proportional(explanation.maps, np.concatenate(halves, axis=2))
        assert sorted(maps[0, :, :24].any() for maps in explanation.branches.values()) == [False, True]


def test_pixels_that_a_subclassed_call_crops_are_zero_even_when_smoothed():
    class CroppingModel(keras.Model):
        def __init__(self):
            super().__init__()
            self.cnn = build_cnn()

        def call(self, images):
            return self.cnn(ops.pad(images[:, : ops.shape(images)[1] // 2], [(0, 0), (0, 16), (0, 0), (0, 0)]))

    model = CroppingModel()
    model(IMAGES)
    maps = compute_maps(model, IMAGES, smoothing=1)
    assert maps[:, :16].all() and not maps[:, 16:].any()


def test_a_keras_hub_image_converter_that_crops():
    converter = keras_hub.layers.ViTImageConverter(image_size=(32, 32), crop_to_aspect_ratio=True)
    preprocessor = keras_hub.models.ViTImageClassifierPreprocessor(image_converter=converter)
    model = keras_hub.models.ViTImageClassifier(toys.build_vit((32, 32, 3)), 3, preprocessor)
    expected = pad_maps(compute_maps(model, IMAGES[:, :, 8:40]), (0, 0), (8, 8))
    assert_proportional(compute_maps(model, IMAGES), expected)


@pytest.mark.parametrize("build_backbone", [toys.build_vit, toys.build_swin])
def test_tokens_of_a_cropped_image(build_backbone):
    shape = (32, 16, 3)
    model = toys.build_classifier(build_backbone(shape), shape=shape)
    expected = pad_maps(compute_maps(model, IMAGES[:, :, 8:24]), (0, 0), (8, 24))
    assert_proportional(compute_maps(prepend_transform(lambda x: x[:, :, 8:24], model), IMAGES), expected)


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (lambda x: ops.roll(x, 20, 2), "regular grid"),
        (lambda x: x + x[:, ::-1], "regular grid"),
        (lambda x: ops.concatenate([x[:, :16, :, :1], x[:, 16:, :, 1:]], axis=3), "Conv2D"),
        (lambda x: ops.take(x, ops.argsort(x[0, :, 0, 0]), 1), "Gather"),
        (lambda x: ops.cumsum(x, 1), "Cumsum"),
    ],
    ids=["roll", "sum with mirror image", "halves as channels", "data-dependent", "cumulative sum"],
)
def test_a_transform_without_an_inverse_is_refused_with_the_reason(transform, reason):
    model = prepend_transform(transform, build_cnn())
    with pytest.raises(InputError, match=reason):
        compute_maps(model, IMAGES)
    assert compute_maps(model, IMAGES, "saliency").shape == (2, 32, 48)


@pytest.mark.parametrize("size", [(32, 48), (33, 45)])
def test_a_network_that_pads_for_its_windows_gets_a_full_image_resize(size):
    image = keras.Input((*size, 3))
    x = layers.Conv2D(4, 7, 2)(layers.ZeroPadding2D(3)(image))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    features = layers.Add()([layers.Conv2D(4, 3, 2, "same")(x), layers.Conv2D(4, 1, 2)(x)])
    batch = generate_images(1, (*size, 3))
    expected = cv2.resize(keras.Model(image, features).predict_on_batch(batch)[0].sum(axis=2), size[::-1])
    assert (
        compute_correlation(compute_maps(keras.Model(image, build_brightness_score(features)), batch), expected)
        > 0.99999
    )


@given(st.permutations([2, 3, 4, 5]), st.permutations(range(4)), st.sampled_from([(1, -1), (4, 6, 5), (2, -1, 10, 1)]))
def test_a_field_is_transposed_and_reshaped_as_numpy_does(lengths, axes, shape):
    field = CoordinateField.from_image_shape(lengths).reshape(lengths)
    expected = np.stack([plane.transpose(axes).reshape(shape) for plane in np.indices(lengths)[:-1] + 0.5])
    np.testing.assert_array_equal(field.transpose(axes).reshape(shape).expand_values(), expected)


@pytest.mark.parametrize("pool_size", [(32, 48), (32, 12)])
def test_a_named_layer_with_one_row_of_cells_covers_the_image(pool_size):
    image = keras.Input(SHAPE)
    model = keras.Model(image, build_brightness_score(layers.AveragePooling2D(pool_size, name="cells")(image)))
    cells = IMAGES[0].sum(axis=2).reshape(32, -1, pool_size[1]).mean(axis=(0, 2))
    assert_proportional(compute_maps(model, IMAGES[:1], layer="cells"), cv2.resize(cells[None], (48, 32))[None])
