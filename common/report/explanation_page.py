"""The sections of the index page of `xaimed explain`."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from sklearn.utils import gen_batches

from common.preprocessing.concealment import RETOUCHING_CAPTION
from common.report.blocks import Block, FigureBlock, Note, Section, Table, Text
from common.report.maps_page import MAP_LEGEND, build_mask_table
from common.xai.drawing import Panel, draw_panel_grid, format_label, pack_rows
from common.xai.explanation import Explanation

ROWS_PER_FIGURE = 4
CAPTION = f"Images and their maps. Over each map is the class it explains, with its probability. {RETOUCHING_CAPTION}"
TRAINED_ON_NOTE = (
    "The run trained on {} of these images, or on others of the same subjects. They are marked. "
    "A map of such an image may show what the model has memorised."
)


def build_case_panels(case: dict[str, Any], explanations: Sequence[Explanation], index: int) -> list[Panel]:
    """Return panels of the image at `index`, titled from its row `case`, and of its maps in `explanations`."""
    is_wrong = case["label"] in explanations[0].classes and case["label"] != case["predicted"]
    marks = ["TRAINED ON"] * case["trained_on"] + ["UNFAMILIAR"] * case["unfamiliar"] + ["WRONG"] * is_wrong
    title = f"{case['name'].partition('-')[0]} {format_label(case['label'])}\n" + "\n".join(marks)
    panels = [Panel(explanations[0].images[index], title)]
    for explanation in explanations:
        for branch in [None, *explanation.branches]:
            subtitle = format_label(branch) if branch else explanation.describe_target(index)
            panels.append(explanation.create_panel(index, f"{explanation.method.title}\n{subtitle}", branch))
    return panels


def build_gallery_section(cases: pd.DataFrame, panel_groups: Sequence[list[Panel]], notes: Sequence[str]) -> Section:
    """Return the section that shows `notes` and, sorted by class, the `panel_groups` of the first `cases`."""
    blocks: list[Block] = [Text(MAP_LEGEND), *map(Note, notes)]
    if trained_count := cases.trained_on.sum():
        blocks.append(Note(TRAINED_ON_NOTE.format(trained_count)))
    if len(panel_groups) < len(cases):
        blocks.append(Text(f"Only {len(panel_groups)} are drawn here. The directory overlays has all {len(cases):,}."))
    order = cases.head(len(panel_groups)).sort_values(["label", "predicted", "name"]).index
    rows = pack_rows([panel_groups[index] for index in order])
    for number, batch in enumerate(gen_batches(len(rows), ROWS_PER_FIGURE), start=1):
        blocks.append(FigureBlock(f"maps-{number}", CAPTION, draw_panel_grid(rows[batch])))
    return Section("Maps", blocks)


def build_overlap_blocks(overlap: pd.DataFrame) -> list[Block]:
    """Return the means of the per-image mask scores in `overlap`.

    Images that the run trained on would inflate the scores, so they count only where there is no other.
    """
    is_trained = overlap.trained_on
    groups = (overlap if is_trained.all() else overlap[~is_trained]).groupby(["method", "model"], sort=False)
    table = build_mask_table(groups.mean(numeric_only=True).assign(images=groups.size()).reset_index())
    if is_trained.all():
        return [Note("The run trained on all of these images, so the scores may not hold for new ones."), table]
    return [Text("Images that the run trained on are left out of these scores."), table] if any(is_trained) else [table]


def build_files_section(cases: pd.DataFrame, show_ids: bool) -> Section:
    """Return the section that lists `cases`. Their names end in the images' file names only with `show_ids`."""
    caption = "The images. Each has a PNG in overlays and a float32 array in maps, whose names start as given here."
    names = cases.name if show_ids else cases.name.str.partition("-")[0]
    table = cases.assign(name=names).drop(columns=["path", "frame"]).sort_values("name", ignore_index=True)
    return Section("Files", [Table("images", caption, table)])
