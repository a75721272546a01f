"""The scan model's explanation: which slices of a scan support a class, and which of their pixels."""

import cv2
import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from common.data.dataset import Dataset
from common.preprocessing.concealment import CONCEALMENT_NOTE, RETOUCHING_CAPTION, blur_beyond_legibility
from common.report.blocks import Block, FigureBlock, Note, Section, Text
from common.scans.descriptor import describe
from common.scans.model import ScanModel
from common.xai.cases import sample_balanced_indices
from common.xai.drawing import PANELS_PER_ROW, Panel, draw_overlay, draw_panel_grid, format_label
from common.xai.methods import OCCLUSION
from common.xai.system import System

SCANS_PER_FIGURE = 4
MAX_DRAWN_SCAN_COUNT = 24
INTRODUCTION = (
    "The scan model is linear, so its prediction splits exactly into contributions of slices and pixels. Its layout "
    "features are folded left onto right: it pools each cell with its mirror image, so a map cannot show on which "
    "side a change lies."
)
CAPTION = (
    "Each scan's strongest slices. Over a slice is what it adds to the log odds of the class on the left. "
    f"The layout maps are folded left onto right. {RETOUCHING_CAPTION}"
)


def build_scan_section(
    system: System, model: ScanModel, dataset: Dataset, count: int, target: int | None, seed: int
) -> tuple[Section, pd.DataFrame]:
    """Explain a sample of scans, drawn evenly from the classes.

    Args:
        system: The trained run, for its class names and its display of images.
        model: The run's scan model.
        dataset: The scans to sample from.
        count: The sample size.
        target: The index of the class to explain, or None for each scan's predicted class.
        seed: The seed of the sample.

    Returns:
        The section, and a table of every slice's contribution.
    """
    rows = dataset.rows.assign(scan=dataset.get_scan_ids())
    scans = rows.scan[sample_balanced_indices(rows.drop_duplicates("scan"), count, seed)]
    panel_rows, row_names, tables = [], [], []
    for number, scan in enumerate(scans, start=1):
        slices = rows.loc[rows.scan == scan, ["path", "frame", "scan"]]
        pixels = dataset.pixels(slices.index)
        [probabilities] = model.predict_scans(describe(pixels), slices.scan).to_numpy()
        class_index = int(probabilities.argmax()) if target is None else target
        contributions, maps = model.explain(pixels, class_index)
        class_name = system.classes[class_index]
        tables.append(slices.assign(number=number, explained=class_name, contribution=contributions))
        if number > MAX_DRAWN_SCAN_COUNT:
            continue
        panels = []
        for i in np.argsort(-contributions)[:PANELS_PER_ROW]:
            image, values = system.prepare_for_display(dataset.read_original(slices.index[i])), maps[i]
            if slices.path.iloc[i] in dataset.annotated_paths:
                image, values = blur_beyond_legibility(image), blur_beyond_legibility(values)
            overlay = draw_overlay(image, cv2.resize(values, image.shape[1::-1]), OCCLUSION, signed=True)
            panels.append(Panel(overlay, f"slice {i + 1}: {contributions[i]:+.3f}", signed=True))
        panel_rows.append(panels)
        row_names.append(f"scan {number}\n{format_label(class_name)} ({probabilities[class_index]:.0%})")

    blocks: list[Block] = [Text(INTRODUCTION)]
    if len(tables) > len(panel_rows):
        blocks.append(Text(f"Only the first {len(panel_rows)} of {len(tables):,} explained scans are drawn."))
    if dataset.annotated_paths:
        blocks.append(Note(CONCEALMENT_NOTE))
    for number, batch in enumerate(gen_batches(len(panel_rows), SCANS_PER_FIGURE), start=1):
        blocks.append(FigureBlock(f"scans-{number}", CAPTION, draw_panel_grid(panel_rows[batch], row_names[batch])))
    return Section("Which slices, and where", blocks), pd.concat(tables)
