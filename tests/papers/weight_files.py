"""Weights in the layout of `xaimed download`, for the members whose real ones a test should not fetch."""

import keras_hub

from common.backend import keras
from common.models.registry import find_backbone


def write_weights(directory, names):
    keras.utils.set_random_seed(0)
    for name in names:
        if name == "vit-b16":
            vit = keras_hub.models.ViTBackbone(
                (224, 224, 3), 16, num_layers=12, num_heads=12, hidden_dim=768, mlp_dim=3072
            )
            vit.save_to_preset(directory / "google--vit-base-patch16-224")
        elif name != "cnn":
            build = getattr(keras.applications, find_backbone(name, prefer_hub=False).application)
            build(include_top=False, weights=None, input_shape=(224, 224, 3)).save_weights(
                directory / f"{name}.weights.h5"
            )
    return str(directory)
