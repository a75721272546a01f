"""A paper, a data set and its folds: all that a stage needs, in this process or on a worker."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common.backend import keras
from common.code_digest import compute_code_digest
from common.components import COMPONENTS, Component, is_built_in, register_component
from common.config import Config
from common.data.dataset import Dataset
from common.data.plan import Fold, Split, make_plan, refit_fold, uses_predefined_split
from common.ensembling.adapter import ClassifierStack
from common.ensembling.base import Estimator
from common.files import compute_digest, derive_seed
from common.models.member import Member
from common.models.network import Network, build_network
from common.paper import Paper
from common.preprocessing.step import Preprocessing
from common.runs.directory import RunDirectory
from common.runs.predictor import Predictor
from common.runs.results import Results
from common.training.inputs import Inputs

FOLDS_WITH_FEW_SUBJECTS = 5


@dataclass(frozen=True)
class Experiment:
    """The training of `paper` on the `folds` of `dataset`, into the run at `directory`. A study receives one."""

    paper: Paper
    dataset: Dataset
    folds: list[Fold]
    directory: Path

    def __reduce__(self) -> tuple:
        """A worker receives the fields and the user's components, but no model that was loaded here."""
        components = [component for component in COMPONENTS.values() if not is_built_in(component.value)]
        return _restore_experiment, (components, self.paper, self.dataset, self.folds, self.directory)

    @property
    def config(self) -> Config:
        """What the user asked of this run."""
        return self.paper.config

    @cached_property
    def classes(self) -> list[str]:
        """The class names, sorted."""
        return sorted(set(self.dataset.rows.label))

    @cached_property
    def y(self) -> np.ndarray:
        """The class index of each row."""
        return pd.Index(self.classes).get_indexer(self.dataset.rows.label)

    @cached_property
    def members(self) -> list[Member]:
        """The paper's members."""
        return self.paper.build_members()

    @cached_property
    def ensembles(self) -> dict[str, Estimator]:
        """The paper's unfitted combiners. A classifier that is not an `Estimator` is stacked on the probabilities."""
        combiners = self.paper.build_ensembles(self.classes)
        return {
            name: item if isinstance(item, Estimator) else ClassifierStack(item) for name, item in combiners.items()
        }

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """The paper's preprocessing step."""
        step = self.paper.preprocessing()
        return step if isinstance(step, Preprocessing) else Preprocessing(step)

    @property
    def splits(self) -> list[Split]:
        """The splits that are scored, the main one first."""
        return list(dict.fromkeys(fold.split for fold in self.folds))

    @property
    def final_fold(self) -> Fold:
        """The fold whose models the run saves: the refit after cross-validation, or the single split."""
        return min((fold for fold in self.folds if fold.split == self.splits[0]), key=lambda fold: fold.number)

    def get_test_folds(self, split: Split) -> list[Fold]:
        """Return the folds of `split` that have test rows."""
        return [fold for fold in self.folds if fold.split == split and len(fold.test)]

    def get_stage_directory(self, fold: Fold, name: str) -> Path:
        """Return where the stage `name` of `fold` writes. Each variant in a study has a directory of its own."""
        return self.directory / "stages" / self._stage_key / f"{fold.split}-{fold.number}" / name

    @cached_property
    def _stage_key(self) -> str:
        code = compute_code_digest(*(part for member in self.members for part in (member.head, member.augment)))
        return compute_digest(self.paper.get_identity(), self.preprocessing.compute_digest(), code)[:8]

    def derive_member_seed(self, fold: Fold, member: Member) -> int:
        """Return the seed for training `member` on `fold`."""
        return derive_seed(self.config.seed, fold.split, fold.number, member.name)

    def build_network(self, member: Member, fold: Fold | None = None) -> Network:
        """Return the untrained network of `member`, initialised for `fold`; by default the final fold."""
        seed = self.derive_member_seed(fold or self.final_fold, member)
        return build_network(member, len(self.classes), self.paper.image_size, self.config.weights, seed)

    def build_inputs(self, member: Member) -> Inputs:
        """Return the source of the batches that `member` trains on."""
        network, views = self.build_network(member), self.paper.views
        return Inputs(network, self.dataset, self.preprocessing, member.augment, views, self.config.precision)

    @property
    def study_fold(self) -> Fold:
        """The fold whose models the maps and studies describe. Unlike a refit, it has test rows."""
        return self.get_test_folds(self.splits[0])[0]

    @property
    def study_directory(self) -> Path:
        """The directory that holds the models of `study_fold` and their record."""
        is_final = self.study_fold is self.final_fold
        return self.directory if is_final else self.get_stage_directory(self.study_fold, ".predictor")

    @cached_property
    def fold_results(self) -> dict[Fold, Any]:
        """The fitted combiners and results that are still in memory from training."""
        return {}

    @cached_property
    def loaded_networks(self) -> dict[str, keras.Model]:
        """The members of `study_fold` that are still in memory from saving them, by name."""
        return {}

    @cached_property
    def predictor(self) -> Predictor:
        """The predictor of `study_fold`."""
        predictor = Predictor(RunDirectory(self.study_directory))
        predictor.networks.update(self.loaded_networks)
        return predictor

    def describe_study_model(self) -> str:
        """Return a sentence that names the model and the images behind a map or a study."""
        if self.study_fold is self.final_fold:
            return "This section shows the saved model on its test images."
        return (
            "This section shows the model of fold 1 on that fold's test images. The saved model was fitted again, "
            "with every subject in its fit or held-out rows, so no image is new to it."
        )

    def load_results(self) -> list[Results]:
        """Return the test predictions of each split."""
        return list(map(RunDirectory(self.directory).load_results, self.splits))

    def sample_test_images(self, count: int) -> Dataset:
        """Return a fixed sample of `count` images, balanced over the classes, that `predictor` was not fitted on."""
        rows = np.random.default_rng(self.config.seed).permutation(self.study_fold.test)
        rank_in_class = pd.Series(self.y[rows]).groupby(self.y[rows]).cumcount()
        return self.dataset.select_rows(np.sort(rows[rank_in_class.argsort(kind="stable")[:count]]))


def create_folds(config: Config, rows: pd.DataFrame) -> list[Fold]:
    """Return the folds of `rows` for each split that `config` names, and a refit if the first is cross-validated."""
    folds, held_out, seed = [], config.held_out_fraction, config.seed
    splits: list[Split] = ["subject", "image"] if config.split == "both" else [config.split]
    for split in splits:
        fold_count = config.folds or _choose_fold_count(config, rows, split)
        folds += make_plan(rows, split, folds=fold_count, test=config.test_fraction, held_out=held_out, seed=seed)
        if fold_count > 1 and split == splits[0]:
            folds.append(refit_fold(rows, split, held_out=held_out, seed=seed))
    return folds


def _choose_fold_count(config: Config, rows: pd.DataFrame, split: Split) -> int:
    subject_count = rows.subject.nunique()
    has_few_subjects = subject_count * config.test_fraction < config.min_test_subjects
    if split == "subject" and has_few_subjects and not uses_predefined_split(rows, split, 1):
        return max(1, min(FOLDS_WITH_FEW_SUBJECTS, subject_count // 2))
    return 1


def _restore_experiment(components: list[Component], *fields: Any) -> Experiment:
    for component in components:
        register_component(*component)
    return Experiment(*fields)
