"""The table of backbones: the source of each one's weights, and the input that they expect."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from common.backend import keras
from common.errors import InputError, create_unknown_name_error
from common.models import small


@dataclass(frozen=True)
class Scaling:
    """Pixels from 0 to 255 become (pixel - mean) / standard_deviation per channel, in BGR order if `blue_first`."""

    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    standard_deviation: tuple[float, ...] = (1.0, 1.0, 1.0)
    blue_first: bool = False


RAW = Scaling()
UNIT = Scaling(standard_deviation=(255.0,) * 3)
CENTRED = Scaling((127.5,) * 3, (127.5,) * 3)
IMAGENET = Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
CAFFE = Scaling((103.939, 116.779, 123.68), blue_first=True)


@dataclass(frozen=True)
class Backbone:
    """A network without its classifier. It has exactly one of `application`, `hub`, `file` and `build`."""

    name: str
    scaling: Scaling | None  # None: read it from the repository
    application: str | None = None  # a function of keras.applications
    hub: str | None = None  # a Hugging Face repository that keras-hub can load
    file: str | None = None  # a .keras file of the user's
    build: Callable[[int], keras.Model] | None = None  # builds an untrained network for an image size
    tap: str | None = None  # Grad-CAM reads the last layer of this name; None means the final feature map

    @property
    def pretrained(self) -> bool:
        """Whether the backbone has trained weights to load."""
        return self.build is None


BACKBONES = [
    Backbone("densenet121", IMAGENET, application="DenseNet121"),
    Backbone("densenet169", IMAGENET, application="DenseNet169"),
    Backbone("densenet201", IMAGENET, application="DenseNet201"),
    Backbone("efficientnetb0", RAW, application="EfficientNetB0"),
    Backbone("efficientnetb3", RAW, application="EfficientNetB3"),
    Backbone("inceptionv3", CENTRED, application="InceptionV3"),
    Backbone("mobilenet", CENTRED, application="MobileNet"),
    Backbone("mobilenetv2", CENTRED, application="MobileNetV2"),
    Backbone("mobilenetv3large", RAW, application="MobileNetV3Large"),
    Backbone("resnet50", CAFFE, application="ResNet50"),
    Backbone("resnet50v2", CENTRED, application="ResNet50V2"),
    Backbone("resnet101v2", CENTRED, application="ResNet101V2"),
    Backbone("resnet152v2", CENTRED, application="ResNet152V2"),
    Backbone("vgg16", CAFFE, application="VGG16"),
    Backbone("vgg19", CAFFE, application="VGG19"),
    Backbone("xception", CENTRED, application="Xception"),
    Backbone("densenet121", IMAGENET, hub="timm/densenet121.tv_in1k"),
    Backbone("densenet201", IMAGENET, hub="timm/densenet201.tv_in1k"),
    Backbone("efficientnetb0", IMAGENET, hub="timm/efficientnet_b0.ra_in1k"),
    Backbone("efficientnetb3", IMAGENET, hub="timm/efficientnet_b3.ra2_in1k"),
    Backbone("resnet18", IMAGENET, hub="timm/resnet18.a1_in1k"),
    Backbone("resnet50", IMAGENET, hub="timm/resnet50.tv_in1k"),
    Backbone("swin-t", IMAGENET, hub="microsoft/swin-tiny-patch4-window7-224"),
    # Only the class token is read from a ViT's last layer, so a map of that layer would be zero.
    Backbone("vit-b16", CENTRED, hub="google/vit-base-patch16-224", tap="ln_1"),
    Backbone("dinov2-small", IMAGENET, hub="facebook/dinov2-small", tap="norm1"),
    Backbone("tiny-plain", CENTRED, build=small.build_sequential),
    Backbone("tiny-residual", CENTRED, build=small.build_residual),
    Backbone("tiny-dense", CENTRED, build=small.build_dense),
]


def find_backbone(name: str, *, prefer_hub: bool) -> Backbone:
    """Resolve the name of a backbone.

    Args:
        name: A name in `BACKBONES`, in any case and punctuation, `hf://ORGANISATION/NAME`, or a `.keras` file's path.
        prefer_hub: Whether to select Hugging Face's weights where keras.applications has the same architecture.

    Returns:
        The backbone.

    Raises:
        InputError: If `name` is unknown, or its file does not exist.
    """
    if name.startswith("hf://"):
        repository = name.removeprefix("hf://")
        registered = (backbone for backbone in BACKBONES if backbone.hub == repository)
        return next(registered, Backbone(_sanitise_name(repository.rpartition("/")[2]), None, hub=repository))
    if name.lower().endswith(".keras"):
        if not (path := Path(name).expanduser()).is_file():
            raise InputError(f"members must name existing .keras files; {name} is not a file.")
        return Backbone(_sanitise_name(path.stem), RAW, file=str(path))
    matches = [backbone for backbone in BACKBONES if _normalise_name(backbone.name) == _normalise_name(name)]
    if not matches:
        raise create_unknown_name_error("member", name, {backbone.name for backbone in BACKBONES})
    return max(matches, key=lambda backbone: bool(backbone.hub) == prefer_hub)


def _normalise_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _sanitise_name(name: str) -> str:
    """Return a form of `name` that is valid for a file and for a Keras layer."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "member"
