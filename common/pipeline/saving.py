"""Writing a run: its record, its tables and the models of its final fold."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import common
from common.code_digest import compute_code_digest
from common.components import identify_component, is_built_in
from common.data.catalog import recognise_data_set
from common.ensembling.storage import write_estimator
from common.evaluation.metrics import tabulate_metrics
from common.evaluation.summary import ScoringContext, describe_thresholds
from common.files import compute_file_digest, create_path_atomically, write_csv
from common.leakage.seen import compute_signatures
from common.models.serialization import list_layer_components, save_network
from common.models.weights import describe_weights_source
from common.pipeline.combining import FoldResult, concatenate_results, read_history
from common.pipeline.costs import measure_member_costs
from common.pipeline.experiment import Experiment
from common.report.blocks import Block, Section, Table
from common.runs.directory import RunDirectory
from common.runs.predictor import Predictor
from common.runs.record import FORMAT, ComponentRecord, Record, write_record
from common.runs.tables import build_prediction_table
from common.training.devices import describe_devices

LIBRARIES = ("tensorflow", "keras", "keras-hub", "openvino", "numpy", "scikit-learn", "pydicom")


def create_record(experiment: Experiment, command: str, leakage: dict[str, Any]) -> Record:
    """Return the record of `experiment` before training, with the `command` that began it and its `leakage` summary."""
    paper, config, rows = experiment.paper, experiment.config, experiment.dataset.rows
    backbones = [branch.backbone for member in experiment.members for branch in member.branches]
    source = recognise_data_set(rows)
    return {
        "format": FORMAT,
        "xaimed": common.__version__,
        "finished": False,
        "command": command,
        "paper": {
            "name": paper.name,
            "title": paper.title,
            "citation": paper.citation,
            "data": paper.published.data if paper.published else "",
            "published": paper.published.read_rows() if paper.published else [],
        },
        "seed": config.seed,
        "classes": experiment.classes,
        "settings": paper.get_settings() | {"folds": len(experiment.get_test_folds(experiment.splits[0]))},
        "reading": config.read_options.model_dump(mode="json"),
        "preprocessing": experiment.preprocessing.model_dump(),
        "method": paper.method(),
        "departures": paper.departures(),
        "members": [member.name for member in experiment.members],
        "ensembles": list(experiment.ensembles),
        "final": list(experiment.ensembles)[-1],
        "kept_fold": [experiment.final_fold.split, experiment.final_fold.number],
        "weights": {backbone.name: describe_weights_source(backbone, config.weights) for backbone in backbones},
        "data": {
            "images": len(rows),
            "subjects": rows.subject.nunique(),
            "scans": rows.scan.nunique(),
            "subject_source": experiment.dataset.subject_source,
            "synthetic": command == "demo",
            "source": {key: getattr(source, key) for key in ("title", "citation", "acknowledgement")}
            if source
            else None,
        },
        "leakage": leakage,
        "device": describe_devices(),
        "libraries": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
    }


def save_manifest(experiment: Experiment, directory: Path) -> None:
    """Write the rows of `experiment`, with each one's role in every fold, and the excluded files into `directory`."""
    manifest = experiment.dataset.rows.copy()
    for fold in experiment.folds:
        roles = np.empty(len(manifest), object)
        roles[fold.fit], roles[fold.held_out], roles[fold.test] = "fit", "held_out", "test"
        manifest[f"{fold.split}_fold_{fold.number}"] = roles
    write_csv(manifest, directory / "manifest.csv")
    write_csv(experiment.dataset.left_out, directory / "left_out.csv")


def save_results(experiment: Experiment, directory: Path) -> None:
    """Write the predictions, metrics and training history of `experiment` into `directory`."""
    metrics, predictions = [], []
    for split in experiment.splits:
        folds = [result for fold, result in experiment.fold_results.items() if fold.split == split]
        test = concatenate_results([result.test for result in folds if result.test])
        test.save(directory / "results" / f"{split}-test.npz")
        concatenate_results([result.held_out for result in folds]).save(directory / "results" / f"{split}-held_out.npz")
        metrics.append(tabulate_metrics(test, experiment.config.seed, experiment.config.diseased))
        predictions.append(build_prediction_table(test).assign(label=test.rows.label, split=split, fold=test.rows.fold))
    write_csv(pd.concat(metrics), directory / "metrics.csv")
    write_csv(pd.concat(predictions), directory / "predictions.csv")
    write_csv(read_history(experiment), directory / "results" / "history.csv")


