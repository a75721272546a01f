"""The migration from format 1, and the only code that knows the names in it.

Each function takes one parsed JSON object and returns it in the current format, or unchanged if it is in that format
already. All but `migrate_record` are `object_hook`s of `json.loads`. Nothing on disk is rewritten.
"""

from typing import Any

JsonObject = dict[str, Any]

_FITTED_ATTRIBUTES = {"share_": "scan_model_weight_", "spread_": "standard_deviation_", "usual_": "mean_descriptor_"}
_THRESHOLD_NOTE = "Before relying on at_sensitivity, see its false-alarm rate in the report: run `xaimed report RUN`."


def migrate_record(record: JsonObject) -> JsonObject:
    """Return the content of run.json, `record`, in format 2. Format 1 names no component and no domain."""
    if record["format"] > 1:
        return record
    identity = record["identity"]
    if identity["slice_range"] == [0.2, 0.7]:  # the default, which is now the domain's
        identity = identity | {"slice_range": None}
    notes = [_THRESHOLD_NOTE] if record["settings"]["sensitivity"] else []
    return record | {"format": 2, "components": [], "threshold_notes": notes, "identity": identity}


def migrate_estimator(node: JsonObject) -> JsonObject:
    """Return `node` of an estimator's outline with a registered name in place of a class path."""
    if "class" not in node or not node["class"].startswith("common."):
        return node
    attributes = [[_FITTED_ATTRIBUTES.get(name, name), value] for name, value in node["fitted"]["dict"]]
    name = node["class"].rpartition(".")[2]
    return {"component": name, "version": 1, "settings": node["settings"], "fitted": {"dict": attributes}}


def migrate_layer(node: JsonObject) -> JsonObject:
    """Return `node` of a .keras file's configuration without a module path, and with the current argument names."""
    if not str(node.get("module")).startswith("common."):
        return node
    arguments = _rename_key(node["config"], "spread", "standard_deviation")
    return node | {"module": None, "version": 1, "config": arguments}


def migrate_block(node: JsonObject) -> JsonObject:
    """Return `node` of a section.json with the current names of a block's kind and fields."""
    node = _rename_key(node, "folded", "collapsed")
    return node | {"kind": "FigureBlock"} if node.get("kind") == "Picture" else node


def _rename_key(node: JsonObject, old_name: str, new_name: str) -> JsonObject:
    return {new_name if name == old_name else name: value for name, value in node.items()}
