"""The taps: which layer calls Grad-CAM reads, and where their outputs lie on the image."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from common.backend import keras, tf
from common.errors import InputError
from common.xai.placement import Placement, fit_placement
from common.xai.recording import Call, find_sources, find_upstream
from common.xai.tracking import CoordinateTracker

METHOD_HINT = "method='saliency', 'occlusion' or 'lime'"


def infer_taps(tracker: CoordinateTracker, output: tf.Tensor, calls: list[Call]) -> dict[str, Call]:
    """Find the last layer of each branch whose output is a spatial feature map.

    Args:
        tracker: The image coordinates of the graph's tensors.
        output: The classifier's output.
        calls: The layer calls, in order of completion.

    Returns:
        The calls by branch name.
    """
    innermost_calls = {call.output.name: call for call in reversed(calls)}

    def is_feature_map(tensor: tf.Tensor) -> bool:
        if tensor.name not in innermost_calls:
            return False
        has_positions = any(field.position_count > 1 for field in tracker.get_fields(tensor)[:1])
        if tensor.shape.rank == len(tracker.image_size) + 2:  # if it cannot be located, Grad-CAM is refused
            return has_positions or (tensor.name in tracker.failures and tensor.shape[1:-1].num_elements() != 1)
        return has_positions and fit_placement(tracker.get_fields(tensor), tracker.image_size) is not None

    # A path through integers carries only a shape, and is no branch.
    ends = find_sources([output], lambda tensor: not tensor.dtype.is_floating or is_feature_map(tensor))
    end_names = {tensor.name for tensor in ends if tensor.dtype.is_floating}
    taps = [call for call in reversed(innermost_calls.values()) if call.output.name in end_names]
    return _group_by_branch([_find_tap_before_attention(tap, calls, tracker) for tap in taps])


def locate_tap(tracker: CoordinateTracker, tap: Call) -> Placement:
    """Return where `tracker` locates the output of `tap` on the image, or raise InputError with the reason."""
    if placement := fit_placement(tracker.get_fields(tap.output), tracker.image_size):
        return placement
    reason = "it is pooled, or is not one regular grid over the image"
    if operation := tracker.failures.get(tap.output.name):
        reason = f"pixel positions cannot be tracked through the operation {operation}"
    raise InputError(f"layer={tap.name!r} has no spatial feature map: {reason}. Pass an earlier one, or {METHOD_HINT}.")


def find_named_taps(layers: Any, calls: list[Call]) -> dict[str, Call]:
    """Return by branch the `calls` of `layers`: a layer or its name, a list of those, or a dict of them by branch."""
    if not isinstance(layers, Mapping):
        return _group_by_branch([call for layer in keras.tree.flatten(layers) for call in _find_calls(layer, calls)])
    taps = {}
    for branch, layer in layers.items():
        taps[branch], *others = _find_calls(layer, calls)
        if others:
            raise InputError(f"layer={taps[branch].name!r} runs in several branches. Pass it alone or in a list.")
    return taps


def _find_tap_before_attention(tap: Call, calls: list[Call], tracker: CoordinateTracker) -> Call:
    """A ViT's head reads only its class token, so patch tokens matter only up to the last attention."""
    placement = tap.output.shape.rank == 3 and fit_placement(tracker.get_fields(tap.output), tracker.image_size)
    if not (placement and placement.extra_token_count):
        return tap
    upstream = find_upstream(find_sources([tap.output], lambda tensor: tensor.op.type == "Softmax"))
    candidates = [c for c in calls if c.output.name in upstream and c.output.shape[1:] == tap.output.shape[1:]]
    normalisations = [call for call in candidates if issubclass(call.layer_type, keras.layers.LayerNormalization)]
    return (normalisations or candidates or [tap])[-1]


def _find_calls(layer: keras.Layer | str, calls: list[Call]) -> list[Call]:
    """Return each call of `layer`, or of the layers with that name, that feeds no other: one for each branch.

    Twin backbones have the same layer names, and a shared backbone runs once for each view.
    """
    name = getattr(layer, "name", layer)
    matches = [c for c in calls if (c.name == layer if isinstance(layer, str) else c.layer_id == id(layer))]
    if not matches:
        raise InputError(f"The model runs no layer {name!r}. See its summary(expand_nested=True), or pass layer=None.")
    matches = list({call.output.name: call for call in matches}.values())
    upstream = find_upstream(tensor for call in matches for tensor in call.output.op.inputs)
    last_calls = [call for call in matches if call.output.name not in upstream]
    if {call.layer_id for call in matches} != {call.layer_id for call in last_calls}:
        raise InputError(f"layer={name!r} names several layers of one branch. Pass the layer object instead.")
    return last_calls


def _group_by_branch(taps: list[Call]) -> dict[str, Call]:
    backbone_counts, by_branch = Counter(tap.backbone for tap in taps), dict[str, Call]()
    for tap in taps:
        name = tap.backbone if tap.backbone and backbone_counts[tap.backbone] == 1 else tap.name
        by_branch[f"{name} {len(by_branch) + 1}" if name in by_branch else name] = tap
    return by_branch
