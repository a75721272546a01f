"""The report's sections on explanations: the maps, and their trust scores. They show no id or path."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from common.console import format_count
from common.data.dataset import Dataset
from common.preprocessing.concealment import CONCEALMENT_NOTE, RETOUCHING_CAPTION
from common.report.blocks import Block, Bullets, FigureBlock, Note, Section, Table, Text
from common.xai.cases import add_predictions, sample_balanced_indices
from common.xai.drawing import PANELS_PER_ROW, Panel, draw_panel_grid, format_label
from common.xai.explain import explain_system
from common.xai.explanation import Explanation
from common.xai.masks import match_mask_files, read_masks
from common.xai.methods import find_method
from common.xai.system import System
from common.xai.trust import BETTER, SIGNIFICANCE_LEVEL, measure_trust

CANDIDATES_PER_CLASS = 24  # classified in search of misclassified images
MAX_CLASS_COUNT, MAX_COMPARED_CLASS_COUNT = 12, 8  # drawn in all, and in a figure that compares models
MAX_SCRAMBLED_SIMILARITY = 0.5

MAP_LEGEND = (
    "A map shows where a model finds evidence for a class, which need not be where the disease is. "
    "Each is scaled to its own peak, so colours cannot be compared between images. "
    "A map titled 'no evidence' has no pixel that supports the class."
)


def build_maps_section(
    system: System, dataset: Dataset, methods: Sequence[str], models: Sequence[str], per_class: int, seed: int
) -> Section:
    """Draw maps of correctly classified and misclassified images of the commonest classes.

    Args:
        system: The trained run.
        dataset: The images to sample from.
        methods: The names of the attribution methods.
        models: The members and ensembles to compare.
        per_class: The number of images of each class. Up to half are selected because `final` misclassifies them.
        seed: The seed of the sample and of the methods.

    Returns:
        The section, with figures by class and by model.
    """
    class_counts = dataset.rows.label.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    cases = _select_cases(system, dataset, class_counts.index[:MAX_CLASS_COUNT], per_class, seed)
    indices, cases = cases.index.to_numpy(), cases.reset_index(drop=True)
    images, originals = dataset.pixels(indices), [dataset.read_original(index) for index in indices]
    is_annotated, explanations = dataset.has_annotations(indices), []
    for method in methods:
        by_model = explain_system(system, images, method, models=models, originals=originals, seed=seed)
        explanations.append({model: by_model[model].conceal_images(is_annotated) for model in by_model})

    sampling = "The cases are drawn at random, but wrong predictions are sought out, so they are commoner than in use."
    blocks: list[Block] = [Text(f"{MAP_LEGEND} {sampling}")]
    if len(class_counts) > MAX_CLASS_COUNT:
        scope = f"Only the {MAX_CLASS_COUNT} commonest of {len(class_counts)} classes are drawn."
        blocks.append(Text(f"{scope} The explain command draws maps of any image."))
    if is_annotated.any():
        blocks.append(Note(CONCEALMENT_NOTE))
    main_model = "final" if "final" in models else models[0]
    blocks += _draw_by_class(cases, [by_model[main_model] for by_model in explanations])
    for by_model in explanations:
        blocks += _draw_by_model(cases.drop_duplicates("label"), by_model)
    return Section("Where the models look", blocks)


def build_trust_section(
    system: System,
    dataset: Dataset,
    methods: Sequence[str],
    models: Sequence[str],
    count: int,
    seed: int,
    masks: Path | None = None,
) -> Section:
    """Measure the trust scores of a sample of images.

    Args:
        system: The trained run.
        dataset: The images to sample from.
        methods: The names of the attribution methods.
        models: The members and ensembles to score.
        count: The sample size.
        seed: The seed of the sample and of the methods.
        masks: A directory of ground-truth masks. Only images that have one are sampled.

    Returns:
        The section, with the verdicts and the tables of scores.
    """
    rows, notes = match_mask_files(masks, dataset.rows)
    rows = rows.loc[sample_balanced_indices(rows, count, seed)]
    images, regions = dataset.pixels(rows.index), read_masks(dataset, rows)
    all_models = list(dict.fromkeys([*models, *system.members]))
    explanations = {method: explain_system(system, images, method, models=all_models, seed=seed) for method in methods}
    trust = measure_trust(system, images, explanations, regions, seed, models, rows.subject.tolist())
    mask_blocks: list[Block] = [*map(Note, notes), build_mask_table(trust)] if masks else []
    return Section("Can the maps be believed?", [*build_trust_blocks(trust), *mask_blocks])


def build_trust_blocks(trust: pd.DataFrame) -> list[Block]:
    """Return the verdicts, warnings and tables for `trust`, a result of `measure_trust`."""
    procedure = (
        f"On {trust.images.max()} of the images, from {format_count(trust.subjects.max(), 'subject')}, the pixels that "
        "a map ranks highest were deleted first, and then inserted first into a blank image. A map is better than "
        "chance if that moves the model's prediction more than a random map does (one-sided signed-rank test at 5% on "
        "each subject's mean, not corrected for the number of maps). A scan with no subject id counts as one subject."
    )
    curves_caption = (
        "Deletion and insertion. Mean probability of the explained class: lower is better for deletion, "
        "higher for insertion. Beside each are the scores of a random map and of a blob at the centre."
    )
    checks_caption = (
        "Other checks. The fraction of the map outside the anatomy, beside that of a flat map; its rank correlation "
        "with the map of a model whose weights were shuffled, which should be low; and that between members."
    )
    curves = [f"{curve}{suffix}" for curve in ("deletion", "insertion") for suffix in ("", "_random", "_centre")]
    checks = ["outside_anatomy", "outside_by_chance", "scrambled_similarity", "agreement"]
    return [
        Text(procedure),
        Bullets(list(_describe_verdicts(trust))),
        *map(Note, _describe_warnings(trust)),
        Table("trust-deletion", curves_caption, _format_columns(trust.assign(p=trust.p_random), [*curves, "p"])),
        Table("trust-checks", checks_caption, _format_columns(trust, checks)),
    ]


def build_mask_table(overlap: pd.DataFrame) -> Table:
    """Return the table for `overlap`, which has the mean mask scores of each method and model."""
    caption = (
        "The maps against the masks. Pointing is how often a map's peak lies in the mask; a random point "
        "and the image's centre are scored alike. A flat map's fraction inside the mask equals the random "
        "point's score. A map with no evidence scores 0 on both."
    )
    columns = ["images", "pointing", "random_point", "centre_point", "inside_mask"]
    return Table("trust-masks", caption, _format_columns(overlap, columns))


def _describe_verdicts(trust: pd.DataFrame) -> Iterator[str]:
    for (method, verdict), rows in trust.groupby(["method", "verdict"], sort=False):
        weak_models = rows.model[rows.p_centre >= SIGNIFICANCE_LEVEL] if verdict == BETTER else []
        caveat = f" But {', '.join(weak_models)} did not clearly beat a centred blob." if len(weak_models) else ""
        yield f"{find_method(method).title} of {', '.join(rows.model)}: {verdict}.{caveat}"


def _describe_warnings(trust: pd.DataFrame) -> Iterator[str]:
    for row in trust[trust.no_evidence > 0].to_dict("records"):
        count = f"{row['no_evidence']} of {format_count(row['images'], 'image')}"
        yield f"{find_method(row['method']).title} of {row['model']} finds no evidence for the class in {count}."
    is_insensitive = trust.scrambled_similarity > MAX_SCRAMBLED_SIMILARITY
    is_outside = trust.outside_anatomy > trust.outside_by_chance + 0.05
    warnings = {
        "stays much the same when the weights are shuffled, so it shows the image more than the model": is_insensitive,
        "lies outside the anatomy more than a flat map would, so the model may be using a shortcut": is_outside,
    }
    for warning, applies in warnings.items():
        for method, rows in trust[applies].groupby("method", sort=False):
            yield f"{find_method(method).title} of {', '.join(rows.model)} {warning}."


def _format_columns(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    table = table.assign(method=[find_method(name).title for name in table.method])
    table = table.filter(["method", "model", *columns]).dropna(axis=1, how="all")
    return table.rename(columns=lambda column: column.replace("_", " "))


def _select_cases(system: System, dataset: Dataset, labels: pd.Index, per_class: int, seed: int) -> pd.DataFrame:
    count = max(CANDIDATES_PER_CLASS, per_class) * len(labels)
    indices = sample_balanced_indices(dataset.rows[dataset.rows.label.isin(labels)], count, seed)
    rows = add_predictions(system, dataset, indices)
    rows["is_wrong"] = rows.predicted != rows.label
    rows["rank"] = rows.groupby(["label", "is_wrong"]).cumcount()
    cases = rows.sort_values(["rank", "is_wrong"], kind="stable").groupby("label").head(per_class)
    return cases.sort_values(["label", "is_wrong"], kind="stable")


def _draw_by_class(cases: pd.DataFrame, explanations: Sequence[Explanation]) -> Iterator[FigureBlock]:
    """Draw a column for each case and a row for each method. Classes share a figure where they fit."""
    first, classes = explanations[0], list(cases.label.unique())
    titles = cases.label.map(format_label) + np.where(cases.is_wrong, "\nWRONG", "\nright")
    for batch in gen_batches(len(classes), max(PANELS_PER_ROW // cases.label.value_counts().max(), 1)):
        indices = cases.index[cases.label.isin(classes[batch])]
        rows = [[Panel(first.images[i], titles[i]) for i in indices]]
        rows += [[e.create_panel(i, e.describe_target(i) if e is first else "") for i in indices] for e in explanations]
        caption = (
            f"Maps of {first.model} for {', '.join(classes[batch])}. Over each image is its true class, and under "
            f"it the predicted class, which is the one explained. {RETOUCHING_CAPTION}"
        )
        figure = draw_panel_grid(rows, ["", *(explanation.method.title for explanation in explanations)])
        yield FigureBlock(f"maps-{first.method.name}-{'-'.join(classes[batch])}", caption, figure)


def _draw_by_model(cases: pd.DataFrame, by_model: Mapping[str, Explanation]) -> list[FigureBlock]:
    """Draw a row for one case of each class, and a column for each model or branch."""
    method = next(iter(by_model.values())).method
    columns: dict[str, tuple[Explanation, str | None]] = {}
    for model, explanation in by_model.items():
        if not any(np.allclose(explanation.maps, other.maps) for other, _ in columns.values()):
            columns |= {branch or model: (explanation, branch) for branch in [None, *explanation.branches]}
    if len(columns) == 1:
        return []
    indices = cases.index[:MAX_COMPARED_CLASS_COUNT]
    scope = f" Only the first {len(indices)} classes are drawn." if len(indices) < len(cases) else ""
    rows = [
        [e.create_panel(i, format_label(name) if i == indices[0] else "", b) for name, (e, b) in columns.items()]
        for i in indices
    ]
    caption = (
        f"{method.title} of each model, on the same images. All explain the class that the final "
        f"model predicts. A model whose maps repeat another's is left out.{scope} {RETOUCHING_CAPTION}"
    )
    figure = draw_panel_grid(rows, [format_label(label) for label in cases.label[indices]])
    return [FigureBlock(f"maps-{method.name}-by-model", caption, figure, collapsed=method.reads == "gradients")]
