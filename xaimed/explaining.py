"""`explain`, for a run or for any Keras classifier."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from common.backend import keras
from common.console import print_message
from common.data.dataset import Dataset
from common.errors import InputError
from common.files import write_csv
from common.io import memory, storage
from common.leakage.subjects import assign_subjects
from common.outputs import check_inputs_outside, resolve_output_path, write_output_directory
from common.pipeline.external import flag_images, match_run_classes
from common.report.blocks import Note
from common.report.explanation_export import MAX_SAMPLED_COUNT, write_explanations
from common.report.page import write_page
from common.report.scan_page import build_scan_section
from common.runs.combiners import SCAN_MODEL
from common.runs.run import Data, Run
from common.runs.tables import describe_unfamiliar
from common.xai.explain import explain_model, explain_system
from common.xai.explainer import resolve_class_indices
from common.xai.explanation import Explanation
from xaimed.options import list_inputs
from xaimed.runs import load_run


def explain(
    source: Run | str | Path | keras.Model,
    images: Any,
    method: str = "gradcam",
    target: Any = None,
    *,
    model: str = "final",
    show_ids: bool = False,
    **options: Any,
) -> Explanation:
    """Compute maps of where a model finds evidence for a class.

    Args:
        source: A run or its directory, or any Keras image classifier.
        images: For a run, paths, a DataFrame, arrays or PIL images. For a Keras model, a batch as it takes one.
        method: One of the methods in docs/explanations.md.
        target: A class name or index, or one for each image; by default the predicted class.
        model: The member or ensemble of a run to explain.
        show_ids: Draw images with declared burned-in text without blurring them.
        **options: The method's options.

    Returns:
        The maps, on the pixels of `images`.

    Example:
        >>> run = load_run("xaimed-demo")
        >>> explain(run, run.predictions.path[0], target="lesion").maps.shape
        (1, 96, 96)
    """
    if isinstance(source, keras.Model):
        return explain_model(source, images, method, target, **options)
    run, images = load_run(source), memory.store_inputs(images)
    dataset = run.read(images)
    indices = _select_rows(dataset, images, target)
    originals = [dataset.read_original(index) for index in indices]
    explanation = explain_system(
        run.predictor, dataset.pixels(indices), method, models=[model], targets=target, originals=originals, **options
    )[model]
    cases = dataset.rows.join(flag_images(run, dataset, np.unique(indices))).loc[indices]
    for warning in describe_unfamiliar(cases.unfamiliar.to_numpy()):
        print_message(warning)
    flags = {name: cases[name].to_numpy() for name in ("unfamiliar", "trained_on")}
    explanation = replace(explanation, paths=list(cases.path), frames=list(cases.frame), **flags)
    return explanation if show_ids else explanation.conceal_images(dataset.has_annotations(indices))


def _select_rows(dataset: Dataset, images: list[str], target: Any) -> np.ndarray:
    """Return the rows' indices. A list of files gets a result for each entry, so that it lines up with `target`."""
    paths, rows_by_path = storage.expand_paths(images), dataset.rows.groupby("path").indices
    entries = list(map(storage.resolve_path, images))
    for path, reason in dataset.left_out.itertuples(index=False):
        if (path in paths and path not in rows_by_path) or (np.size(target) > 1 and path in set(dataset.unusable.path)):
            raise InputError(f"Cannot explain {path} ({reason}). Remove it from images.")
    if all(path in rows_by_path for path in entries):
        return np.concatenate([rows_by_path[path] for path in entries])
    return np.arange(len(dataset))


def write_maps(out: Path, run: Run, data: Data, methods: Sequence[str], **options: Any) -> Path:
    """Write the maps of `run` for `data` into `out`, by `methods` and under `options`. Return the page's path."""
    inputs = [run.directory.path, options["masks"], *list_inputs(data, {})]
    with write_output_directory(out, "explain", inputs) as staging:
        dataset = run.read(data)
        check_inputs_outside(resolve_output_path(out), dataset.sources)
        classes = match_run_classes(run, dataset.rows.label, {})
        labels = [classes[label] or label for label in dataset.rows.label]
        dataset = replace(dataset, rows=dataset.rows.assign(label=labels))
        if options["show_ids"]:
            dataset = replace(dataset, annotated_paths=frozenset())
        if options["model"] == SCAN_MODEL and SCAN_MODEL in run.record["extras"]:
            _explain_scans(staging, run, dataset, options["limit"], options["target"], options["seed"])
        else:
            flag_rows = partial(flag_images, run, dataset)
            write_explanations(run.predictor, dataset, staging, methods=methods, flag_images=flag_rows, **options)
    return out / "index.html"


def _explain_scans(out: Path, run: Run, dataset: Dataset, limit: int | None, target: str | None, seed: int) -> Path:
    if (dataset.rows.scan == "").any():
        dataset = assign_subjects(dataset)[0]
    index = None if target is None else int(resolve_class_indices(target, run.classes, 1)[0])
    model = run.predictor.combiners.extras[SCAN_MODEL]
    scan_count = limit or min(2 * len(run.classes), MAX_SAMPLED_COUNT)
    section, slices = build_scan_section(run.predictor, model, dataset, scan_count, index, seed)
    slices = slices.join(flag_images(run, dataset, slices.index.to_numpy()))
    write_csv(slices, out / "slices.csv")
    for warning in describe_unfamiliar(slices.unfamiliar.to_numpy()):
        print_message(warning)
        section.blocks.insert(0, Note(warning))
    return write_page(out / "index.html", "The scan model's evidence", "slices.csv names each scan", [section])
