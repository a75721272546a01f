"""Members as .keras files that refer to each custom layer by its registered name and version."""

import json
import tempfile
import zipfile
from pathlib import Path

from common.backend import keras
from common.components import KERAS_PACKAGE, Component, find_component, identify_component
from common.errors import InputError, summarise_error
from common.files import report_damaged_file
from common.keras_internals import list_sublayers
from common.migration import JsonObject, migrate_layer

_LIBRARY_PACKAGES = ("keras", "keras_hub", "keras_cv", "builtins")
_CONFIG_NAME = "config.json"


def list_layer_components(model: keras.Model) -> list[Component]:
    """Return the registration of each layer class in `model` that is not a library's."""
    layer_classes = dict.fromkeys(map(type, list_sublayers(model)))
    return [identify_component(layer_class) for layer_class in layer_classes if _is_custom(layer_class.__module__)]


def save_network(model: keras.Model, path: Path) -> None:
    """Write `model` to the .keras file at `path`, without the module paths of its custom layers."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as name, zipfile.ZipFile(path, "w") as archive:
        model.save(name, zipped=False)
        _write_config(json.loads(Path(name, _CONFIG_NAME).read_bytes(), object_hook=_replace_module_path), name)
        for file in sorted(Path(name).rglob("*.*")):
            archive.write(file, file.relative_to(name))


def load_network(path: Path) -> keras.Model:
    """Return the model in the .keras file at `path`. Keras's safe mode refuses a file that holds code."""
    with report_damaged_file(path), zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as name:
        config_text = archive.read(_CONFIG_NAME)
        config = json.loads(config_text, object_hook=lambda node: _require_component(migrate_layer(node)))
        if is_migrated := config != json.loads(config_text):
            archive.extractall(name)
            _write_config(config, name)
        try:
            return keras.saving.load_model(name if is_migrated else path, compile=False, safe_mode=True)
        except (ValueError, TypeError) as error:
            raise InputError(f"Cannot load {path} ({summarise_error(error)}).") from error


def _is_custom(module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARY_PACKAGES


def _get_component_name(node: JsonObject) -> str:
    return node["registered_name"].removeprefix(f"{KERAS_PACKAGE}>")


def _replace_module_path(node: JsonObject) -> JsonObject:
    if ">" not in str(node.get("registered_name")) or not _is_custom(node["module"] or ""):
        return node
    return node | {"module": None, "version": find_component(_get_component_name(node)).version}


def _require_component(node: JsonObject) -> JsonObject:
    if "registered_name" in node and "version" in node:
        find_component(_get_component_name(node), node["version"])
    return node


def _write_config(config: JsonObject, directory: str) -> None:
    Path(directory, _CONFIG_NAME).write_text(json.dumps(config), encoding="utf-8")
