"""The whole job in order: read, group, split, train, combine, save, study, report."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common import cache
from common.code_digest import compute_code_digest
from common.components import is_built_in
from common.console import print_message
from common.data.dataset import read_dataset
from common.data.plan import Fold
from common.errors import InputError
from common.files import compute_digest
from common.leakage.subjects import assign_subjects
from common.models.network import clear_backbone_cache
from common.outputs import OutputDirectory
from common.paper import Paper
from common.pipeline import preflight, saving
from common.pipeline.combining import FoldResult, combine_members
from common.pipeline.experiment import Experiment, create_folds
from common.pipeline.members import train_members
from common.pipeline.scans import compute_descriptors, fit_familiarity, needs_scan_model
from common.pipeline.stages import check_scheduler
from common.pipeline.studies import list_report_studies, select_studies
from common.report.run_page import write_report
from common.runs.combiners import FAMILIARITY
from common.runs.directory import RunDirectory, find_record
from common.runs.record import Record, write_record
from common.runs.run import Data, Run


def train_paper(paper: Paper, data: Data, directory: OutputDirectory, command: str) -> Run:
    """Train `paper` on `data` into `directory`, or resume the run there, and return it. It records `command`."""
    experiment, record = _prepare_experiment(paper, data, directory.path, command)
    with directory.lock():
        directory.record_purpose()
        previous_record = _find_matching_record(directory.path, paper, record["identity"])
        if previous_record and previous_record["finished"]:
            print_message(f"The models in {directory.path} are already trained.")
        else:
            print_message(f"{'Resuming the stopped run. ' if previous_record else ''}Training on: {record['device']}.")
            _train_models(experiment, record, directory)
        _write_report(experiment)
    cache.trim_cache()
    return Run(directory.path)


def forecast_training(paper: Paper, data: Data, path: Path, command: str) -> pd.DataFrame:
    """Return the forecast of time and disk for `command` to train `paper` on `data` into `path`."""
    return preflight.forecast_costs(_prepare_experiment(paper, data, path, command)[0])


def _prepare_experiment(paper: Paper, data: Data, path: Path, command: str) -> tuple[Experiment, Record]:
    """Everything that can fail without training does so here, the quickest checks first."""
    select_studies(paper)
    preflight.check_names([member.name for member in paper.build_members()], "member")
    clear_backbone_cache()  # their weight files may have changed since an earlier run in this process
    code = None if is_built_in(type(paper)) else compute_code_digest(type(paper))
    identity: dict[str, Any] = {"paper": paper.name, "code": code, **paper.get_identity()}
    previous_record = _find_matching_record(path, paper, identity)
    check_scheduler(paper.config.scheduler)

    dataset = read_dataset(data, paper.config.read_options, size=paper.image_size)
    # The order of the rows decides the batches, and a run must not depend on the order of its arguments.
    order = dataset.rows.sort_values(["path", "frame"]).index.to_numpy()
    dataset, leakage = assign_subjects(dataset.select_rows(order))
    experiment = Experiment(paper, dataset, create_folds(paper.config, dataset.rows), path)
    preflight.check_labels(experiment)
    _print_folds(experiment)
    preflight.check_combiners(experiment)
    identity["data"] = compute_digest(dataset.rows.drop(columns="path").to_csv())
    identity["weights"] = preflight.check_networks(experiment)
    if not (previous_record and previous_record["finished"]):
        preflight.check_disk(experiment)
    record = saving.create_record(experiment, command, leakage)
    record["identity"] = identity
    return experiment, record


def _find_matching_record(path: Path, paper: Paper, identity: dict[str, Any]) -> Record | None:
    """Return the record at `path`, if any. A run resumes only with the data, settings and code that it began with."""
    if not (record := find_record(path)):
        return None
    # A setting that is newer than the run had its recipe's value.
    stored = paper.resolve_settings({"recipe": record["settings"]["recipe"]}).get_identity() | record["identity"]
    if changed := [name for name, value in identity.items() if stored.get(name) != value]:
        state = "a finished" if record["finished"] else "an unfinished"
        raise InputError(f"{path} holds {state} run with other {', '.join(changed)}. Choose another --out.")
    return record


def _print_folds(experiment: Experiment) -> None:
    rows = experiment.dataset.rows
    counts = ", ".join(f"{label} {count:,}" for label, count in rows.groupby("label").size().items())
    print_message(f"{len(rows):,} images of {rows.subject.nunique():,} subjects: {counts}.")
    for split in experiment.splits:
        first, *others = experiment.get_test_folds(split)
        sizes = f"{len(first.fit):,} images to fit, {len(first.held_out):,} held out, {len(first.test):,} to test"
        protocol = "Subjects kept apart" if split == "subject" else "The papers' protocol, which can leak subjects"
        print_message(f"{protocol}: {f'{len(others) + 1} folds of about ' if others else ''}{sizes}.")
    held_out_labels = [set(rows.label.iloc[fold.held_out]) for fold in experiment.folds]
    if rare := ", ".join(sorted(set(experiment.classes) - set.intersection(*held_out_labels))):
        print_message(f"Too few subjects to hold one out in every fold: {rare}. Expect few predictions of those.")


def _train_models(experiment: Experiment, record: Record, directory: OutputDirectory) -> None:
    write_record(record, experiment.directory)
    train_members(experiment)

    print_message("Fitting the ensembles and saving the models.")
    descriptors = compute_descriptors(experiment.dataset)
    experiment.fold_results.update({fold: _fit_combiners(experiment, fold, descriptors) for fold in experiment.folds})
    with directory.replace_files(patterns=()) as staging_directory:
        saving.save_manifest(experiment, staging_directory)
        saving.save_results(experiment, staging_directory)
        saving.save_final_models(experiment, record, staging_directory)
    record["finished"] = True
    write_record(record, experiment.directory)


def _fit_combiners(experiment: Experiment, fold: Fold, descriptors: np.ndarray) -> FoldResult:
    result = combine_members(experiment, fold, descriptors if needs_scan_model(experiment, fold) else None)
    if fold is experiment.final_fold:
        result.combiners.extras[FAMILIARITY] = fit_familiarity(experiment, fold, descriptors)
    return result


def _prepare_study_models(experiment: Experiment) -> None:
    """Save the study fold's models, which a run does not retain. They are trained again for a study added later."""
    if experiment.study_directory.exists():
        return
    if (fold := experiment.study_fold) not in experiment.fold_results:
        train_members(experiment, [fold])
        experiment.fold_results[fold] = _fit_combiners(experiment, fold, compute_descriptors(experiment.dataset))
    saving.save_study_models(experiment, RunDirectory(experiment.directory).record)


def _write_report(experiment: Experiment) -> None:
    path = experiment.directory
    try:
        for name, study in list_report_studies(experiment).items():
            if not (section_directory := path / "results" / "sections" / name).exists():
                print_message(f"For the report: {name}.")
                _prepare_study_models(experiment)
                study(experiment).save(section_directory)
        write_report(path, experiment.config.show_ids)
    except BaseException:
        print_message(f"The trained models and their scores are saved in {path}. The same command resumes from here.")
        raise
    for stage_directory in path.glob("stages/" + "[0-9a-f]" * 8):
        shutil.rmtree(stage_directory)
    with suppress(OSError):  # absent, or holds a file of the user's
        (path / "stages").rmdir()
