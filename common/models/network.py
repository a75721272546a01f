"""A member built in Keras: for each branch a frozen trunk, which may be empty, and then the trainable layers."""

import functools
import math
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from common.backend import keras
from common.code_digest import compute_code_digest
from common.files import compute_digest, compute_file_digest
from common.keras_internals import list_graph_nodes, list_sublayers, seed_layers
from common.models import splitting
from common.models.layers import AverageAndMax, ClassToken, InputScaling, Summary, Tensor, TokenGrid, VisibleCells
from common.models.member import Branch, Member
from common.models.weights import get_expected_scaling, load_backbone

_POOLING = {"vector": keras.layers.GlobalAvgPool2D, "average_and_max": AverageAndMax, "map": keras.layers.Identity}


@dataclass(frozen=True)
class Chain:
    """One branch as a sequence of layers. The first `frozen_count` of them are its trunk."""

    name: str
    size: int
    steps: list[keras.Layer]
    frozen_count: int
    tap: str | None  # the name of the layer for Grad-CAM
    definition_digest: str  # of everything but the weights that determines the trunk's output

    @functools.cached_property
    def trunk(self) -> keras.Model:
        """The frozen layers as a model."""
        image = keras.Input((self.size, self.size, 3))
        return keras.Model(image, _apply_layers(self.steps[: self.frozen_count], image))

    @functools.cached_property
    def trunk_key(self) -> str:
        """The cache key of the trunk, which covers its weights."""
        weights_digest = splitting.compute_weights_digest(self.steps[: self.frozen_count])
        return compute_digest(self.definition_digest, self.trunk_shape, weights_digest)

    @property
    def trunk_shape(self) -> tuple[int, ...]:
        """The shape of the trunk's output for one image. An empty trunk outputs the image."""
        return tuple(self.trunk.outputs[0].shape[1:]) if self.frozen_count else (self.size, self.size, 3)

    @property
    def trainable_steps(self) -> list[keras.Layer]:
        """The layers after the trunk."""
        return self.steps[self.frozen_count :]

    @property
    def trains(self) -> bool:
        """Whether any layer follows the trunk."""
        return bool(self.trainable_steps)


@dataclass(frozen=True)
class Network:
    """A member's branches and the head that joins them."""

    name: str
    chains: list[Chain]
    head: keras.Model

    @functools.cached_property
    def trainable_model(self) -> keras.Model:
        """The model from the trunks' outputs to the logits and the branches' features."""
        inputs = [keras.Input(chain.trunk_shape) for chain in self.chains]
        outputs = [_apply_layers(chain.trainable_steps, x) for chain, x in zip(self.chains, inputs, strict=True)]
        return keras.Model(inputs, [self.head(outputs), _concatenate_features(outputs)])

    def build_full_model(self) -> keras.Model:
        """Return the model that a run saves, from preprocessed pixels to probabilities."""
        image = keras.Input((self.chains[0].size, self.chains[0].size, 3), name="image")
        logits = self.head([_apply_layers(chain.steps, image) for chain in self.chains])
        return keras.Model(image, keras.layers.Softmax(name="probabilities")(logits), name=self.name)


def add_feature_output(full_model: keras.Model) -> keras.Model:
    """Return a model that outputs the probabilities of the saved member `full_model`, and its branches' features."""
    head_inputs = next(node.input_tensors for node in list_graph_nodes(full_model) if node.operation.name == "head")
    return keras.Model(full_model.inputs[0], [full_model.outputs[0], _concatenate_features(head_inputs)])


def find_taps(full_model: keras.Model, names: dict[str, str | None]) -> dict[str, keras.Layer]:
    """Find the layers for Grad-CAM in a saved member.

    Args:
        full_model: The member.
        names: The layer name for each branch. The branch's last layer of that name is selected.

    Returns:
        The layer for each branch, or an empty dictionary if any branch lacks its layer.
    """
    taps = {}
    for branch, name in names.items():
        steps = [layer for layer in full_model.layers if layer.name.startswith(f"{branch}_")]
        if matches := [layer for step in steps for layer in list_sublayers(step) if layer.name == name]:
            taps[branch] = matches[-1]
    return taps if len(taps) == len(names) else {}


