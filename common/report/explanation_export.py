"""The output directory of `xaimed explain`: overlays, raw maps, trust scores and an index page."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from common.console import print_message, track_progress
from common.data.dataset import Dataset
from common.data.exclusions import count_reasons
from common.errors import InputError
from common.figures import OVERLAY_DPI
from common.files import create_path_atomically, write_csv
from common.preprocessing.concealment import CONCEALMENT_NOTE
from common.report import explanation_page
from common.report.blocks import Section
from common.report.maps_page import build_trust_blocks
from common.report.page import write_page
from common.runs.tables import describe_unfamiliar
from common.xai.cases import add_predictions, sample_balanced_indices
from common.xai.explainer import Explainer, check_models, resolve_class_indices
from common.xai.explanation import Explanation
from common.xai.masks import match_mask_files, read_masks
from common.xai.methods import find_method, parse_options
from common.xai.overlap import score_against_mask
from common.xai.system import System
from common.xai.trust import measure_trust

MAX_UNSAMPLED_COUNT, IMAGES_PER_CLASS = 24, 4  # without a limit, more images than the first are sampled by class
MAX_SAMPLED_COUNT = 48  # without a limit, however many classes there are
CANDIDATE_COUNT = 128  # unlabelled images that are classified to find some of each class
TRUST_IMAGE_COUNT = 10  # the sample for the costly trust scores, and the number of originals in memory at once
MAX_DISPLAYED_IMAGE_COUNT = 36


def write_explanations(
    system: System,
    dataset: Dataset,
    out: Path,
    *,
    methods: Sequence[str],
    model: str = "final",
    limit: int | None = None,
    masks: Path | None = None,
    flag_images: Callable[[np.ndarray], pd.DataFrame],
    target: str | int | None = None,
    seed: int = 0,
    show_ids: bool = False,
    **options: Any,
) -> Path:
    """Explain a sample of images, and write the files that docs/explanations.md lists.

    Args:
        system: The trained run.
        dataset: The images to sample from.
        out: The output directory.
        methods: The names of the attribution methods.
        model: The member or ensemble to explain.
        limit: The maximum number of images. None takes a few of each class, up to `MAX_SAMPLED_COUNT` in all.
        masks: A directory of ground-truth masks. Only images that have one are sampled.
        flag_images: Returns the columns `trained_on` and `unfamiliar` for the rows at the indices that it is given.
        target: The class to explain, by name or index. None explains the predicted classes.
        seed: The seed of the sample and of the methods.
        show_ids: Whether the page may show file names.
        **options: Fields of `Options`.

    Returns:
        The path of index.html.
    """
    settings = parse_options(seed=seed, **options)
    selected_methods = {method.name: method for method in map(find_method, methods)}
    check_models(system, [model])
    resolve_class_indices(target, system.classes, 1)
    if not methods or (limit is not None and limit < 1):
        raise InputError(f"Expected at least one method and a limit of 1 or more; got {methods=} and {limit=}.")

    rows, mask_notes = match_mask_files(masks, dataset.rows)
    indices = _select_images(system, dataset, rows, limit, seed)
    scope = _describe_scope(len(indices), len(dataset), masks is not None)
    print_message(scope)
    rows = rows.loc[np.sort(indices)].join(flag_images(indices)).assign(number=np.arange(len(indices)) + 1)
    notes = describe_unfamiliar(rows.unfamiliar.to_numpy())
    for note in notes:
        print_message(note)

    explainers = {name: Explainer(system, method, settings, len(indices)) for name, method in selected_methods.items()}
    case_rows, overlap_rows, panel_groups = [], [], []
    for start in track_progress(range(0, len(indices), TRUST_IMAGE_COUNT), "Explaining", unit="batch"):
        batch = indices[start : start + TRUST_IMAGE_COUNT]
        images, originals = dataset.pixels(batch), [dataset.read_original(index) for index in batch]
        regions = read_masks(dataset, rows.loc[batch])
        models = list(dict.fromkeys([model, *system.members])) if start == 0 else [model]
        results = {name: e.explain_images(images, models, target, originals) for name, e in explainers.items()}
        if start == 0:
            subjects = rows.subject.where(rows.subject != "", dataset.get_scan_ids())[batch].tolist()
            trust = measure_trust(system, images, results, seed=seed, models=[model], subjects=subjects)
        explanations = [by_model[model].conceal_images(dataset.has_annotations(batch)) for by_model in results.values()]
        for i, row in enumerate(rows.loc[batch].to_dict("records")):
            case = _describe_case(row, explanations, i)
            case_rows.append(case)
            for explanation in explanations:
                overlap_rows += _export_maps(explanation, i, case, regions[i] if regions else None, out)
            if len(case_rows) <= MAX_DISPLAYED_IMAGE_COUNT:
                panel_groups.append(explanation_page.build_case_panels(case, explanations, i))

    cases, overlap = pd.DataFrame(case_rows), pd.DataFrame(overlap_rows)
    tables = {"images": cases.iloc[indices.argsort()], "trust": trust, "masks": overlap, "left_out": dataset.left_out}
    for name, table in tables.items():
        if len(table):
            write_csv(table, out / f"{name}.csv")
    if len(dataset.left_out):
        notes.append(f"Left out {count_reasons(dataset.left_out.values.tolist())}. left_out.csv names each file.")
    notes += [CONCEALMENT_NOTE] if dataset.has_annotations(indices).any() else []
    sections = [
        explanation_page.build_gallery_section(cases, panel_groups, notes + mask_notes),
        Section("Can the maps be believed?", build_trust_blocks(trust)),
        Section("Against the masks", explanation_page.build_overlap_blocks(overlap) if masks else []),
        explanation_page.build_files_section(cases, show_ids),
    ]
    return write_page(out / "index.html", f"Where {model} looks", scope, sections)


def _select_images(system: System, dataset: Dataset, rows: pd.DataFrame, limit: int | None, seed: int) -> np.ndarray:
    if limit or len(rows) <= MAX_UNSAMPLED_COUNT:
        return sample_balanced_indices(rows, limit or len(rows), seed)
    if not rows.label.isin(system.classes).all():
        rows = add_predictions(system, dataset, sample_balanced_indices(rows, CANDIDATE_COUNT, seed))
        rows = rows.assign(label=rows.predicted)
    count = max(IMAGES_PER_CLASS * rows.label.nunique(), TRUST_IMAGE_COUNT)
    return sample_balanced_indices(rows, min(count, MAX_SAMPLED_COUNT), seed)


def _describe_scope(count: int, total_count: int, has_masks: bool) -> str:
    if count == total_count:
        return f"Maps of all {count:,} images." if count > 1 else "Maps of one image."
    restriction = " among those that have a mask" if has_masks else ""
    hint = f"--limit sets how many; without it, at most {MAX_SAMPLED_COUNT} are explained."
    return f"Maps of {count:,} of {total_count:,} images, drawn by class{restriction}. {hint}"


def _describe_case(row: dict[Any, Any], explanations: Sequence[Explanation], index: int) -> dict[str, Any]:
    """Return the row of images.csv for the image at `index` of `explanations`."""
    stem, first = re.sub(r"[^\w-]+", "_", Path(row["path"]).stem)[:40], explanations[0]
    return {
        "name": f"{row['number']:04}-{stem}",
        **{column: row[column] for column in ("path", "frame", "label", "trained_on", "unfamiliar")},
        "predicted": first.classes[first.probabilities[index].argmax()],
        "explained": first.classes[first.targets[index]],
        "probability": first.probabilities[index, first.targets[index]],
        "has_evidence": all(explanation.has_evidence[index] for explanation in explanations),
    }


def _export_maps(explanation: Explanation, index: int, case: dict, mask: np.ndarray | None, out: Path) -> list[dict]:
    """Write the maps of the full model and of each branch, and return their rows of masks.csv if there is a `mask`."""
    rows, method = [], explanation.method.name
    for branch in [None, *explanation.branches]:
        stem = re.sub(r"[^\w-]+", "_", "-".join(filter(None, [case["name"], method, branch])))
        values, overlay = explanation.on_picture(index, branch), Image.fromarray(explanation.overlay(index, branch))
        with create_path_atomically(out / "maps" / f"{stem}.npy") as temporary_path:
            np.save(temporary_path, values)
        with create_path_atomically(out / "overlays" / f"{stem}.png") as temporary_path:
            overlay.save(temporary_path, dpi=(OVERLAY_DPI, OVERLAY_DPI), compress_level=1)
        if mask is not None:
            row = {column: case[column] for column in ("name", "path", "trained_on")} | {"method": method}
            rows.append(row | {"model": branch or explanation.model} | score_against_mask(values, mask))
    return rows
