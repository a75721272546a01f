"""The output of `xaimed audit`: audit.html, audit.json and groups.csv."""

from collections.abc import Iterator
from pathlib import Path, PurePath

import cv2
import numpy as np
import pandas as pd

from common.console import format_count
from common.data.plan import get_predefined_test_mask
from common.evaluation.formatting import METRIC_TITLES, include_if
from common.figures import create_figure, truncate_name
from common.files import write_csv, write_json
from common.leakage.audit import Audit
from common.preprocessing.concealment import CONCEALMENT_NOTE, RETOUCHING_CAPTION, blur_beyond_legibility
from common.preprocessing.endoscopy import hide_text
from common.report.blocks import Block, FigureBlock, Headline, Note, Section, Table, Text
from common.report.page import write_page

EXAMPLE_COUNT, EXAMPLE_SIZE = 6, 224
MAX_LISTED_ROWS = 500
SPLIT_TITLES = {"given": "The given split", "image": "Images at random", "subject": "Groups kept whole"}


def write_audit(audit: Audit, output_directory: Path, show_ids: bool = False) -> Path:
    """Write the files of a leakage audit.

    Args:
        audit: The findings.
        output_directory: Receives audit.html, audit.json, groups.csv, figures/ and tables/.
        show_ids: Whether the page shows ids, file names and images that are not retouched.

    Returns:
        The path of audit.html.
    """
    write_json(audit.summary, output_directory / "audit.json")
    write_csv(audit.groups, output_directory / "groups.csv")
    sections = [
        Section("Result", _build_result_blocks(audit, show_ids)),
        Section("Examples", _build_example_blocks(audit, show_ids)),
        Section("What the split is worth", _build_lookup_blocks(audit)),
        Section("Conflicting labels", _build_conflict_blocks(audit, show_ids)),
        Section("Groups", list(_build_group_blocks(audit, show_ids))),
    ]
    subtitle = "This page shows a few images, but no id or file name. groups.csv and audit.json hold those."
    if show_ids:
        subtitle = "This page shows ids and file names from the data. Share it only as you would share them."
    return write_page(output_directory / "audit.html", "Leakage audit", subtitle, sections)


def _build_result_blocks(audit: Audit, show_ids: bool) -> list[Block]:
    summary = audit.summary
    exact, near = summary["exact_copies"], summary["near_copies"]
    cards = [
        ("Groups", f"{summary['groups']:,}", f"among {format_count(summary['images'], 'image')}"),
        ("Copies", f"{exact + near:,}", f"{exact:,} exact, {near:,} near"),
    ]
    if summary["test_images"]:
        detail = f"{summary['leaked_images']:,} of {summary['test_images']:,}"
        cards.insert(0, ("Test images that leak", f"{summary['leaked_fraction']:.1%}", detail))
    if not audit.leaks:
        return [Headline(cards), Text(audit.message)]
    hint = "Split by the group column of groups.csv instead. xaimed train does so by itself."
    return [Headline(cards), Note(audit.message if show_ids else audit.verdict), Text(hint)]


def _build_example_blocks(audit: Audit, show_ids: bool) -> list[Block]:
    """Draw pairs of each kind from different groups, first those that cross the predefined split."""
    rows, pairs, is_test = audit.dataset.rows, audit.pairs, get_predefined_test_mask(audit.dataset.rows)
    pairs = pairs.assign(within=is_test[pairs.a] == is_test[pairs.b], group=rows.subject.to_numpy()[pairs.a])
    pairs = pairs.sort_values(["within", "similarity"], ascending=[True, False]).drop_duplicates(["group", "kind"])
    pairs = pairs.assign(rank=pairs.groupby(["within", "kind"]).cumcount()).sort_values(["within", "rank"])
    caption = (
        "Pairs that belong together. Each column is one pair, and its number is the correlation of their fine detail. "
        "Pairs that cross the given split come first."
    )
    return [_draw_pairs(audit, pairs, "pairs", caption, show_ids)] if len(pairs) else []


def _build_lookup_blocks(audit: Audit) -> list[Block]:
    scores = {name: score for name, score in audit.summary["nearest_neighbour"].items() if score}
    if not scores:
        return []
    table = pd.DataFrame(scores).T.rename(index=SPLIT_TITLES, columns=METRIC_TITLES).rename_axis("split")
    text = "A lookup gives each test image the label of the most similar training image, by raw pixels."
    if {"image", "subject"} <= scores.keys():
        by_image, by_group = scores["image"]["accuracy"], scores["subject"]["accuracy"]
        text += (
            f" It scores {by_image:.1%} with images split at random and {by_group:.1%} with groups kept "
            "whole. It learns nothing, so a large gap is what a model can gain by recognising subjects."
        )
    caption = "The lookup's score under each split. Splits other than the given one have five folds."
    return [Text(text), Table("nearest_neighbour", caption, table)]


