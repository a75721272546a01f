"""A finished run scored on other labelled data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from common.console import print_message
from common.data.classes import match_class_name
from common.data.dataset import Dataset
from common.data.exclusions import count_reasons
from common.errors import InputError
from common.evaluation.metrics import tabulate_metrics
from common.evaluation.summary import ScoringContext, summarize_results
from common.files import report_damaged_file, write_csv
from common.io.headers import match_subjects
from common.leakage.seen import match_signatures
from common.leakage.subjects import assign_subjects
from common.report.evaluation_page import write_evaluation
from common.runs.combiners import FAMILIARITY
from common.runs.run import Run
from common.runs.tables import describe_unfamiliar, tabulate_predictions
from common.scans.descriptor import describe


def evaluate_run(run: Run, dataset: Dataset, out: Path, merge: dict[str, list[str]]) -> pd.DataFrame:
    """Score `run` on `dataset`, with the classes in `merge` joined. Write a report into `out`; return the metrics."""
    dataset = _map_to_run_classes(run, dataset, merge)
    seen = find_training_images(run, dataset)
    if seen.all():
        raise InputError(
            "The run trained on all of these images or subjects. Pass new ones; if only their ids clash, rename those."
        )
    notes = [f"Left out {count_reasons(dataset.left_out.values.tolist())}. left_out.csv names each file."]
    notes = notes if len(dataset.left_out) else []
    if seen.any():
        notes.append(f"Left out {seen.sum():,} of {len(seen):,} images: the run trained on them or on their subjects.")
    has_subject_ids = bool((dataset.rows.subject[~seen] != "").all())
    dataset = assign_subjects(dataset.exclude_rows(seen, "the run trained on this image or subject"))[0]
    results, unfamiliar = run.predictor.predict_dataset(dataset)
    notes += describe_unfamiliar(unfamiliar)
    for note in notes:
        print_message(note)
    context = ScoringContext.from_run(run.record, run.manifest)
    context = replace(context, has_subject_ids=has_subject_ids, is_synthetic=False, is_external=True)
    print_message("\n".join(summarize_results(results, context)))
    metrics = tabulate_metrics(results, context.seed, context.diseased)
    write_csv(metrics, out / "metrics.csv")
    predictions = tabulate_predictions(dataset, results, unfamiliar, run.record["settings"]["confidence"])
    predictions = predictions.query("exclusion_reason == ''").drop(columns="exclusion_reason")
    write_csv(predictions.assign(label=list(results.rows.label)), out / "predictions.csv")
    write_csv(dataset.left_out, out / "left_out.csv")
    write_evaluation(results, metrics, out, context, notes)
    return metrics


def find_training_images(run: Run, dataset: Dataset, indices: np.ndarray | None = None) -> np.ndarray:
    """Return which images of `dataset` `run` trained on: by content, by subject id, or by the subject's appearance.

    Only the rows at `indices`, by default all, are compared by appearance, which is the expensive part.
    """
    split, number = run.record["kept_fold"]
    indices = np.arange(len(dataset)) if indices is None else indices
    with report_damaged_file(run.directory.path):
        rows, training_rows = dataset.rows, run.manifest[run.manifest[f"{split}_fold_{number}"] != "test"]
    seen = rows.digest.isin(training_rows.digest).to_numpy() | match_subjects(rows.subject, training_rows.subject)
    seen[indices] |= match_signatures(dataset.select_rows(indices), run.directory.load_signatures())
    return (seen | rows.subject.isin(set(rows.subject[seen]) - {""}).to_numpy())[indices]


def flag_images(run: Run, dataset: Dataset, indices: np.ndarray) -> pd.DataFrame:
    """Return the columns `trained_on` and `unfamiliar` of `run`, for the rows of `dataset` at `indices`."""
    familiarity = run.predictor.combiners.extras[FAMILIARITY]
    unfamiliar = [familiarity.predict(describe(dataset.pixels([index])))[0] for index in indices]
    return pd.DataFrame(
        {"trained_on": find_training_images(run, dataset, indices), "unfamiliar": unfamiliar}, index=indices
    )


def match_run_classes(run: Run, labels: pd.Series, merge: dict[str, list[str]]) -> dict[str, str | None]:
    """Map each of `labels` to its class in `run`, or to None, through the run's own merges and then `merge`."""
    classes_by_name = {name: name for name in run.classes}
    for new_name, old_names in [*run.record["reading"]["merge"].items(), *merge.items()]:
        if (name := match_class_name(new_name, run.classes)) is None:
            raise InputError(
                f"--merge names {new_name!r}, which is not among the run's classes: {', '.join(run.classes)}."
            )
        classes_by_name |= dict.fromkeys(old_names, name)

    def match_label(label: str) -> str | None:
        if label in classes_by_name:
            return classes_by_name[label]
        candidates = {classes_by_name[name] for name in classes_by_name if match_class_name(label, [name])}
        return candidates.pop() if len(candidates) == 1 else None

    return {label: match_label(label) for label in sorted(set(labels))}


def _map_to_run_classes(run: Run, dataset: Dataset, merge: dict[str, list[str]]) -> Dataset:
    classes = match_run_classes(run, dataset.rows.label, merge)
    for label, name in classes.items():
        if name is None:
            raise InputError(
                f"The run has no class {label!r}, nor exactly one that is spelled like it. "
                f"Map it with --merge CLASS={label}, CLASS being one of: {', '.join(run.classes)}."
            )
        if name != label:
            print_message(f"Reading the label {label!r} as the class {name!r}.")
    return replace(dataset, rows=dataset.rows.assign(label=dataset.rows.label.map(classes)))
