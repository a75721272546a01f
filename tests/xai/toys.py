"""Small models whose evidence is known, and a run made of them."""

import cv2
import keras_hub
import numpy as np

from common.backend import keras
from common.ensembling.voting import HardVote
from common.preprocessing.anatomy import compute_anatomy_masks
from common.preprocessing.step import Preprocessing

layers = keras.layers
SIZE = 48
CLASSES = ["red", "green", "blue"]


def generate_images(count=3, shape=(32, 48, 3), seed=0):
    """Return `count` smooth random images of `shape`, from 0 to 1, drawn with `seed`."""
    coarse = np.random.default_rng(seed).random((count, 6, 6, shape[2]), np.float32)
    return np.stack([cv2.resize(image, shape[1::-1]).reshape(shape) for image in coarse])


def generate_spot_images(labels, seed=0, size=SIZE):
    """Return grey discs of `size` with an off-centre square in the colour of each of `labels`, and the squares' masks.

    `seed` determines the positions and the texture.
    """
    generator = np.random.default_rng(seed)
    disc = cv2.circle(np.zeros((size, size), np.uint8), (size // 2, size // 2), size * 11 // 24, 1, -1)
    images = (generator.integers(90, 110, (len(labels), size, size, 1)) * disc[..., None]).repeat(3, axis=3)
    masks = np.zeros(images.shape[:3], bool)
    for image, mask, label in zip(images, masks, labels, strict=True):
        top, left = generator.choice([size * 5 // 24, size * 14 // 24], 2)
        mask[top : top + size * 5 // 24, left : left + size * 5 // 24] = True
        image[mask, label] = 250
    return images.astype(np.uint8), masks


def build_colour_model(gain=60.0, channels=(0, 1, 2), shape=(SIZE, SIZE, 3), activation="softmax"):
    """Return a model whose logits, before `activation`, are `gain` times the amount of each colour in `channels`.

    It takes images of `shape`, from 0 to 255.
    """
    excess = layers.Conv2D(3, 1, activation="relu")
    head = layers.Dense(3, activation=activation, use_bias=False)
    pooling = [layers.AveragePooling2D(4), layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input(shape), excess, *pooling, head])
    excess.set_weights([(1.5 * np.eye(3) - 0.5)[None, None] / 150, np.full(3, -0.05)])
    head.set_weights([gain * np.diag(np.isin(range(3), channels))])
    return model


def build_backbone(shape=(32, 48, 3), name="backbone"):
    """Return a small CNN called `name` for images of `shape`."""
    images = keras.Input(shape)
    x = layers.Conv2D(8, 3, padding="same", activation="relu")(images)
    x = layers.BatchNormalization()(layers.MaxPooling2D()(x))
    return keras.Model(images, layers.Conv2D(8, 3, strides=2, activation="relu", name="last")(x), name=name)


def build_classifier(*bases, shape=(32, 48, 3), classes=3, activation="softmax", pool=None):
    """Return a model for images of `shape`: nested `bases`, each through `pool`, then `classes` with `activation`."""
    images = keras.Input(shape)
    pooled = [(pool or apply_average_pooling)(base(images)) for base in bases or [build_backbone(shape)]]
    x = layers.Dropout(0.5)(layers.Concatenate()(pooled) if len(pooled) > 1 else pooled[0])
    return keras.Model(images, layers.Dense(classes, activation=activation)(x))


def apply_average_pooling(x):
    """Return the global mean of `x`, a feature map or a sequence of tokens."""
    return (layers.GlobalAveragePooling2D if len(x.shape) == 4 else layers.GlobalAveragePooling1D)()(x)


def build_vit(shape=(32, 48, 3)):
    """Return a tiny ViT backbone for images of `shape`."""
    return keras_hub.models.ViTBackbone(shape, 8, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=16, name="vit")


def build_swin(shape=(32, 48, 3)):
    """Return a tiny Swin backbone for images of `shape`."""
    return keras_hub.models.SwinTransformerBackbone(shape, 8, (1, 1), (2, 2), window_size=2, name="swin")


class WeightedAverage:
    def __init__(self, *weights):
        self.weights = np.array(weights)

    def predict_proba(self, X):
        return self.weights @ X

    def sensitivity(self, X, targets):
        return np.tile(self.weights, (len(X), 1))


class ToyRun:
    """Members under a vote and `final`, by default their mean. It counts the images that it predicts."""

    classes, size = CLASSES, SIZE

    def __init__(self, networks, final=None, prepare=lambda images: images):
        self.networks, self.prepare, self.prediction_count = networks, prepare, 0
        vote = HardVote().fit(np.full((3, len(networks), 3), 1 / 3), [0, 1, 2])
        self.combiners = {"final": final or WeightedAverage(*[1 / len(networks)] * len(networks)), "vote": vote}
        self.members, self.ensembles = list(networks), list(self.combiners)

    def predict_members(self, images):
        prepared = self.prepare(images).astype(np.float32)
        return np.stack([network.predict_on_batch(prepared) for network in self.networks.values()], axis=1)

    def predict_probabilities(self, images, models=None):
        assert images.dtype == np.uint8
        self.prediction_count += len(images)
        X = self.predict_members(images)
        ensembles = {name: combiner.predict_proba(X) for name, combiner in self.combiners.items()}
        return dict(zip(self.members, X.swapaxes(0, 1), strict=True)) | ensembles

    def copy_with_precision(self, precision):
        return self

    def compute_sensitivity(self, ensemble, images, targets):
        slopes = self.combiners[ensemble].sensitivity(self.predict_members(images), targets)
        return dict(zip(self.members, slopes.T, strict=True))

    def network(self, member):
        return self.networks[member]

    def get_taps(self, member):
        return {}

    def compute_visible_mask(self, size):
        return self.prepare.compute_visible_mask(size) if isinstance(self.prepare, Preprocessing) else None

    def find_anatomy(self, images):
        return compute_anatomy_masks(images)

    def prepare_for_display(self, image):
        return image


def compute_correlation(a, b):
    """Return the Pearson correlation of the elements of `a` and `b`."""
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def are_peaks_in_masks(maps, masks):
    """Return whether the maximum of each of `maps` lies inside its entry of `masks`."""
    return all(mask.flat[values.argmax()] for values, mask in zip(maps, masks, strict=True))