def _build_conflict_blocks(audit: Audit, show_ids: bool) -> list[Block]:
    conflicts = audit.conflicts.sort_values(["copy_set", "label"])
    if conflicts.empty:
        return [Text("No image has a copy under another label.")]
    by_set = conflicts.assign(row=conflicts.index).groupby("copy_set").row
    pairs = pd.DataFrame({"a": by_set.first(), "b": by_set.last()})
    table = conflicts.assign(image=by_set.ngroup() + 1).head(MAX_LISTED_ROWS)
    table = table[["image", "label", "path"]] if show_ids else table[["image", "label"]].assign(line=table.index + 2)
    line_note = "" if show_ids else " Lines are those of groups.csv."
    return [
        Note(f"Found {format_count(len(pairs), 'image')} with a copy under another label."),
        _draw_pairs(audit, pairs, "conflicts", "One image, two labels. Each column is one pair of copies.", show_ids),
        Table("conflicts", f"Copies whose labels differ. At most {MAX_LISTED_ROWS} are listed.{line_note}", table),
    ]


def _build_group_blocks(audit: Audit, show_ids: bool) -> Iterator[Block]:
    summary, rows = audit.summary, audit.dataset.rows
    yield Text(
        f"The largest group has {format_count(summary['largest_group'], 'image')}. "
        f"Images in a group of their own: {summary['alone']:,}. Blank images: {summary['blank_images']:,}. "
        f"Groups with more than one label: {summary['mixed_groups']:,}."
    )
    if summary["images_without_id"]:
        yield Text(
            "Pixels link copies and neighbouring slices. They do not link slices that lie far apart, or "
            "other views of one patient, so give subject ids if you have them."
        )
    classes = rows.groupby(rows.label.replace("", "(no label)")).subject.agg(images="size", groups="nunique")
    yield Table("classes", "Images and groups in each class.", classes)
    if (joined := summary["joined_ids"]) and not show_ids:
        yield Text(f"Ids that share an image with another, and so were joined to it: {len(joined):,}.")
    elif joined:
        table = pd.DataFrame(joined.items(), columns=["id", "joined to"])
        yield Table("joined_ids", "Ids that share an image, and so count as one subject.", table)
    if audit.leaks:
        counts = pd.crosstab(rows.subject.rename("group"), rows.given_split.replace("", "train"))
        counts = counts[np.count_nonzero(counts, axis=1) > 1].head(MAX_LISTED_ROWS)
        if not show_ids:
            counts.index = pd.RangeIndex(1, len(counts) + 1, name="group")
        caption = f"Groups on more than one side. Images in each part, for at most {MAX_LISTED_ROWS} groups."
        yield Table("leaking_groups", caption, counts, collapsed=True)


def _draw_pairs(audit: Audit, pairs: pd.DataFrame, name: str, caption: str, show_ids: bool) -> FigureBlock:
    figure = create_figure(height=3.7)
    columns = figure.subplots(2, EXAMPLE_COUNT).T
    for axes in columns.flat:
        axes.set_axis_off()
    for column, pair in zip(columns, pairs.itertuples(), strict=False):
        indices = sorted([pair.a, pair.b], key=lambda row: audit.dataset.rows.given_split[row] == "test")
        if "kind" in pairs:
            column[0].set_title(f"{pair.kind}, {pair.similarity:.2f}", size=8)
        for axes, index in zip(column, indices, strict=True):
            row = audit.dataset.rows.iloc[index]
            lines = [row.given_split, row.label, include_if(show_ids, PurePath(row.path).name)]
            image = audit.dataset.read_original(index)
            if not show_ids:
                image = (blur_beyond_legibility if row.path in audit.dataset.annotated_paths else hide_text)(image)
            axes.imshow(cv2.resize(image, (EXAMPLE_SIZE, EXAMPLE_SIZE), interpolation=cv2.INTER_AREA))
            text = "\n".join(filter(None, (truncate_name(line, 20) for line in lines)))
            axes.text(0.5, -0.04, text, size=7, ha="center", va="top", transform=axes.transAxes)
    if not show_ids:
        caption += f" {RETOUCHING_CAPTION}" + include_if(audit.dataset.annotated_paths, f" {CONCEALMENT_NOTE}")
    return FigureBlock(name, caption, figure)
