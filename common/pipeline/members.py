"""The expensive stages: frozen features, shard by shard, then each member on each fold."""

import math
from functools import partial

import numpy as np
import pandas as pd

from common.backend import keras
from common.console import print_message
from common.data.plan import Fold
from common.ensembling.base import softmax
from common.files import create_path_atomically, write_csv
from common.keras_internals import list_sublayers
from common.models.member import Member
from common.models.network import Network
from common.pipeline.experiment import Experiment
from common.pipeline.stages import run_stages
from common.training.devices import open_training_scope
from common.training.loop import fit_member
from common.training.steps import Learner

SHARD_SIZE = 1024  # images, where there are several machines to share them


def train_members(experiment: Experiment, folds: list[Fold] | None = None) -> None:
    """Run the unfinished stages of every member of `experiment`, on `folds` or on all."""
    scheduler, rows = experiment.config.scheduler, np.arange(len(experiment.dataset))
    pending = [
        (index, fold)
        for index, member in enumerate(experiment.members)
        for fold in folds or experiment.folds
        if not experiment.get_stage_directory(fold, member.name).exists()
    ]
    shards = np.array_split(rows, math.ceil(len(rows) / SHARD_SIZE) if scheduler else 1)
    indices = sorted({index for index, _ in pending})
    run_stages(
        [partial(store_features, experiment, i, shard) for i in indices for shard in shards], scheduler, "Features"
    )
    run_stages([partial(train_member, experiment, index, fold) for index, fold in pending], scheduler, "Members")


def store_features(experiment: Experiment, member_index: int, rows: np.ndarray) -> None:
    """Cache the frozen features of `rows` for the member of `experiment` at `member_index`."""
    for store in experiment.build_inputs(experiment.members[member_index]).stores:
        store.store_missing_rows(rows)


def train_member(experiment: Experiment, member_index: int, fold: Fold) -> None:
    """Train the member of `experiment` at `member_index` on `fold`, and write its outputs as one stage."""
    member = experiment.members[member_index]
    stage, label = experiment.get_stage_directory(fold, member.name), _format_stage_label(experiment, member, fold)
    learner, network = create_learner(experiment, member, fold)
    checkpoint, seed = stage.with_name(f"{member.name}-checkpoint.npz"), experiment.derive_member_seed(fold, member)
    history = fit_member(learner, fold.fit, fold.held_out, member.schedule, seed, checkpoint, label)

    needs_features = any(ensemble.reads == "features" for ensemble in experiment.ensembles.values())
    parts = {"held_out": fold.held_out, "test": fold.test}
    if needs_features and not any(chain.trains for chain in network.chains):
        parts["fit"] = fold.fit
    outputs = {part: learner.predict_rows(rows) for part, rows in parts.items()}
    if stage.exists():  # a worker that was presumed dead has finished it
        return
    with create_path_atomically(stage) as directory:
        directory.mkdir()
        for part, (logits, features) in outputs.items():
            features = features if needs_features else features[:, :0]
            np.savez(directory / f"{part}.npz", probabilities=softmax(logits), features=features)
        table = pd.DataFrame(history).assign(split=fold.split, fold=fold.number, member=member.name)
        write_csv(table, directory / "history.csv")
        if fold.split == experiment.splits[0] and fold.number <= 1:  # the refit, and the fold that the studies show
            np.savez(directory / "weights.npz", *network.trainable_model.get_weights())
    checkpoint.unlink(missing_ok=True)
    y = experiment.y[fold.held_out]
    accuracy, baseline = np.mean(outputs["held_out"][0].argmax(axis=1) == y), np.bincount(y).max() / len(y)
    score = f"held-out accuracy {accuracy:.1%} per image (majority baseline {baseline:.1%})"
    print_message(f"{label}: {len(history)} epochs, {score}")


def create_learner(experiment: Experiment, member: Member, fold: Fold) -> tuple[Learner, Network]:
    """Return the learner for `member` of `experiment` on `fold`, and the network that it trains."""
    inputs = experiment.build_inputs(member)
    for store in inputs.stores:  # a worker may have a cache of its own
        store.store_missing_rows(np.arange(len(experiment.dataset)))
    with open_training_scope():
        network = experiment.build_network(member, fold)
        frozen_norms = _list_frozen_batch_norms(experiment, member, network)
        learner = Learner(network.trainable_model, inputs, experiment.y, member.schedule, len(fold.fit), frozen_norms)
    return learner, network


def _list_frozen_batch_norms(experiment: Experiment, member: Member, network: Network) -> list[keras.Layer]:
    if experiment.paper.update_batch_norm or experiment.config.weights == "none":
        return []
    chains = [
        chain for chain, branch in zip(network.chains, member.branches, strict=True) if branch.backbone.pretrained
    ]
    layers = [layer for chain in chains for step in chain.trainable_steps for layer in list_sublayers(step)]
    return [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]


def _format_stage_label(experiment: Experiment, member: Member, fold: Fold) -> str:
    count = len(experiment.get_test_folds(fold.split))
    fold_label = "refit" if fold.number == 0 else f"fold {fold.number} of {count}" if count > 1 else ""
    return ", ".join(filter(None, [member.name, f"split by {fold.split}", fold_label]))
