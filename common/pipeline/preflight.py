"""Checks and forecasts before the first epoch."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from common import cache
from common.components import is_built_in
from common.ensembling.adapter import ClassifierStack
from common.ensembling.refitting import fit_copy
from common.ensembling.storage import serialise_value
from common.errors import InputError, create_unknown_name_error
from common.models.serialization import list_layer_components, load_network, save_network
from common.models.splitting import compute_weights_digest
from common.models.weights import load_backbone
from common.pipeline.costs import measure_milliseconds
from common.pipeline.experiment import Experiment
from common.runs.combiners import RESERVED_NAMES

MAX_CLASS_COUNT = 100
TRAINING_STEP_COST = 3  # in forward passes


def check_names(names: list[str], kind: str) -> None:
    """Raise InputError unless there are `names`, of models of this `kind`, and each can name a file of its own."""
    if not names:
        raise InputError(f"There are no {kind}s to train. Name at least one.")
    for name in names:
        if [other.lower() for other in [*names, *RESERVED_NAMES]].count(name.lower()) > 1:
            raise InputError(f"Two models would be named {name!r}. Name each {kind} once, or rename its file.")
        if not name or name.startswith(".") or set(name) & set("/\\:"):
            raise InputError(f"The name of a {kind} must be a plain file name; got {name!r}.")


def check_labels(experiment: Experiment) -> None:
    """Raise InputError if the classes of `experiment` cannot be trained on, or do not match `diseased`."""
    classes, diseased = experiment.classes, set(experiment.config.diseased)
    if len(classes) < 2:
        raise InputError(
            f"Training needs two classes; every image is of the class {classes[0]!r}. Check the layout or --labels."
        )
    if len(classes) > MAX_CLASS_COUNT:
        raise InputError(
            f"Found {len(classes):,} classes; the limit is {MAX_CLASS_COUNT}. "
            "If the directories are subjects, pass --labels."
        )
    for name in diseased - set(classes):
        raise create_unknown_name_error("diseased class", name, classes)
    if diseased == set(classes):
        raise InputError("Every class is named as diseased. Remove the healthy ones from --diseased.")


def check_combiners(experiment: Experiment) -> None:
    """Raise InputError if a run cannot store a combiner of `experiment`. A user's is tried on random probabilities."""
    check_names(list(experiment.ensembles), "ensemble")
    check_names([*experiment.ensembles, *(member.name for member in experiment.members)], "model")
    class_count = len(experiment.classes)
    y = np.arange(30 * class_count) % class_count
    X = np.random.default_rng(0).dirichlet(np.ones(class_count), (len(y), len(experiment.members)))
    for combiner in experiment.ensembles.values():
        is_custom = isinstance(combiner, ClassifierStack) or not is_built_in(type(combiner))
        is_fitted = is_custom and combiner.reads == "probabilities"
        serialise_value(fit_copy(combiner, X, y, np.arange(len(y))) if is_fitted else combiner, {})


def check_networks(experiment: Experiment) -> dict[str, str]:
    """Return the pretrained weights' digests of `experiment`. Raise if one is missing or a layer cannot be stored."""
    digests: dict[str, str] = {}
    for backbone in experiment.paper.list_study_backbones():
        load_backbone(backbone, experiment.paper.image_size, experiment.config.weights)
    for member in experiment.members:
        network = experiment.build_network(member)
        for chain, branch in zip(network.chains, member.branches, strict=True):
            digests |= {chain.name: compute_weights_digest(chain.steps)} if branch.backbone.pretrained else {}
        if not is_built_in(type(experiment.paper)):
            list_layer_components(network.build_full_model())
            with tempfile.TemporaryDirectory() as directory:
                save_network(network.trainable_model, path := Path(directory, f"{member.name}.keras"))
                load_network(path)
    return digests


def check_disk(experiment: Experiment) -> None:
    """Raise InputError if the run or the cache of `experiment` would not fit on its disk."""
    usage = _estimate_disk_usage(experiment).sum()
    megabytes_by_path = {experiment.directory: usage.run_mb, cache.get_cache_directory(): usage.cache_mb}
    parents = {path: next(parent for parent in (path, *path.parents) if parent.exists()) for path in megabytes_by_path}
    for path, parent in parents.items():
        required = sum(
            mb for other, mb in megabytes_by_path.items() if parents[other].stat().st_dev == parent.stat().st_dev
        )
        if required > (free := shutil.disk_usage(parent).free / 1e6):
            raise InputError(
                f"The disk of {path} has {free:,.0f} MB free, and this run needs {required:,.0f} MB. "
                "Free some, or move --out or XAIMED_CACHE."
            )
    cache.get_cache_limit()


def forecast_costs(experiment: Experiment) -> pd.DataFrame:
    """Return each member's disk use and minutes in `experiment`, timed on a few images and without early stopping."""
    table, fit_count = _estimate_disk_usage(experiment), sum(len(fold.fit) for fold in experiment.folds)
    pass_count = TRAINING_STEP_COST * fit_count + sum(len(fold.held_out) for fold in experiment.folds)
    for member in experiment.members:
        trunk_ms, tuned_ms = measure_milliseconds(experiment, member)
        table.loc[member.name, "feature_minutes"] = trunk_ms * table.loc[member.name, "images_to_compute"] / 60e3
        epoch_ms = tuned_ms * pass_count + (trunk_ms * fit_count if member.augment else 0)
        table.loc[member.name, "training_minutes_at_most"] = epoch_ms * member.schedule.epochs / 60e3
    return table.round(1).reset_index()


def _estimate_disk_usage(experiment: Experiment) -> pd.DataFrame:
    usage, rows = {}, np.arange(len(experiment.dataset))
    for member in experiment.members:
        network, stores = experiment.build_network(member), experiment.build_inputs(member).stores
        missing_counts = [len(store.find_missing_rows(rows)) for store in stores]
        model_bytes, tuned_bytes = (4 * m.count_params() for m in (network.build_full_model(), network.trainable_model))
        feature_bytes = sum(count * store.row_bytes for count, store in zip(missing_counts, stores, strict=True))
        image_count = max(missing_counts, default=0) * experiment.paper.views
        # A checkpoint holds the weights, the best weights and Adam's two moments, and is written beside the last.
        usage[member.name] = image_count, (feature_bytes + 2 * model_bytes) / 1e6, (model_bytes + 9 * tuned_bytes) / 1e6
    columns = ["images_to_compute", "cache_mb", "run_mb"]
    return pd.DataFrame.from_dict(usage, "index", columns=columns).rename_axis("member")
