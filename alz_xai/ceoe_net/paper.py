"""CEOE-Net's settings, members and ensemble (Section 3)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from alz_xai.ceoe_net import studies
from common.backend import keras
from common.ensembling.base import Estimator
from common.ensembling.weights import ChaoticWeights
from common.models.attention import ChannelAttention, apply_cbam, apply_residual_block
from common.models.heads import dense_layers, logits, standardise_features
from common.models.layers import Summary, Tensor
from common.models.member import Member, Pooling
from common.models.registry import UNIT, Backbone
from common.models.stft import STFTMagnitude
from common.paper import Paper, Published, Study
from common.preprocessing.augmentation import flip_randomly
from common.preprocessing.step import Preprocessing

BEST_BACKBONES = ("densenet121", "resnet50v2", "resnet152v2")
BASELINES = (
    *("densenet121", "densenet169", "densenet201", "resnet50v2", "resnet101v2", "resnet152v2"),
    *("mobilenet", "mobilenetv2", "mobilenetv3large", "vgg16", "vgg19", "inceptionv3", "xception"),
)


class CeoeNet(Paper):
    """Three backbones with attention and an STFT, averaged with weights from chaotic evolution optimisation."""

    name: ClassVar[str] = "ceoe-net"
    title: ClassVar[str] = "CEOE-Net"
    citation: ClassVar[str] = (
        "CEOE-Net: Chaotic Evolution Algorithm-Based Optimized Ensemble Framework Enhanced with "
        "Dual-Attention for Alzheimer's Diagnosis. Computer Modeling in Engineering & Sciences, 2025."
    )
    published: ClassVar[Published] = Published(
        Path(__file__).with_name("published.csv"),
        data="an unspecified set of OASIS slices (7,630 test images, two classes, split by image)",
        dataset="oasis",
        where=("Sec 4.3 (Table 2)", "Sec 4.3 (Fig 11)"),
        models={"ceoe-net": "final", **{f"{name}+ca+stft": name for name in BEST_BACKBONES}},
    )
    own_studies: ClassVar[dict[str, Study]] = studies.STUDIES
    defaults: ClassVar[dict[str, Any]] = {"domain": "brain"}

    members: tuple[str, ...] = BEST_BACKBONES
    baselines: tuple[str, ...] = BASELINES
    fusion: Literal["mean", "min", "max", "none"] = "mean"
    gamma: float = Field(0.5, gt=0)
    clahe_clip: float = Field(2.0, gt=0)
    attention: Literal["channel", "se", "cbam", "residual", "none"] = "channel"
    stft_window: int = Field(256, ge=0, title="STFT window")  # 0 omits the STFT
    hidden_units: int = Field(0, ge=0, title="Hidden units before the classifier")
    population: int = Field(100, ge=2, multiple_of=2)
    chaotic_samples: int = Field(50, ge=1)

    fast: ClassVar[dict[str, Any]] = {
        # Not the larger EfficientNet-B3: on a black background, its corner cell can outweigh the whole brain.
        "members": ("densenet121", "resnet50", "efficientnetb0"),
        "baselines": ("densenet121", "densenet201", "resnet18", "resnet50", "efficientnetb0", "efficientnetb3"),
        "hidden_units": 512,
        "epochs": 60,
        "patience": 8,
        "plateau_epochs": 3,
        "batch_size": 64,
        "learning_rate": 2e-4,
    }

    def preprocessing(self) -> Preprocessing:
        """Return the CLAHE-gamma fusion, if it is on."""
        if self.fusion == "none":
            return Preprocessing()
        return Preprocessing(
            kind="fusion", options={"details": self.fusion, "gamma": self.gamma, "clip": self.clahe_clip}
        )

    def build_members(self) -> list[Member]:
        """Return a member for each backbone, all with the same head."""
        pooling: Pooling = "map" if self.attention in ("cbam", "residual") else "average_and_max"
        schedule = self.schedule(1e-4)
        branches = [self.branch(name, tuned_layers="all", pooling=pooling, scaling=UNIT) for name in self.members]
        return [
            Member(
                branch.backbone.name,
                (branch,),
                self.apply_head,
                schedule,
                self.select_augmentation(flip_randomly, branch),
            )
            for branch in branches
        ]

    def list_study_backbones(self) -> list[Backbone]:
        """Return the baselines' backbones, if that study is selected."""
        is_selected = {"baselines", "all"} & set(self.config.studies)
        return [self.branch(name).backbone for name in self.baselines if is_selected]

    def apply_head(self, features: list[Tensor], class_count: int) -> Tensor:
        """Return `class_count` logits from `features`: attention (Section 3.6), the STFT (3.7) and the classifier."""
        attention_blocks: dict[str, Callable[[Tensor], Tensor]] = {
            "channel": ChannelAttention(),
            "se": ChannelAttention(use_max=False),
            "cbam": apply_cbam,
            "residual": apply_residual_block,
            "none": Summary(),
        }
        x = attention_blocks[self.attention](features[0])
        if self.stft_window:
            window = min(self.stft_window, x.shape[-1])
            x = keras.layers.Flatten()(STFTMagnitude(window, max(window // 2, 1))(x))
        if self.hidden_units:
            x = dense_layers(standardise_features(x), [(self.hidden_units, 0.3)])
        return logits(x, class_count)

    def build_ensembles(self, classes: list[str]) -> dict[str, Estimator]:
        """Return the weighted average. It does not depend on `classes`."""
        return {"ceo-weighted": ChaoticWeights(self.population, self.chaotic_samples, self.config.seed)}

    def departures(self) -> list[str]:
        """Return the differences from the paper recipe."""
        note = "ResNet50 and EfficientNet-B0 replace ResNet50V2 and ResNet152V2."
        return super().departures() + ([note] if self.members == self.fast["members"] else [])

    def method(self) -> list[str]:
        """Return the sentences for the methods paragraph."""
        fusion = ["Each image was fused with its CLAHE and gamma-corrected copies in the wavelet domain."]
        attention = [f"{self.attention} attention"] if self.attention != "none" else []
        stft = ["a short-time Fourier transform along the channels"] if self.stft_window else []
        parts = [*attention, "global average pooling", *stft]
        return [
            *(fusion if self.fusion != "none" else []),
            f"Each member was a backbone followed by {', '.join(parts)} and a classifier.",
            "The members' probabilities were averaged with weights that chaotic evolution optimisation "
            "found on the held-out images.",
        ]
