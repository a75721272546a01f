"""A method: its hyperparameters, the members and ensembles that they describe, and its defaults for the config."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from common.config import OPERATIONAL_SETTINGS, Config, validate_settings
from common.errors import create_unknown_name_error
from common.models.member import Augmentation, Branch, Loss, Member, Pooling, Schedule
from common.models.registry import Backbone, Scaling, find_backbone
from common.preprocessing.step import Preprocessing

Study = Callable[[Any], Any]  # from the pipeline's Experiment to the report's Section

# What the fast recipe changes in every paper. A paper's `fast` adds to it.
FAST_RECIPE = {
    "tuned_layers": 0,
    "update_batch_norm": False,
    "prefer_hub_weights": True,
    "published_scaling": False,
    "augment_frozen": False,
    "whole_series": True,
    "min_test_subjects": 100,
}
_NOT_DEPARTURES = {
    "recipe",
    "seed",
    "split",
    "folds",
    "min_test_subjects",
    "merge",
    "baselines",
    "confidence",
    "domain",
}
_UNSET_DESCRIPTIONS = {"tuned_layers": "each member's own number", "learning_rate": "each member's own rate"}


@dataclass(frozen=True)
class Published:
    """The rows of a paper's published.csv, `table`, that a run is shown beside."""

    table: Path
    data: str  # what they were measured on, in words
    dataset: str
    where: tuple[str, ...]
    models: dict[str, str] = field(default_factory=dict)  # the table's names -> a run's

    def read_rows(self) -> list[dict[str, Any]]:
        """Return the published scores, under a run's model names."""
        table = pd.read_csv(self.table)
        table = table[(table.dataset == self.dataset) & table["where"].isin(self.where)]
        table = table[table.metric.isin(["accuracy", "precision", "recall", "f1", "mcc", "auc"])]
        table = table.assign(model=table.model.replace(self.models))
        return table.drop_duplicates(["model", "metric"]).drop(columns="dataset").to_dict("records")


