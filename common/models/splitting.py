"""Splitting a backbone into its frozen part and its trainable part."""

import hashlib

from common.backend import keras
from common.keras_internals import list_graph_nodes
from common.models.layers import ClassTokenAndPositions, Tensor


def extract_feature_model(model: keras.Model) -> keras.Model:
    """Return the part of `model` from one image to its last feature map or tokens, without any classifier."""
    if type(model).__name__ == "ViTBackbone":
        return _unroll_vit(model)
    if any(type(layer).__module__.startswith("keras_hub") for layer in model.layers):
        # keras-hub's custom layers, such as Swin's, can be saved only as part of their backbone.
        image = keras.Input(model.inputs[0].shape[1:])
        return keras.Model(image, model(keras.tree.map_structure(lambda _: image, model.input)))
    feature_maps = [tensor for tensor in [*_find_cut_points(model), model.outputs[0]] if len(tensor.shape) > 2]
    return keras.Model(model.inputs[0], feature_maps[-1] if feature_maps else model.outputs[0])


def split_backbone(model: keras.Model, tuned_layers: int | str, name: str) -> list[keras.Model]:
    """Freeze a backbone except for its last layers, and split it at the last frozen tensor that no connection skips.

    Args:
        model: The backbone. The `trainable` flags of its layers are set.
        tuned_layers: The number of layers to train, or "all".
        name: The prefix of the parts' names.

    Returns:
        The frozen part and then the trainable part, or one model if there is nothing to split.
    """
    is_wrapper = len(model.layers) == 2 and isinstance(model.layers[1], keras.Model)
    layers = model.layers[1].layers if is_wrapper else model.layers
    tuned_count = len(layers) if tuned_layers == "all" else int(tuned_layers)
    model.trainable = tuned_count > 0
    for index, layer in enumerate(reversed(layers)):
        layer.trainable = index < tuned_count
    start, end = model.inputs[0], model.outputs[0]
    cuts = _find_cut_points(model, while_frozen=True) if model.trainable_weights and tuned_count < len(layers) else []
    if not cuts:
        return [keras.Model(start, end, name=f"{name}_tuned" if model.trainable_weights else f"{name}_frozen")]
    return [keras.Model(start, cuts[-1], name=f"{name}_frozen"), keras.Model(cuts[-1], end, name=f"{name}_tuned")]


def compute_weights_digest(layers: list[keras.Layer]) -> str:
    """Return a digest of the values of all weights in `layers`."""
    digest = hashlib.sha256()
    for weight in (weight for layer in layers for weight in layer.weights):
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:32]


def _find_cut_points(model: keras.Model, while_frozen: bool = False) -> list[Tensor]:
    """Return the tensors that no connection skips, in topological order."""
    nodes = list_graph_nodes(model)
    last_use = {id(tensor): index for index, node in enumerate(nodes) for tensor in node.input_tensors}
    cuts, furthest_use = [], 0
    for index, node in enumerate(nodes):
        if while_frozen and getattr(node.operation, "trainable_weights", None):
            break
        if node.input_tensors and furthest_use <= index and len(node.outputs) == 1:
            cuts.append(node.outputs[0])
        furthest_use = max(furthest_use, *(last_use.get(id(tensor), 0) for tensor in node.outputs))
    return cuts


def _unroll_vit(vit: keras.Model) -> keras.Model:
    """Rebuild keras-hub's ViT with a layer per block. Its encoder is one layer, which cannot be split."""
    embedding, encoder = vit.layers[1:]
    image = keras.Input(vit.inputs[0].shape[1:])
    x = keras.layers.Reshape((embedding.num_patches, embedding.hidden_dim))(embedding.patch_embedding(image))
    x = (positions := ClassTokenAndPositions())(x)
    positions.set_weights([embedding.class_token.numpy(), embedding.position_embedding.embeddings.numpy()[None]])
    for block in encoder.encoder_layers:
        tokens = keras.Input(x.shape[1:])
        normalised = block.layer_norm_1(tokens)
        attended = keras.layers.Add()([tokens, block.mha(normalised, normalised)])
        mlp_output = block.mlp.dense_2(block.mlp.dense_1(block.layer_norm_2(attended)))
        x = keras.Model(tokens, keras.layers.Add()([attended, mlp_output]), name=block.name)(x)
    return keras.Model(image, encoder.layer_norm(x))
