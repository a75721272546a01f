"""The blocks of a page: serialisable data, which a stage can save and a report can load later.

The first sentence of a caption is its title. A collapsed table or figure shows only that until it is opened.
"""

import io
import json
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from common.figures import OVERLAY_DPI, PLOT_DPI
from common.files import create_path_atomically, write_json
from common.migration import migrate_block


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str


@dataclass(frozen=True)
class Note:
    """A warning box."""

    text: str


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class Command:
    """A shell command."""

    text: str


@dataclass(frozen=True)
class Bullets:
    """An unordered list."""

    items: list[str]


@dataclass(frozen=True)
class Headline:
    """Large numbers side by side, each as (title, number, detail). The first is the main one."""

    cards: list[tuple[str, str, str]]


@dataclass(frozen=True, eq=False)
class Table:
    """A column `x` that is followed by `low` and `high`, or `x low` and `x high`, shows that interval."""

    name: str
    caption: str
    frame: pd.DataFrame
    collapsed: bool = False

    def flatten_index(self) -> pd.DataFrame:
        """Return the frame with its index as a column, unless that only numbers the rows."""
        is_range_index = self.frame.index.dtype.kind == "i" and not self.frame.index.name
        return self.frame.reset_index(drop=is_range_index, allow_duplicates=True).rename(columns=str)


@dataclass(frozen=True)
class RenderedFigure:
    """The contents of a figure's two files."""

    png: bytes
    pdf: bytes


@dataclass(frozen=True, eq=False)
class FigureBlock:
    """A captioned figure, whose files are named after `name`."""

    name: str
    caption: str
    figure: Figure | RenderedFigure
    collapsed: bool = False

    def render_figure(self) -> RenderedFigure:
        """Return the figure as PNG and PDF."""
        if isinstance(figure := self.figure, RenderedFigure):
            return figure
        dpi = OVERLAY_DPI if any(axes.images for axes in figure.axes) else PLOT_DPI
        png, pdf = io.BytesIO(), io.BytesIO()
        with warnings.catch_warnings():
            # A script that no installed font covers shows as boxes; the tables have the name in full.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure.savefig(png, format="png", dpi=dpi)
            figure.set_layout_engine("none")  # the layout is slow, and is already computed
            figure.savefig(pdf, format="pdf", dpi=dpi, metadata={"CreationDate": None})
        return RenderedFigure(png.getvalue(), pdf.getvalue())


Block = Text | Note | Heading | Command | Bullets | Headline | Table | FigureBlock


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks."""

    title: str
    blocks: list[Block]

    def save(self, directory: Path) -> None:
        """Write section.json and each figure's files into the new `directory`."""
        with create_path_atomically(directory) as temporary_path:
            temporary_path.mkdir()
            blocks = [_serialise_block(block, temporary_path / str(index)) for index, block in enumerate(self.blocks)]
            write_json({"title": self.title, "blocks": blocks}, temporary_path / "section.json")

    @classmethod
    def load(cls, directory: Path) -> "Section":
        """Read the section that was saved in `directory`."""
        stored = json.loads((directory / "section.json").read_bytes(), object_hook=migrate_block)
        blocks = [_deserialise_block(fields, directory / str(index)) for index, fields in enumerate(stored["blocks"])]
        return cls(stored["title"], blocks)


def _serialise_block(block: Block, stem: Path) -> dict[str, Any]:
    fields = {"kind": type(block).__name__, **vars(block)}
    if isinstance(block, Table):
        frame = block.flatten_index().to_json(orient="split", index=False, double_precision=15, default_handler=str)
        fields["frame"] = json.loads(frame)
    if isinstance(block, FigureBlock):
        rendered = block.render_figure()
        for suffix, content in vars(rendered).items():
            stem.with_suffix(f".{suffix}").write_bytes(content)
        fields["figure"] = zlib.crc32(rendered.png)
    return fields


def _deserialise_block(fields: dict[str, Any], stem: Path) -> Block:
    kind = {kind.__name__: kind for kind in Block.__args__}[fields.pop("kind")]
    if kind is Table:
        fields["frame"] = pd.DataFrame(**fields["frame"])
    if kind is FigureBlock:
        rendered = RenderedFigure(stem.with_suffix(".png").read_bytes(), stem.with_suffix(".pdf").read_bytes())
        if zlib.crc32(rendered.png) != fields["figure"]:
            raise ValueError(f"{stem.name}.png is damaged: its CRC-32 differs from that in section.json")
        fields["figure"] = rendered
    return kind(**fields)
