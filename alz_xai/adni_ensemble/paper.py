"""The ADNI ensemble's settings, members and two ensembles (Algorithm 1, Section 3)."""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from alz_xai.adni_ensemble.networks import CNN_TAP, DESIGNS, Design, build_custom_cnn, count_cnn_blocks
from common.ensembling.base import Estimator
from common.ensembling.stacking import LogisticStack
from common.ensembling.voting import HardVote
from common.models.heads import logits, standardise_features
from common.models.layers import Tensor
from common.models.member import Branch, Member
from common.models.registry import UNIT, Backbone
from common.paper import Paper, Published


class AdniEnsemble(Paper):
    """A custom CNN and six pretrained networks, joined by a vote and by stacking."""

    name: ClassVar[str] = "adni-ensemble"
    title: ClassVar[str] = "The ADNI ensemble"
    citation: ClassVar[str] = (
        "Explainable MRI-Based Ensemble Learnable Architecture for Alzheimer's Disease Detection. "
        "Algorithms 18(3):163, 2025."
    )
    published: ClassVar[Published] = Published(
        Path(__file__).with_name("published.csv"),
        data="21,976 ADNI DICOM images (CN, MCI and AD, split by image)",
        dataset="adni",
        where=("Table 1", "Table 2"),
        models={"stacking": "final"},
    )
    defaults: ClassVar[dict[str, Any]] = {"domain": "brain", "test_fraction": 0.1}

    members: tuple[str, ...] = tuple(DESIGNS)
    epochs: int = Field(1000, ge=1)
    batch_size: int = Field(128, ge=1)
    patience: int | None = Field(3, ge=1)
    standardise: bool = Field(False, title="Standardising of pretrained features before each head")
    cnn_width: int = Field(32, ge=1, title="Filters in the custom CNN's first block")
    cnn_shrink: int = Field(1, ge=1, le=4, title="Factor by which the custom CNN's image is made smaller")

    fast: ClassVar[dict[str, Any]] = {
        "members": ("cnn", "efficientnetb3", "resnet50", "efficientnetb0", "densenet201", "vit-b16"),
        "cnn_width": 16,
        "cnn_shrink": 4,
        "epochs": 60,
        "patience": 6,
        "plateau_epochs": 3,
        "standardise": True,
        "learning_rate": 1e-3,
    }

    def branch(self, name: str, **options: Any) -> Branch:
        """Return the branch called `name`, under `options`. The name `cnn` is the paper's own network."""
        if name != "cnn":
            return super().branch(name, **options)
        build = partial(build_custom_cnn, width=self.cnn_width, shrink=self.cnn_shrink)
        # Naming only the blocks as trainable lets the shrinking be done once per image.
        layers = 2 * count_cnn_blocks(self.image_size // self.cnn_shrink)
        return Branch(Backbone("cnn", UNIT, build=build, tap=CNN_TAP), layers, "map")

    def build_members(self) -> list[Member]:
        """Return a member for each name, with the head and schedule of its design."""
        members = []
        for name in self.members:
            design = DESIGNS.get(self.branch(name).backbone.name, Design())
            # Every member gets pixels / 255, as published. That is the likely cause of EfficientNet's 41%.
            branch = self.branch(name, tuned_layers=design.tuned_layers, scaling=UNIT)
            schedule = self.schedule(
                design.learning_rate, optimizer=design.optimizer, monitor=design.monitor, plateau=design.plateau
            )
            head = partial(_apply_head, design, self.standardise and name != "cnn")
            members.append(Member(branch.backbone.name, (branch,), head, schedule))
        return members

    def build_ensembles(self, classes: list[str]) -> dict[str, Estimator]:
        """Return the vote and the stack. They do not depend on `classes`."""
        return {"hard-voting": HardVote(), "stacking": LogisticStack()}

    def departures(self) -> list[str]:
        """Return the differences from the paper recipe."""
        note = "EfficientNet-B3 replaces MobileNetV2, and VGG19 is omitted, as the paper's ablation suggests."
        return super().departures() + ([note] if self.members == self.fast["members"] else [])

    def method(self) -> list[str]:
        """Return the sentences for the methods paragraph."""
        return [
            "Each member was a backbone under a head of dense layers.",
            "They were joined by a majority vote, and by a logistic regression on their probabilities "
            "that was fitted on the held-out images.",
        ]


def _apply_head(design: Design, standardise: bool, features: list[Tensor], class_count: int) -> Tensor:
    return logits(design.head(standardise_features(features[0]) if standardise else features[0]), class_count)
