"""Images to probabilities: the one path behind predict, evaluate and explain."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from common.code_digest import compute_code_digest
from common.components import find_component
from common.console import track_progress
from common.data.dataset import Dataset
from common.errors import create_unknown_name_error
from common.models import engine
from common.preprocessing.step import Preprocessing
from common.runs.combiners import FAMILIARITY, SCAN_THRESHOLD, THRESHOLD, Combiners, MemberOutputs
from common.runs.directory import RunDirectory
from common.runs.fitting import fit_on_held_out, fit_scan_threshold
from common.runs.results import FINAL, Results
from common.scans.descriptor import describe

if TYPE_CHECKING:
    import keras

BATCH_SIZE = 64


class Predictor:
    """A run's saved models. TensorFlow is imported only for gradients, or to convert a member the first time.

    Its methods take `images` as uint8 of shape (n, size, size, 3), before preprocessing.

    Args:
        directory: The run.
        members: The members to use; by default all. The combiners are then refitted for them.

    Example:
        >>> predictor = Predictor(RunDirectory("xaimed-demo"))
        >>> predictor.members, list(predictor.combiners.ensembles)
        (['tiny-plain', 'tiny-residual', 'tiny-dense'], ['ceo-weighted'])
        >>> predictor.network("tiny-plain").output_shape
        (None, 3)
    """

    def __init__(self, directory: RunDirectory, members: Sequence[str] | None = None) -> None:
        self.directory, self.record = directory, (record := directory.record)
        for name in set(members or ()) - set(record["members"]):
            raise create_unknown_name_error("member", name, record["members"])
        self.members = [name for name in record["members"] if name in (members or [name])]
        self.classes, self.ensembles = record["classes"], [*record["ensembles"], FINAL]
        self.precision: engine.Precision = record["settings"]["precision"]
        self.prepare = Preprocessing(**record["preprocessing"])
        self.networks: dict[str, keras.Model] = {}
        self._forwards: dict[str, engine.Forward] = {}
        self._last_call: tuple[np.ndarray, list[str], MemberOutputs] | None = None

    @cached_property
    def combiners(self) -> Combiners:
        """The fitted ensembles, calibration, thresholds and scan models."""
        load, record = self.directory.load_estimator, self.record
        combiners = Combiners(
            *({name: load(name) for name in names} for names in (record["ensembles"], record["extras"]))
        )
        is_subset = self.members != record["members"]
        if not is_subset and (THRESHOLD in combiners.extras) == (SCAN_THRESHOLD in combiners.extras):
            return combiners
        split, fold_number = record["kept_fold"]
        held_out = self.directory.load_results(split, "held_out")
        held_out = held_out.select_rows(held_out.rows.fold.to_numpy() == fold_number)
        if is_subset:
            probabilities = {member: held_out.probabilities[member] for member in self.members}
            outputs = MemberOutputs(probabilities, np.empty((len(held_out.y), 0)))
            combiners, probabilities = fit_on_held_out(combiners, outputs, held_out.y, held_out.subjects)
            held_out = replace(held_out, probabilities=probabilities)
        return fit_scan_threshold(combiners, held_out)

    def predict_dataset(self, dataset: Dataset) -> tuple[Results, np.ndarray]:
        """Return every model's predictions for `dataset`, and which of its images are unlike the training data."""
        batches, descriptor_batches = [], []
        with track_progress(None, "Predicting", len(dataset)) as bar:
            for start in range(0, len(dataset), BATCH_SIZE):
                images = dataset.pixels(np.arange(start, min(start + BATCH_SIZE, len(dataset))))
                batches.append(self.predict_probabilities(images))
                descriptor_batches.append(describe(images))
                bar.update(len(images))
        probabilities = {model: np.concatenate([batch[model] for batch in batches]) for model in batches[0]}
        descriptors, rows = np.concatenate(descriptor_batches), dataset.rows.assign(scan=dataset.get_scan_ids(), fold=1)
        results = Results("subject", self.classes, self.members, rows, probabilities)
        unfamiliar = self.combiners.extras[FAMILIARITY].predict(descriptors)
        return self.combiners.add_scan_predictions(results, descriptors), unfamiliar

    def predict_probabilities(self, images: np.ndarray, models: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """Return the probabilities of `images` by model name, for `models` or for every member and ensemble."""
        if models and set(models) <= set(self.members):
            return self.run_members(images, models).probabilities
        probabilities = self.combiners.predict_images(self.run_members(images))
        return {name: probabilities[name] for name in models or probabilities}

    def run_members(self, images: np.ndarray, members: Sequence[str] | None = None) -> MemberOutputs:
        """Return the outputs of `members` for `images`. The last call is cached, since an explainer repeats it."""
        members = list(members or self.members)
        if not (self._last_call and self._last_call[1] == members and np.array_equal(self._last_call[0], images)):
            prepared = self.prepare(images)
            probabilities, features = zip(*(self.get_forward(member)(prepared) for member in members), strict=True)
            outputs = MemberOutputs(dict(zip(members, probabilities, strict=True)), np.concatenate(features, axis=1))
            self._last_call = images.copy(), members, outputs
        return self._last_call[2]

    def get_forward(self, member: str) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Return the function from prepared images to the probabilities and features of `member`."""
        if member not in self._forwards:
            self.directory.locate_member(member)
            components = [find_component(entry["name"]).value for entry in self.record["components"]]
            key = self.record["checksums"][member] + compute_code_digest(*components)
            self._forwards[member] = engine.compile_once(key, partial(self._build_feature_model, member))
        return partial(self._forwards[member], precision=self.precision)

    def copy_with_precision(self, precision: engine.Precision) -> Predictor:
        """Return a predictor that computes at `precision`: this one, if that would change nothing."""
        if engine.resolve_precision(precision) == engine.resolve_precision(self.precision):
            return self
        other = copy.copy(self)
        other.precision, other._last_call = precision, None
        return other

    def network(self, member: str) -> keras.Model:
        """Return the Keras model of `member`, from prepared images to probabilities."""
        if member not in self.networks:
            self.networks[member] = load_member(self.directory.locate_member(member))
        return self.networks[member]

    def get_taps(self, member: str) -> dict[str, keras.Layer]:
        """Return the layer that Grad-CAM reads in each branch of `member`."""
        from common.models.network import find_taps

        return find_taps(self.network(member), self.record["taps"][member])

    def compute_sensitivity(self, ensemble: str, images: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by member, how much it moves the probability that `ensemble` gives the `targets` of `images`."""
        combiner = self.combiners.ensembles[self.combiners.main if ensemble == FINAL else ensemble]
        if combiner.reads == "features":
            return {member: np.ones(len(images)) for member in self.members}
        slopes = combiner.sensitivity(self.run_members(images).select_input(combiner), targets)
        return dict(zip(self.members, slopes.T, strict=True))

    def compute_visible_mask(self, size: Sequence[int]) -> np.ndarray | None:
        """Return the pixels that preprocessing does not blank in an image of `size`, or None for all."""
        return self.prepare.compute_visible_mask(size)

    def find_anatomy(self, images: np.ndarray) -> np.ndarray:
        """Return a mask of the anatomy in each of `images`."""
        from common.preprocessing.anatomy import compute_anatomy_masks

        return compute_anatomy_masks(images, self.record["reading"].get("domain"))

    def prepare_for_display(self, image: np.ndarray) -> np.ndarray:
        """Return `image` with burned-in text painted over."""
        from common.preprocessing.endoscopy import hide_text

        return hide_text(image)

    def _build_feature_model(self, member: str) -> keras.Model:
        from common.models.network import add_feature_output

        return add_feature_output(self.network(member))


def load_member(path: str | Path) -> keras.Model:
    """Return the member in the .keras file at `path`, with no list of custom objects.

    Example:
        >>> load_member("xaimed-demo/models/tiny-plain.keras").input_shape
        (None, 64, 64, 3)
    """
    from common.models.serialization import load_network

    return load_network(Path(path).expanduser())
