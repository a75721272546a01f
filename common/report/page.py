"""One self-contained HTML page, with its figures and tables as files beside it."""

import base64
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from common.figures import PLOT_DPI
from common.files import create_path_atomically, write_csv, write_text
from common.report.blocks import Block, FigureBlock, Section, Table
from common.report.tables import format_columns, render_latex

MAX_EXPANDED_ROWS = 30  # a longer table is collapsed
_MAX_PNG_BYTES, _MAX_JPEG_WIDTH = 250_000, 1600  # a larger PNG is embedded as a JPEG
_PIXELS_PER_INCH = 108

_LOADER = jinja2.PackageLoader("common.report", ".")
_TEMPLATES = jinja2.Environment(
    loader=_LOADER, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
)


def write_page(path: Path, title: str, subtitle: str, sections: Sequence[Section]) -> Path:
    """Write an HTML page, and each of its figures and tables into figures/ and tables/ beside it.

    Args:
        path: The file to write.
        title: The page's heading.
        subtitle: The line under the heading.
        sections: The content. A section without blocks is omitted.

    Returns:
        `path`.
    """
    counts: Counter[str] = Counter()
    rendered = [(s.title, [_render_block(b, path.parent, counts) for b in s.blocks]) for s in sections if s.blocks]
    write_text(_TEMPLATES.get_template("page.html").render(title=title, subtitle=subtitle, sections=rendered), path)
    return path


def _render_block(block: Block, directory: Path, counts: Counter[str]) -> dict[str, Any]:
    """Return the template variables of `block`. A table or figure is numbered by `counts`, and written to files."""
    variables = vars(block) | {"kind": type(block).__name__}
    if not isinstance(block, Table | FigureBlock):
        return variables
    label = "Table" if isinstance(block, Table) else "Figure"
    # A file name that is valid on any system, and that no earlier block has.
    stem = f"{label.lower()}s/{re.sub(r'[^a-z0-9_]+', '-', block.name.lower())[:80].strip('-') or 'unnamed'}"
    counts.update([label, stem])
    base_path = directory / (stem if counts[stem] == 1 else f"{stem}.{counts[stem]}")
    title, separator, details = block.caption.partition(". ")
    variables |= {"number": f"{label} {counts[label]}", "title": title + separator.strip(), "details": details}
    return variables | (_write_table(block, base_path) if isinstance(block, Table) else _write_figure(block, base_path))


def _write_table(table: Table, base_path: Path) -> dict[str, Any]:
    frame = table.flatten_index()
    write_csv(frame, Path(f"{base_path}.csv"))
    write_text(render_latex(frame, table.caption), Path(f"{base_path}.tex"))
    is_collapsed = table.collapsed or len(frame) > MAX_EXPANDED_ROWS
    return {"columns": format_columns(frame), "row_count": len(frame), "collapsed": is_collapsed}


def _write_figure(block: FigureBlock, base_path: Path) -> dict[str, Any]:
    rendered = block.render_figure()
    for suffix, content in vars(rendered).items():
        with create_path_atomically(Path(f"{base_path}.{suffix}")) as temporary_path:
            temporary_path.write_bytes(content)
    return _embed_image(rendered.png)


def _embed_image(png: bytes) -> dict[str, Any]:
    image = Image.open(io.BytesIO(png), formats=["PNG"])
    scale = _PIXELS_PER_INCH / image.info.get("dpi", [PLOT_DPI])[0]
    image_format, content = "png", png
    if len(png) > _MAX_PNG_BYTES:
        thumbnail, buffer = image.convert("RGB"), io.BytesIO()
        thumbnail.thumbnail((_MAX_JPEG_WIDTH, image.height))
        thumbnail.save(buffer, "JPEG", quality=85)
        image_format, content = "jpeg", buffer.getvalue()
    source = f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
    return {"source": source, "width": round(image.width * scale), "height": round(image.height * scale)}
