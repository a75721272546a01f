"""Overlays of maps on images, and grids of them. Both colour scales suit colour-blind readers."""

from collections.abc import Sequence

import cv2
import matplotlib as mpl
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from skimage.segmentation import find_boundaries

from common.figures import OVERLAY_DPI, PAGE_WIDTH, create_figure, truncate_name
from common.xai.methods import LIME, Method

PANELS_PER_ROW = 6
MAX_PANEL_WIDTH, PANEL_GAP, LINE_HEIGHT, COLOUR_BAR_HEIGHT = 2.0, 0.08, 0.15, 0.42  # inches
PANEL_PIXELS = 600  # MAX_PANEL_WIDTH at OVERLAY_DPI
LIME_REGION_COUNT = 5  # drawn of each sign
# Both by whether the map is signed.
COLOUR_MAPS = {False: "viridis", True: "RdBu_r"}
COLOUR_BAR_LABELS = {False: ("no evidence", "strongest"), True: ("opposes", "supports")}


class Panel:
    """An RGB `image` under a `title`. `signed` selects the colour bar of an overlay, and is None for other images."""

    def __init__(self, image: np.ndarray, title: str = "", signed: bool | None = None) -> None:
        self.image, self.title, self.signed = scale_image(image, PANEL_PIXELS), title, signed


def format_label(name: str) -> str:
    """Return `name`, truncated to the width of a panel."""
    return truncate_name(name, 18)


def scale_image(image: np.ndarray, longer_side: int) -> np.ndarray:
    """Return `image` resized to `longer_side` pixels, with its aspect ratio."""
    factor = longer_side / max(image.shape[:2])
    size = [max(round(length * factor), 1) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC)


def draw_overlay(image: np.ndarray, values: np.ndarray, method: Method, signed: bool) -> np.ndarray:
    """Blend a map, scaled to its peak, with a greyscale copy of its image, so that every colour is the map's.

    Args:
        image: uint8 RGB.
        values: The map, of the same height and width.
        method: The map's method. Of LIME, only the strongest regions are drawn, with outlines.
        signed: Whether to use the diverging colour scale.

    Returns:
        uint8 RGB.
    """
    if method is LIME:  # regions under a tenth of the peak are noise
        levels = np.unique(values)
        strongest = np.r_[levels[levels < 0][:LIME_REGION_COUNT], levels[levels > 0][-LIME_REGION_COUNT:]]
        values = np.where(np.isin(values, strongest) & (np.abs(values) >= 0.1 * np.abs(levels).max()), values, 0)
    peak = np.percentile(np.abs(values), 99.5) if method.reads == "gradients" else 0  # gradients have outliers
    values = np.clip(values / (peak or np.abs(values).max() or 1), -1, 1)
    palette = mpl.colormaps[COLOUR_MAPS[signed]](np.arange(256), bytes=True)[:, :3]
    colours = palette.take((255 * ((values + 1) / 2 if signed else values)).astype(np.uint8), axis=0)
    opacity = (0.8 * np.sqrt(np.abs(values)) if signed else 0.45 + 0.25 * values).astype(np.float32)
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    overlay = cv2.blendLinear(colours, grey, opacity, 1 - opacity)
    if method is LIME:
        overlay[find_boundaries(np.unique(values, return_inverse=True)[1])] = 255
    return overlay


def pack_rows(groups: Sequence[Sequence[Panel]]) -> list[list[Panel]]:
    """Return rows that each hold as many complete `groups` of panels as fit."""
    step = max(PANELS_PER_ROW // len(groups[0]), 1)
    return [[panel for group in groups[i : i + step] for panel in group] for i in range(0, len(groups), step)]


def draw_panel_grid(rows: Sequence[Sequence[Panel]], row_names: Sequence[str] = ()) -> Figure:
    """Return a figure of the panels in `rows`, with `row_names` at the left and their colour bars below."""
    panels = [panel for row in rows for panel in row]
    column_count, margin = max(map(len, rows)), LINE_HEIGHT if row_names else 0
    column_width = min((PAGE_WIDTH - margin) / column_count, MAX_PANEL_WIDTH)
    width = column_width - PANEL_GAP
    height = width * min(max(panel.image.shape[0] / panel.image.shape[1] for panel in panels), 1.5)
    title_heights = [LINE_HEIGHT * max(len(panel.title.splitlines()) for panel in row) for row in rows]
    tops = COLOUR_BAR_HEIGHT + np.cumsum([PANEL_GAP + title + height for title in title_heights][::-1])[::-1]
    figure = create_figure(margin + column_width * column_count, tops[0])
    figure.set_layout_engine("none")  # explicit positions are several times faster for this many axes
    inches = np.tile(figure.get_size_inches(), 2)  # divides (left, bottom, width, height) into figure coordinates

    bottoms = tops - title_heights - PANEL_GAP - height
    for name, bottom in zip(row_names, bottoms, strict=False):
        figure.text(0.003, (bottom + height / 2) / tops[0], name, rotation=90, va="center")
    for row, bottom in zip(rows, bottoms, strict=True):
        for column, panel in enumerate(row):
            axes = figure.add_axes((margin + column * column_width + PANEL_GAP / 2, bottom, width, height) / inches)
            axes.imshow(scale_image(panel.image, round(max(width, height) * OVERLAY_DPI)), interpolation="none")
            axes.set_title(panel.title, fontsize=7.5, pad=3, y=1)
            axes.set_axis_off()

    scales = dict.fromkeys(panel.signed for panel in panels if panel.signed is not None)
    for index, signed in enumerate(scales):
        spacing = figure.get_figwidth() / len(scales)
        length = min(spacing / 2, 1.8)
        axes = figure.add_axes(((index + 0.5) * spacing - length / 2, 0.24, length, 0.09) / inches)
        bar = figure.colorbar(ScalarMappable(cmap=COLOUR_MAPS[signed]), cax=axes, orientation="horizontal")
        bar.set_ticks([0, 1], labels=COLOUR_BAR_LABELS[signed], fontsize=7.5)
    return figure