def save_study_models(experiment: Experiment, record: Record) -> None:
    """Write the study fold's models of `experiment`, with a copy of the run's `record`."""
    with create_path_atomically(experiment.study_directory) as directory:
        _save_models(experiment, record := record.copy(), experiment.fold_results[experiment.study_fold], directory)
        write_record(record, directory)


def save_final_models(experiment: Experiment, record: Record, directory: Path) -> None:
    """Write the final fold's models, costs and image signatures of `experiment` into `directory`. Updates `record`."""
    result = experiment.fold_results[experiment.final_fold]
    predictor = _save_models(experiment, record, result, directory)
    test_results = predictor.directory.load_results(experiment.splits[0])
    notes = describe_thresholds(test_results, ScoringContext.from_run(record, predictor.directory.manifest))
    record["threshold_notes"] = [text for text, _ in notes]
    signatures = compute_signatures(experiment.dataset.select_rows(result.fold.training))
    np.save(directory / "models" / "seen.npy", signatures)
    costs = pd.DataFrame(measure_member_costs(experiment, predictor, member.name) for member in experiment.members)
    seconds = read_history(experiment).groupby("member").seconds.sum() / len(experiment.folds)
    write_csv(costs.assign(train_seconds=costs.member.map(seconds)), directory / "results" / "costs.csv")
    tables: list[Block] = []
    for name, ensemble in result.combiners.ensembles.items():
        caption = f"What {name} learned. These are the saved models' values."
        table = ensemble.describe(record["members"], experiment.classes)
        tables.append(Table(f"learned-{name}", caption, table, collapsed=True))
    Section("What the ensembles learned", tables).save(directory / "results" / "sections" / "ensembles")


def _save_models(experiment: Experiment, record: Record, result: FoldResult, directory: Path) -> Predictor:
    """Write one fold's members and combiners below `directory`, and add to `record` what it takes to load them."""
    predictor, combiners = Predictor(RunDirectory(directory, record)), result.combiners
    record["extras"], record["taps"], record["checksums"] = list(combiners.extras), {}, {}
    for member in experiment.members:
        network, path = experiment.build_network(member, result.fold), directory / "models" / f"{member.name}.keras"
        with np.load(experiment.get_stage_directory(result.fold, member.name) / "weights.npz") as weights:
            network.trainable_model.set_weights(list(weights.values()))
        predictor.networks[member.name] = network.build_full_model()
        save_network(predictor.networks[member.name], path)
        record["taps"][member.name] = {chain.name: chain.tap for chain in network.chains}
        record["checksums"][member.name] = compute_file_digest(path)
    for name, combiner in (combiners.ensembles | combiners.extras).items():
        write_estimator(combiner, directory / "models" / f"{name}.npz")
    record["components"] = _list_components(experiment, predictor)
    if result.fold is experiment.study_fold:
        experiment.loaded_networks.update(predictor.networks)
    return predictor


def _list_components(experiment: Experiment, predictor: Predictor) -> list[ComponentRecord]:
    """Return the step, and the user's layers and combiners. xaimed's own are checked as each file is loaded."""
    values = [layer.value for model in predictor.networks.values() for layer in list_layer_components(model)]
    values += [type(combiner) for combiner in experiment.paper.build_ensembles(experiment.classes).values()]
    values = [value for value in values if not (is_built_in(value) or str(value.__module__).startswith("sklearn."))]
    components = map(identify_component, dict.fromkeys(filter(None, [experiment.preprocessing.step, *values])))
    return [
        {"name": name, "version": number, "code_digest": "" if is_built_in(value) else compute_code_digest(value)}
        for value, name, number in components
    ]
