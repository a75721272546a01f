"""The figures of an evaluation: scores, curves and per-class heat maps."""

from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from common.evaluation.classes import Curve, compute_reliability, compute_roc_curves
from common.figures import COLOURS, INK, MUTED, PAGE_WIDTH, RULE, create_figure, truncate_name
from common.report.scored import ScoredSplit
from common.runs.results import FINAL

MAX_CURVE_COUNT, MAX_DRAWN_CLASSES = 8, 20
MAX_ANNOTATED_CLASSES = 12  # above this, counts would not fit in a confusion matrix's cells
_MESH_STYLE: dict = {"vmin": 0, "vmax": 1.1, "edgecolors": "white", "linewidth": 0.8}


def plot_scores(splits: list[ScoredSplit]) -> Figure:
    """Plot each model's accuracy and AUC, with intervals, under each of `splits`."""
    series = [(s, level) for s in splits for level in (["image"] if s.is_secondary else s.levels)]
    models = splits[0].list_models(splits[0].main_level)
    figure = create_figure(height=1.0 + len(models) * (0.17 + 0.075 * len(series)))
    panels = figure.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.06})
    titles = {"accuracy": "Accuracy", "auc": splits[0].get_metric_title("auc")}
    for axes, (metric, title) in zip(panels, titles.items(), strict=True):
        for index, (scored, level) in enumerate(series):
            value, low, high = scored.tabulate_scores([metric], level).reindex(models).T.to_numpy()
            positions = np.arange(len(models)) + 0.24 * (index - (len(series) - 1) / 2)
            colour = COLOURS[1] if scored.is_image_split else COLOURS[5 if index else 0]
            label = f"per {level}, {scored.context.describe_test_set(scored.results)}"
            axes.axvline(scored.get_estimate(metric, level).majority_baseline, color=colour, linestyle=":", linewidth=1)
            axes.hlines(positions, low, high, colour, linewidth=1.2)
            axes.plot(value, positions, "osD"[index], color=colour, markersize=4, label=label)
        axes.axhspan(len(models) - 1.5, len(models) - 0.5, color=RULE, alpha=0.35, linewidth=0, zorder=0)
        axes.set(title=title, xlim=(None, min(axes.get_xlim()[1], 1.01)), ylim=(len(models) - 0.5, -0.5))
        axes.grid(axis="x")
        axes.tick_params(left=False)
        axes.spines["left"].set_visible(False)
    panels[0].set_yticks(range(len(models)), map(truncate_name, models))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def plot_roc_curves(scored: ScoredSplit, positive_class: str) -> Figure:
    """Plot the ROC curve of every model in `scored`, for `positive_class` if there are two classes.

    With more classes, the curves are means over the classes, beside those of `final` on each class.
    """
    is_multi_class = len(np.unique(scored.results.y)) > 2
    row_count, model_styles = (
        len(scored.levels) if is_multi_class else 1,
        _assign_line_styles(scored.list_models(scored.main_level)),
    )
    figure = create_figure(height=2.6 * row_count)
    panels = iter(figure.subplots(row_count, 2).flat)
    for level in scored.levels:
        curves = {m: compute_roc_curves(scored.results.get_level(level), m) for m in scored.list_models(level)}
        by_model = {m: _average_curves(c) if is_multi_class else c[positive_class] for m, c in curves.items()}
        areas = {model: scored.get_estimate("auc", level, model)["value"] for model in curves}
        title = "Mean of the classes" if is_multi_class else truncate_name(positive_class, 18)
        _draw_roc_panel(next(panels), f"{title}, per {level}", by_model, areas, model_styles)
        if is_multi_class:
            areas = {name: np.trapezoid(y, x) for name, (x, y) in curves[FINAL].items()}
            lowest_classes = sorted(areas, key=areas.__getitem__)[:MAX_CURVE_COUNT]
            by_class = {name: curve for name, curve in curves[FINAL].items() if name in lowest_classes}
            _draw_roc_panel(
                next(panels), f"final by class, per {level}", by_class, areas, _assign_line_styles([*areas])
            )
    for unused in panels:
        unused.set_axis_off()
    return figure


