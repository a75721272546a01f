"""The GI hybrid's settings, network (Eq 6 to 12) and stack (Eq 13)."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from common.backend import keras
from common.ensembling.base import Estimator
from common.ensembling.boosted import BoostedStack
from common.ensembling.linear import LogisticBaseline
from common.models.heads import dense_layers, logits, standardise_features
from common.models.layers import Tensor
from common.models.member import Member
from common.paper import Paper, Published, Study
from common.preprocessing.augmentation import flips_rotation_and_jitter
from common.preprocessing.endoscopy import COMMON_VIEW
from common.preprocessing.step import Preprocessing
from gi_xai.endoscopy.domain import Endoscopy
from gi_xai.hybrid.studies import compare_branches


class GiHybrid(Paper):
    """Three backbones in one network, under a stack of boosted trees and an SVC."""

    name: ClassVar[str] = "gi-hybrid"
    title: ClassVar[str] = "The GI hybrid"
    citation: ClassVar[str] = (
        "A hybrid XAI-driven deep learning framework for robust GI tract disease diagnosis. "
        "Scientific Reports, 2025. doi:10.1038/s41598-025-07690-3."
    )
    published: ClassVar[Published] = Published(
        Path(__file__).with_name("published.csv"),
        data="the full Kvasir set (eight classes, split by image)",
        dataset="kvasir",
        where=("Results",),
        models={"hybrid+stacking": "final"},
    )
    own_studies: ClassVar[dict[str, Study]] = {"branches": compare_branches, **Endoscopy.studies}
    defaults: ClassVar[dict[str, Any]] = {"domain": "endoscopy", "test_fraction": 0.3, "studies": ("shortcut",)}

    members: tuple[str, ...] = ("efficientnetb3", "resnet50", "swin-t")
    epochs: int = Field(25, ge=1)
    batch_size: int = Field(16, ge=1)
    l2: float = Field(1e-4, ge=0)
    diseased_weight: float = Field(1.0, gt=0)
    standardise: bool = Field(False, title="Standardising of the features, with dropout, before the head")
    mask_overlays: bool = Field(False, title="Blanking of the regions where overlays appear")

    fast: ClassVar[dict[str, Any]] = {
        "studies": ("branches", "shortcut"),
        "standardise": True,
        "mask_overlays": True,
        "epochs": 60,
        "patience": 10,
    }

    def preprocessing(self) -> Preprocessing:
        """Return the overlay masking, if it is on."""
        return Preprocessing(kind="without_overlays" if self.mask_overlays else "none")

    def build_members(self) -> list[Member]:
        """Return the one network, with a branch for each name in `members`."""
        visible = tuple(COMMON_VIEW) if self.mask_overlays else ()
        branches = tuple(replace(self.branch(name, tuned_layers="all"), visible=visible) for name in self.members)
        augment = self.select_augmentation(flips_rotation_and_jitter, *branches)
        return [Member("hybrid", branches, self.apply_head, self.schedule(1e-3), augment)]

    def apply_head(self, features: list[Tensor], class_count: int) -> Tensor:
        """Return `class_count` logits: each branch scores its `features`, and two dense layers weigh the scores."""
        if self.standardise:
            features = [keras.layers.Dropout(0.5)(standardise_features(x)) for x in features]
        scores = keras.ops.concatenate([logits(x, class_count, self.l2) for x in features], axis=-1)
        return logits(dense_layers(scores, [(3 * class_count, 0)], l2=self.l2), class_count, self.l2)

    def build_ensembles(self, classes: list[str]) -> dict[str, Estimator]:
        """Return the logistic baseline and the stack for `classes`."""
        diseased = tuple(classes.index(name) for name in self.config.diseased)
        return {
            "logistic-baseline": LogisticBaseline(len(classes)),
            "stacking": BoostedStack(len(classes), diseased, self.diseased_weight, self.config.seed),
        }

    def method(self) -> list[str]:
        """Return the sentences for the methods paragraph."""
        masking = ["The regions where text, borders and the position box appear were blanked in every frame."]
        return [
            *(masking if self.mask_overlays else []),
            "One network joined the class scores of its branches through two dense layers.",
            "XGBoost, LightGBM and an SVC were fitted on the branches' pooled features, of images that those "
            "branches had not been fitted to, and a logistic meta-classifier on their out-of-fold probabilities.",
        ]
