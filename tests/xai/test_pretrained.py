"""ImageNet classifiers, on the photographs that come with scikit-image and scikit-learn."""

from types import SimpleNamespace

import cv2
import keras_hub
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from skimage import data
from sklearn.datasets import load_sample_image

from common.backend import keras
from common.xai.deletion import compute_curve_areas, generate_random_map
from common.xai.explain import explain_model
from tests.xai.toys import apply_average_pooling, layers

pytestmark = pytest.mark.pretrained

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MODELS = {  # the name of the head's weights, the pooling, and the mean and standard deviation of the input
    "timm/resnet50.tv_in1k": ("fc", apply_average_pooling, IMAGENET),
    "google/vit-base-patch16-224": ("classifier", lambda tokens: tokens[:, 0], ((0.5,) * 3, (0.5,) * 3)),
    "microsoft/swin-tiny-patch4-window7-224": ("classifier", apply_average_pooling, IMAGENET),
}
EGYPTIAN_CAT, ESPRESSO, DAISY = 285, 967, 985


def build_imagenet_classifier(name):
    head_name, pool, (mean, standard_deviation) = MODELS[name]
    images, head = keras.Input((224, 224, 3)), layers.Dense(1000, "softmax")
    scaled = layers.Rescaling(1 / (255 * np.array(standard_deviation)), -np.divide(mean, standard_deviation))(images)
    model = keras.Model(images, head(pool(keras_hub.models.Backbone.from_preset(f"hf://{name}")(scaled))))
    with safe_open(hf_hub_download(name, "model.safetensors"), "np") as file:
        head.set_weights([file.get_tensor(f"{head_name}.weight").T, file.get_tensor(f"{head_name}.bias")])
    return model


def create_collage():
    """A cat, a cup, a flower and a temple, so that each is small and off the centre."""
    parts = [data.chelsea(), data.coffee(), load_sample_image("flower.jpg"), load_sample_image("china.jpg")]
    a, b, c, d = (cv2.resize(part, (112, 112), interpolation=cv2.INTER_AREA) for part in parts)
    return np.vstack([np.hstack([a, b]), np.hstack([c, d])])


@pytest.mark.parametrize("name", MODELS)
def test_gradcam_finds_each_object_and_beats_random_maps_on_deletion(name):
    model, image, targets = build_imagenet_classifier(name), create_collage(), [EGYPTIAN_CAT, ESPRESSO, DAISY]
    maps = explain_model(model, np.stack([image] * len(targets)), target=targets).maps
    by_quarter = maps.reshape(-1, 2, 112, 2, 112).sum(axis=(2, 4)).reshape(-1, 4)
    assert by_quarter.argmax(axis=1).tolist() == [0, 1, 2]

    system = SimpleNamespace(predict_probabilities=lambda images, models: {name: model.predict_on_batch(images)})
    anatomy, generator = np.ones(image.shape[:2], bool), np.random.default_rng(0)
    random_maps = [generate_random_map(anatomy, generator) for _ in range(2)]

    def compute_deletion(values):
        return compute_curve_areas(system, [name], image, anatomy, values, random_maps[0])[name][0]

    random_deletion = np.mean([compute_deletion(random_map) for random_map in random_maps], axis=0)
    for values, target in zip(maps[:2], targets, strict=False):  # the daisy is too unlikely to lose much
        deletion = compute_deletion(values)[target]
        print(f"{name}, class {target}: {deletion:.3f} against {random_deletion[target]:.3f} for random maps")
        assert deletion < random_deletion[target]