class Paper(BaseModel):
    """The base class of methods. Its fields are the hyperparameters, and their defaults are the paper recipe.

    Attributes:
        name: The name on the command line; by default, from the class name.
        title: The report's title; by default, the class name.
        citation: What the report says to cite.
        published: The numbers that `reproduce` compares with.
        defaults: Its defaults for the config, such as its split or its domain.
        fast: The values of the fast recipe, for hyperparameters and config alike.
        own_studies: The studies that only this paper has, by name.
        config: What the user asked of this run.

    Example:
        >>> from common.ensembling.weights import EqualWeights
        >>> from common.models.heads import logits
        >>> class LinearProbe(Paper):
        ...     members: tuple[str, ...] = ("tiny-plain",)
        ...
        ...     def build_members(self):
        ...         head = lambda features, class_count: logits(features[0], class_count)
        ...         return [Member(name, (self.branch(name),), head, self.schedule(1e-3)) for name in self.members]
        ...
        ...     def build_ensembles(self, classes):
        ...         return {"mean": EqualWeights()}
        >>> paper = LinearProbe.resolve_settings({"epochs": "5", "folds": 3})
        >>> paper.name, paper.epochs, paper.config.folds
        ('linear-probe', 5, 3)
        >>> paper.departures()
        ['Epochs at most: 5. The paper recipe has 30.']
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str] = ""
    title: ClassVar[str] = ""
    citation: ClassVar[str] = ""
    published: ClassVar[Published | None] = None
    defaults: ClassVar[dict[str, Any]] = {}
    fast: ClassVar[dict[str, Any]] = {}
    own_studies: ClassVar[dict[str, Study]] = {}

    config: Config = Field(exclude=True)

    members: tuple[str, ...] = ()
    image_size: int = Field(224, ge=32, le=1024)
    prefer_hub_weights: bool = Field(False, title="Weights from Hugging Face, in place of keras.applications'")
    published_scaling: bool = Field(True, title="The paper's input scaling, in place of each backbone's own")
    tuned_layers: NonNegativeInt | Literal["all"] | None = Field(None, title="Pretrained layers that are fine-tuned")
    update_batch_norm: bool = Field(True, title="Updating of pretrained batch statistics")
    augment_frozen: bool = Field(True, title="Augmentation, if the paper has any, of a partly or fully frozen backbone")
    views: int = Field(1, ge=1, le=4, title="Flipped views stored per image")

    epochs: int = Field(30, ge=1, title="Epochs at most")
    batch_size: int = Field(32, ge=1)
    learning_rate: float | None = Field(None, gt=0, allow_inf_nan=False)
    patience: int | None = Field(None, ge=1, title="Early stopping, in epochs without gain")
    plateau_epochs: int | None = Field(None, ge=1, title="Halving of every learning rate, in epochs without gain")
    loss: Loss = "cross-entropy"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):  # a subclass of a paper is another method, which has published nothing
            cls.name, cls.published = (
                re.sub(r"(?<=[a-z\d])(?=[A-Z])", "-", cls.__name__).lower(),
                vars(cls).get("published"),
            )
        cls.title = vars(cls).get("title", cls.__name__)

    @abstractmethod
    def build_members(self) -> list[Member]:
        """Return the networks to train."""

    @abstractmethod
    def build_ensembles(self, classes: list[str]) -> dict[str, Any]:
        """Return unfitted combiners for `classes`, by name. `final` is built on the last."""

    def preprocessing(self) -> Preprocessing | Callable[..., Any]:
        """Return the step that every image goes through: a registered function, or a `Preprocessing` with options."""
        return Preprocessing()

    def method(self) -> list[str]:
        """Return sentences for the report's methods paragraph."""
        return []

    def list_study_backbones(self) -> list[Backbone]:
        """Return the backbones that only the selected studies need, whose weights are checked before training too."""
        return []

    def departures(self) -> list[str]:
        """Return a sentence for each setting that differs from the paper recipe. A paper may add others."""
        original, departures = self.resolve_settings({"recipe": "paper"}).get_identity(), []
        for name, value in self.get_identity().items():
            if value != original[name] and name not in _NOT_DEPARTURES:
                fields = [model.model_fields.get(name) for model in (type(self), Paper, Config)]
                title = next(
                    (info.title for info in fields if info and info.title), name.replace("_", " ").capitalize()
                )
                texts = _format_value(name, value), _format_value(name, original[name])
                departures.append(f"{title}: {texts[0]}. The paper recipe has {texts[1]}.")
        if self.config.weights == "none":
            departures.append("The backbones have random weights, not pretrained ones.")
        return departures

    def branch(
        self,
        name: str,
        *,
        tuned_layers: int | Literal["all"] = 0,
        pooling: Pooling = "vector",
        scaling: Scaling | None = None,
    ) -> Branch:
        """Describe a backbone as the paper uses it, unless the settings say otherwise.

        Args:
            name: A registry name, `hf://ORGANISATION/NAME`, or the path of a .keras file.
            tuned_layers: How many of its last layers train, if the setting of that name is unset.
            pooling: What the head receives: a "vector", each channel's "average_and_max", or the feature "map".
            scaling: The paper's own input scaling. It applies to the weights that the paper names, not to a user's.

        Returns:
            The branch. A backbone without pretrained weights trains in full.
        """
        backbone = find_backbone(name, prefer_hub=self.prefer_hub_weights and self.config.weights != "none")
        if not backbone.pretrained:
            return Branch(backbone, "all", pooling)
        layers = tuned_layers if self.tuned_layers is None else self.tuned_layers
        return Branch(backbone, layers, pooling, scaling if self.published_scaling and name == backbone.name else None)

    def schedule(self, learning_rate: float, **options: Any) -> Schedule:
        """Return a `Schedule` from the paper's `learning_rate` and `options`, unless the settings replace them."""
        options |= {
            "loss": self.loss,
            "patience": self.patience,
            "plateau": self.plateau_epochs or options.get("plateau"),
        }
        return Schedule(self.epochs, self.batch_size, self.learning_rate or learning_rate, **options)

    def select_augmentation(self, augment: Augmentation, *branches: Branch) -> Augmentation | None:
        """Return `augment`, or None where `augment_frozen` is off, so that the trunks of `branches` run only once."""
        return augment if self.augment_frozen or all(branch.tuned_layers == "all" for branch in branches) else None

    @classmethod
    def resolve_settings(cls, values: dict[str, Any], defaults: dict[str, Any] | None = None) -> Self:
        """Return the paper with its config. The user's `values` override the recipe's, the paper's, then `defaults`."""
        config_names, hyperparameter_names = set(Config.model_fields), set(cls.model_fields) - {"config"}
        defaults = (defaults or {}) | cls._collect_defaults()
        recipe = {"fast": FAST_RECIPE | cls.fast}.get((defaults | values).get("recipe", ""), {})
        settings = defaults | recipe | values
        for name in settings.keys() - config_names - hyperparameter_names:
            raise create_unknown_name_error("setting", name, config_names | hyperparameter_names)
        config = validate_settings(Config, {name: settings[name] for name in settings.keys() & config_names})
        hyperparameters = {name: settings[name] for name in settings.keys() & hyperparameter_names}
        return validate_settings(cls, hyperparameters | {"config": config})

    def get_settings(self) -> dict[str, Any]:
        """Return the config and the hyperparameters in one dictionary of JSON values."""
        return self.config.model_dump(mode="json") | self.model_dump(mode="json")

    def get_identity(self) -> dict[str, Any]:
        """Return the settings that decide the results."""
        return {name: value for name, value in self.get_settings().items() if name not in OPERATIONAL_SETTINGS}

    @classmethod
    def _collect_defaults(cls) -> dict[str, Any]:
        """The papers take every DICOM image as a sample. A field that has a config setting's name sets it too."""
        fields = {name: info.default for name, info in cls.model_fields.items() if name in Config.model_fields}
        return {"whole_series": False} | fields | cls.defaults

    @model_validator(mode="before")
    @classmethod
    def _add_default_config(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values if "config" in values else values | {"config": Config(**cls._collect_defaults())}


def _format_value(name: str, value: Any) -> str:
    if value is None:
        return _UNSET_DESCRIPTIONS.get(name, "none")
    if isinstance(value, bool):
        return "on" if value else "off"
    # A member that is a file is named without its directory, since the report gets shared.
    return ", ".join(Path(str(item)).name for item in value) or "none" if isinstance(value, list) else str(value)
