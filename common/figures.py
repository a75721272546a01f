"""The style of every figure."""

import functools

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

INK, MUTED, RULE = "#1c2530", "#5b6673", "#d5dae0"
# Okabe and Ito's colours, which are distinguishable under any common colour blindness.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c"]
PAGE_WIDTH = 8.0  # inches; a figure this wide fills the page's column
PLOT_DPI, OVERLAY_DPI = 150, 300
_FALLBACK_FONTS = ["Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "Malgun Gothic"]
_FALLBACK_FONTS += ["Arial Unicode MS", "Droid Sans Fallback"]


def create_figure(width: float = PAGE_WIDTH, height: float = 3.2) -> Figure:
    """Return an empty figure of `width` by `height` inches, with constrained layout. Add axes with `subplots`."""
    _configure_matplotlib()
    return FigureCanvasAgg(Figure(figsize=(width, height), layout="constrained")).figure


def truncate_name(name: str, width: int = 24) -> str:
    """Return `name` in at most `width` characters. Its middle is elided, since names tend to differ at their ends."""
    name = " ".join(name.split())
    return name if len(name) <= width else f"{name[: width // 2]}…{name[-((width - 1) // 2) :]}"


@functools.cache
def _configure_matplotlib() -> None:
    """Set the style for the process, not in a context: matplotlib creates tick labels only when it draws."""
    installed_fonts = set(font_manager.get_font_names())
    mpl.rc("font", family=["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed_fonts)], size=8.5)
    mpl.rc("text", parse_math=False, usetex=False, color=INK)
    mpl.rc("pdf", fonttype=42)  # journals refuse Type 3 fonts
    mpl.rc("axes", labelcolor=INK, edgecolor=MUTED, linewidth=0.6, titlesize=9, prop_cycle=cycler(color=COLOURS))
    mpl.rc("axes.spines", top=False, right=False)
    mpl.rc(("xtick", "ytick"), color=MUTED, labelcolor=INK)  # type: ignore[arg-type]
    mpl.rc("grid", color=RULE, linewidth=0.5)
    mpl.rc("lines", linewidth=1.5)
    mpl.rc("legend", frameon=False, fontsize=8)
