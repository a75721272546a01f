"""Finding a backbone's pretrained weights, online or in a directory, and loading the network with them."""

import shutil
import warnings
from pathlib import Path

import huggingface_hub

from common.backend import keras
from common.console import print_message
from common.errors import InputError, summarise_error
from common.files import create_path_atomically, read_json
from common.models.registry import Backbone, Scaling

RANDOM_WEIGHTS = "none"


def load_backbone(backbone: Backbone, size: int, weights: str | None) -> keras.Model:
    """Build a backbone and load its weights.

    Args:
        backbone: The backbone.
        size: The side of the input image, in pixels. Some backbones have a fixed size, which they keep.
        weights: A directory that `save_weights` wrote to, "none" for random weights, or None to download them.

    Returns:
        The network.

    Raises:
        InputError: If the weights are missing or cannot be loaded.
    """
    if backbone.build:
        return backbone.build(size)
    try:
        if backbone.file:
            return keras.saving.load_model(backbone.file, compile=False)
        return (_load_from_hub if backbone.hub else _load_application)(backbone, size, weights)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # keras.applications reports a failed download as a bare Exception
        cause = f"{describe_weights_source(backbone, weights)} ({summarise_error(error)})"
        hint = "Check the file" if backbone.file else "Offline, use `xaimed download PAPER --out DIR` and --weights DIR"
        raise InputError(f"Cannot load {backbone.name} from {cause}. {hint}.") from error


def describe_weights_source(backbone: Backbone, weights: str | None) -> str:
    """Return a phrase that names where `load_backbone` reads `backbone` from, for this value of `weights`."""
    if backbone.file:
        return f"the file {Path(backbone.file).name}"
    if backbone.build or weights == RANDOM_WEIGHTS:
        return "random initial weights"
    if weights:
        return f"{_get_weights_path(backbone, weights).name} in the weights directory"
    return f"hf://{backbone.hub}" if backbone.hub else f"keras.applications.{backbone.application}, ImageNet"


def get_expected_scaling(backbone: Backbone, weights: str | None) -> Scaling:
    """Return the input scaling of `backbone`, from the registry or else from its repository under `weights`."""
    if backbone.scaling:
        return backbone.scaling
    directory = _fetch_hub_directory(backbone, weights)
    timm_config = read_json(directory / "config.json").get("pretrained_cfg")
    config, prefix = (timm_config, "") if timm_config else (read_json(directory / "preprocessor_config.json"), "image_")
    mean, standard_deviation = (tuple(255 * value for value in config[prefix + key]) for key in ("mean", "std"))
    return Scaling(mean, standard_deviation)


def save_weights(backbone: Backbone, directory: Path) -> None:
    """Download the pretrained weights of `backbone`, if it has any, to where `load_backbone` reads `directory`."""
    if not (backbone.hub or backbone.application):
        return
    if (path := _get_weights_path(backbone, str(directory))).exists():
        print_message(f"{path} exists, and is not overwritten. Remove it to download it again.")
        return
    model = load_backbone(backbone, 224, None)
    with create_path_atomically(path) as temporary_path:
        if backbone.hub:
            shutil.copytree(_fetch_hub_directory(backbone, None), temporary_path)
        else:
            model.save_weights(temporary_path)


def _get_weights_path(backbone: Backbone, directory: str) -> Path:
    name = backbone.hub.replace("/", "--") if backbone.hub else f"{backbone.name}.weights.h5"
    return Path(directory).expanduser() / name


def _require_weights_path(backbone: Backbone, directory: str) -> Path:
    if not (path := _get_weights_path(backbone, directory)).exists():
        hint = f"Run `xaimed download PAPER --out {directory}` with the same --recipe and --members."
        raise InputError(f"No weights for {backbone.name}: {path} is missing. {hint}")
    return path


def _load_application(backbone: Backbone, size: int, weights: str | None) -> keras.Model:
    build = getattr(keras.applications, str(backbone.application))
    source = None if weights == RANDOM_WEIGHTS else _require_weights_path(backbone, weights) if weights else "imagenet"
    with warnings.catch_warnings(action="ignore"):  # MobileNets warn about any size but their default
        return build(include_top=False, weights=source and str(source), input_shape=(size, size, 3))


def _load_from_hub(backbone: Backbone, size: int, weights: str | None) -> keras.Model:
    import keras_hub

    directory = _fetch_hub_directory(backbone, weights)
    config = read_json(directory / "config.json")
    # ViT and Swin keep the size that their position embeddings and windows were built for.
    is_resizable = "architecture" in config or config.get("model_type") == "dinov2"
    options = {"image_shape": (side := size - size % config.get("patch_size", 1), side, 3)} if is_resizable else {}
    return keras_hub.models.Backbone.from_preset(str(directory), load_weights=weights != RANDOM_WEIGHTS, **options)


def _fetch_hub_directory(backbone: Backbone, weights: str | None) -> Path:
    if weights not in (None, RANDOM_WEIGHTS):
        return _require_weights_path(backbone, str(weights))
    config_path = _fetch_hub_file(backbone, "config.json")
    if weights != RANDOM_WEIGHTS:
        _fetch_hub_file(backbone, "model.safetensors")
    if backbone.scaling is None and "pretrained_cfg" not in read_json(config_path):
        _fetch_hub_file(backbone, "preprocessor_config.json")
    return config_path.parent


def _fetch_hub_file(backbone: Backbone, name: str) -> Path:
    """Return the local path of the file `name`. No connection is opened if it is in Hugging Face's cache."""
    cached = huggingface_hub.try_to_load_from_cache(str(backbone.hub), name)
    return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(str(backbone.hub), name))