def plot_reliability(scored: ScoredSplit, models: list[str]) -> Figure:
    """Plot a reliability diagram of `models` for each level of `scored`."""
    figure = create_figure(3.3 * len(scored.levels) + 1.4, 2.9)
    for axes, level in zip(figure.subplots(1, len(scored.levels), squeeze=False).flat, scored.levels, strict=True):
        _draw_unit_square(axes, f"Per {level}", "confidence", "fraction correct")
        for model in models:
            confidence, accuracy, case_counts = compute_reliability(scored.results.get_level(level), model).T.to_numpy()
            colour, line_style = (COLOURS[0], "-") if model == FINAL else (MUTED, "--")
            axes.scatter(confidence, accuracy, 4 + 160 * case_counts / case_counts.sum(), colour, clip_on=False)
            axes.plot(confidence, accuracy, line_style, color=colour, linewidth=1.1)
    figure.legend(axes.lines[1:], map(truncate_name, models), loc="outside right center")
    return figure


def plot_training_curves(history: pd.DataFrame) -> Figure:
    """Plot each member's loss and accuracy by epoch. `history` holds one fold's rows of history.csv."""
    members = list(history["member"].unique())
    figure = create_figure(height=2.3 + 0.2 * (len(members) // 4))
    panels = figure.subplots(1, 4)
    panels[1].sharey(panels[0])
    panels[3].sharey(panels[2])
    for axes, (metric, prefix) in zip(panels, product(["loss", "accuracy"], ["", "val_"]), strict=True):
        for member, style in _assign_line_styles(members).items():
            epochs = history[history["member"] == member]
            axes.plot(epochs["epoch"], epochs[prefix + metric], marker="o", markersize=2.5, markevery=[-1], **style)
        axes.set(title=f"{metric.title()}, {'held out' if prefix else 'fitted'}", xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    figure.legend(panels[0].lines, map(truncate_name, members), loc="outside lower center", ncols=4)
    return figure


def plot_efficiency(costs: pd.DataFrame) -> Figure:
    """Plot the accuracy, inference time and relative efficiency in `costs`, which is indexed by member."""
    titles = {"accuracy": "Accuracy", "ms per image": "Milliseconds per image", "relative": "Efficiency, best = 1"}
    costs = costs.assign(relative=(costs["efficiency"] / costs["efficiency"].max()).round(3))
    figure = create_figure(height=0.8 + 0.26 * len(costs))
    panels = figure.subplots(1, 3, sharey=True)
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        bars = axes.barh(range(len(costs)), costs[column].fillna(0), 0.65)
        axes.bar_label(bars, [f"{value:#.3g}".rstrip(".") if value >= 0 else "" for value in costs[column]], padding=3)
        axes.set(title=title, xticks=[], xmargin=0.3)
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(left=False)
    panels[0].set_yticks(range(len(costs)), map(truncate_name, costs.index))
    panels[0].invert_yaxis()
    return figure


def plot_confusion_matrices(matrices: dict[str, np.ndarray], classes: list[str], indices: np.ndarray) -> Figure:
    """Plot confusion matrices, in which a cell's shade is its fraction of the true class.

    Args:
        matrices: Confusion counts, by panel title.
        classes: All class names.
        indices: The indices of the classes to draw.

    Returns:
        The figure.
    """
    names, cells = [truncate_name(classes[index], 22) for index in indices], np.ix_(indices, indices)
    column_count = min(len(matrices), 4 if len(names) <= 4 else 2)
    row_count, margin = -(-len(matrices) // column_count), 0.065 * max(map(len, names))
    size = min((PAGE_WIDTH - margin - 0.5) / column_count, 1.4 + 0.25 * len(names))
    is_rotated = margin > 0.85 * size / len(names)
    height = (size * 0.85 + 0.4) * row_count + 0.5 + is_rotated * margin * 0.7
    figure = create_figure(size * column_count + margin + 0.5, height)
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    for axes, (title, counts) in zip(panels, matrices.items(), strict=False):
        texts = np.where((counts > 0) & (len(names) <= MAX_ANNOTATED_CLASSES), counts.astype(str), "")
        fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        _draw_cells(axes, fractions[cells], texts[cells], title, names)
    rotation = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_rotated else {}
    for axes in panels[len(matrices) - column_count : len(matrices)]:
        axes.set_xticks(np.arange(len(names)) + 0.5, names, **rotation)
    for unused in panels[len(matrices) :]:
        unused.set_axis_off()
    figure.supxlabel("predicted class", fontsize="medium")
    figure.supylabel("true class", fontsize="medium")
    return figure


def plot_class_scores(tables: dict[str, pd.DataFrame]) -> Figure:
    """Plot a heat map for each of `tables`, which maps a panel title to a result of `tabulate_class_scores`."""
    columns = {"precision": "precision", "recall": "recall", "F1": "F1", "false-negative rate": "missed"}
    names = [truncate_name(name) for name in next(iter(tables.values()))["class"]]
    figure = create_figure(1.6 + 3.2 * len(tables), 0.9 + 0.28 * len(names))
    panels = figure.subplots(1, len(tables), sharey=True, squeeze=False).flat
    for axes, (title, table) in zip(panels, tables.items(), strict=True):
        values = table[list(columns)].to_numpy()
        _draw_cells(axes, values, np.where(np.isnan(values), "", np.char.mod("%.2f", values)), title, names)
        # Lower is better only for the false-negative rate, so it has a separate colour map.
        axes.pcolormesh([3, 4], range(len(names) + 1), values[:, 3:], cmap="Oranges", **_MESH_STYLE)
        axes.set_xticks(np.arange(len(columns)) + 0.5, columns.values())
    return figure


def _assign_line_styles(names: list[str]) -> dict[str, dict[str, Any]]:
    """Assign a colour and a dash pattern to each name. Black is reserved for `final`."""
    pairs = cycle(product(["-", "--", ":"], [colour for colour in COLOURS if colour != "#000000"]))
    styles = {n: {"color": c, "linestyle": dash, "linewidth": 1.1} for n, (dash, c) in zip(names, pairs, strict=False)}
    return styles | ({FINAL: {"color": INK, "linewidth": 1.8}} if FINAL in names else {})


def _average_curves(curves: dict[str, Curve]) -> Curve:
    grid = np.linspace(0, 1, 401)
    return np.r_[0, grid], np.r_[0, np.mean([np.interp(grid, *curve) for curve in curves.values()], axis=0)]


def _draw_unit_square(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    axes.plot([0, 1], [0, 1], color=RULE, linewidth=1)
    axes.set(title=title, xlabel=x_label, ylabel=y_label, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])


def _draw_roc_panel(axes: Axes, title: str, curves: dict[str, Curve], areas: dict[str, float], styles: dict) -> None:
    _draw_unit_square(axes, title, "false-positive rate", "true-positive rate")
    lines = [axes.plot(*curve, **styles.get(name, {}))[0] for name, curve in curves.items()]
    labels = [f"{areas[name]:.2f}  {truncate_name(name, 18)}" for name in curves]
    axes.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7, handlelength=1.4)


def _draw_cells(axes: Axes, values: np.ndarray, texts: np.ndarray, title: str, names: list[str]) -> None:
    axes.pcolormesh(values, cmap="Blues", **_MESH_STYLE)
    for y, x in np.argwhere(texts != ""):
        colour = "white" if values[y, x] > 0.72 else INK
        axes.text(x + 0.5, y + 0.5, texts[y, x], color=colour, size=8, ha="center", va="center", in_layout=False)
    axes.set(title=title, xticks=[], ylim=(len(names), 0))
    axes.set_yticks(np.arange(len(names)) + 0.5, names)
    axes.tick_params(length=0, labelsize=8 if len(names) <= MAX_ANNOTATED_CLASSES else 6)
    axes.spines[:].set_visible(False)
