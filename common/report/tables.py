"""A table's cells as text, for HTML and for LaTeX."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

DASH = "\N{EN DASH}"

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "}
    | {"→": r"$\rightarrow$", "\N{MINUS SIGN}": "$-$", DASH: "--"}
)
_LINES_PER_PAGE = 36
_FIT_TO_TEXT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


@dataclass(frozen=True)
class Column:
    """A formatted column. `intervals` holds an empty string for a cell without one."""

    title: str
    is_numeric: bool
    cells: list[str]
    intervals: list[str]


def format_columns(frame: pd.DataFrame) -> list[Column]:
    """Format the columns of `frame`, merging each pair of bounds into the column that it follows."""
    names, columns = list(frame.columns), []
    for index, name in enumerate(names):
        if _has_interval(names, index - 1) or _has_interval(names, index - 2):
            continue
        values = frame.iloc[:, index].infer_objects()
        number_format = _choose_number_format(name, values)
        intervals = [""] * len(frame)
        if _has_interval(names, index):
            bounds = frame.iloc[:, index + 1 : index + 3].to_numpy(float)
            intervals = [_format_range(low, high, number_format) if low < high else "" for low, high in bounds]
        cells = [_format_cell(value, number_format) for value in values]
        columns.append(Column(name, values.dtype.kind in "iuf", cells, intervals))
    return columns


def render_latex(frame: pd.DataFrame, caption: str) -> str:
    """Render `frame` and `caption` as a LaTeX float per page, shrunk to the text width. Needs booktabs and graphicx."""
    columns = format_columns(frame)
    header, *body = [" & ".join(row) + r" \\" for row in zip(*map(_format_latex_cells, columns), strict=True)]
    alignment = "".join("r" if column.is_numeric else "l" for column in columns)
    row_count = _LINES_PER_PAGE // (2 if any(any(column.intervals) for column in columns) else 1)
    lines, title = [], rf"\caption{{{caption.translate(_LATEX_ESCAPES)}}}"
    for start in range(0, max(len(body), 1), row_count):
        lines += [r"\begin{table}", r"\centering", title, _FIT_TO_TEXT, rf"\begin{{tabular}}{{{alignment}}}"]
        lines += [r"\toprule", header, r"\midrule", *body[start : start + row_count], r"\bottomrule"]
        lines += [r"\end{tabular}}", r"\end{table}", ""]
        title = r"\addtocounter{table}{-1}\caption{Continued.}"
    return "\n".join(lines)


def _format_latex_cells(column: Column) -> list[str]:
    """Format the title and the cells of `column`. An interval goes under its value, in small type."""
    cells, spans = ([text.translate(_LATEX_ESCAPES) for text in texts] for texts in (column.cells, column.intervals))
    return [column.title.translate(_LATEX_ESCAPES)] + [
        rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{cell}\\{{\scriptsize {span}}}\end{{tabular}}" if span else cell
        for cell, span in zip(cells, spans, strict=True)
    ]


def _has_interval(names: list[str], index: int) -> bool:
    name, following = names[max(index, 0)], names[index + 1 : index + 3]
    return index >= 0 and following in (["low", "high"], [f"{name} low", f"{name} high"])


def _choose_number_format(name: str, values: pd.Series) -> str:
    """Choose one format for all `values` of the column `name`, so that their decimal points align."""
    if name == "p" or values.dtype.kind != "f":
        return "p" if name == "p" else ".4g"
    largest = values[np.isfinite(values)].abs().max()
    if largest >= 1000 or (largest > 1 and (values.dropna() % 1 == 0).all()):
        return ",.0f"
    if values.min() > 0 and 0.001 <= largest < 0.01:  # three decimals would show at most one digit
        return ".5f"
    return ".1f" if largest >= 10 else ".2g" if 0 < largest < 0.001 else ".3f"


def _format_range(low: float, high: float, number_format: str) -> str:
    return (" to " if low < 0 else DASH).join(_format_cell(bound, number_format) for bound in (low, high))


def _format_cell(value: object, number_format: str) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if pd.isna(value) is True:
        return DASH
    if not isinstance(value, float | np.floating):
        return str(value)
    if number_format == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return f"{value:z{number_format}}".replace("-", "\N{MINUS SIGN}")