def build_network(member: Member, class_count: int, size: int, weights: str | None, seed: int) -> Network:
    """Build a member. A fully frozen branch is loaded once, and shared between networks.

    Args:
        member: Its branches and head.
        class_count: The number of logits.
        size: The side of the input image, in pixels.
        weights: The source of pretrained weights, as for `load_backbone`.
        seed: Initialises the trainable layers.

    Returns:
        A network whose trainable layers are new.
    """
    chains = [
        _get_frozen_chain(branch, size, weights, _compute_backbone_file_digest(branch))
        if branch.tuned_layers == 0
        else build_chain(branch, size, weights, seed)
        for branch in member.branches
    ]
    outputs = [_apply_layers(chain.trainable_steps, keras.Input(chain.trunk_shape)) for chain in chains]
    inputs = [keras.Input(output.shape[1:]) for output in outputs]
    with seed_layers(seed):
        return Network(member.name, chains, keras.Model(inputs, member.head(inputs, class_count), name="head"))


def clear_backbone_cache() -> None:
    """Release the frozen branches that `build_network` holds in memory."""
    _get_frozen_chain.cache_clear()


@functools.lru_cache(maxsize=8)
def _get_frozen_chain(branch: Branch, size: int, weights: str | None, _file_digest: str) -> Chain:
    return build_chain(branch, size, weights, seed=0)


def build_chain(branch: Branch, size: int, weights: str | None, seed: int) -> Chain:
    """Return the layers of `branch`. `size`, `weights` and `seed` are as for `build_network`."""
    backbone, name = branch.backbone, branch.backbone.name
    # Under --weights none, every fold must freeze the same random layers, so that their features can be reused.
    with seed_layers(0 if backbone.pretrained else seed):
        model = splitting.extract_feature_model(load_backbone(backbone, size, weights))
    height, width, channels = model.inputs[0].shape[1:]
    scaling = branch.scaling or get_expected_scaling(backbone, weights)

    adapters = [InputScaling(**asdict(scaling), grey=channels == 1, name=f"{name}_scaling")]
    if height and (height, width) != (size, size):
        adapters.append(keras.layers.Resizing(height, width, name=f"{name}_resizing"))
    backbone_parts = splitting.split_backbone(model, branch.tuned_layers, name)
    pooling = _build_pooling(branch, model.outputs[0].shape[1:])
    steps = adapters + backbone_parts + pooling

    frozen_count = next((index for index, step in enumerate(steps) if step.trainable_weights), len(steps))
    tap = backbone.tap or next((step.name for step in pooling if step.name.endswith("_map")), None)
    source = backbone.application, backbone.hub, _compute_backbone_file_digest(branch)
    options = scaling, size, branch.tuned_layers, branch.pooling, branch.visible
    layer_types = dict.fromkeys(type(layer) for step in steps for layer in list_sublayers(step))
    code = compute_code_digest(__name__, splitting.__name__, "common.models.weights", backbone.build, *layer_types)
    digest = compute_digest(source, options, code, keras.__version__, version("keras-hub"))
    return Chain(name, size, steps, frozen_count if frozen_count > len(adapters) else 0, tap, digest)


def _build_pooling(branch: Branch, shape: tuple[int, ...]) -> list[keras.Layer]:
    name = branch.backbone.name
    pool = _POOLING[branch.pooling](name=f"{name}_features")
    if len(shape) == 1:  # a custom backbone that pools by itself
        return [keras.layers.Reshape((1, 1, shape[0]), name=f"{name}_grid"), pool]
    grid = [TokenGrid(name=f"{name}_grid")] if len(shape) == 2 else []
    if grid and math.isqrt(shape[0]) ** 2 != shape[0]:  # the tokens include a class token
        return [ClassToken(name=pool.name)] if branch.pooling == "vector" else [*grid, pool]
    tap = functools.partial(VisibleCells, branch.visible) if branch.visible else keras.layers.Identity
    return [*grid, tap(name=f"{name}_map"), pool]


def _compute_backbone_file_digest(branch: Branch) -> str:
    return compute_file_digest(Path(branch.backbone.file)) if branch.backbone.file else ""


def _apply_layers(steps: list[keras.Layer], x: Tensor) -> Tensor:
    return functools.reduce(lambda tensor, step: step(tensor), steps, x)


def _concatenate_features(branch_outputs: list[Tensor]) -> Tensor:
    return keras.ops.concatenate([Summary()(output) for output in branch_outputs], axis=-1)
