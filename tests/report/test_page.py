import numpy as np
import pandas as pd
import pytest
from PIL import Image

from common.evaluation.classes import count_confusions, tabulate_class_scores
from common.evaluation.metrics import tabulate_metrics
from common.figures import create_figure
from common.report import plots
from common.report.blocks import Bullets, FigureBlock, Note, Section, Table
from common.report.page import write_page
from common.report.privacy import anonymise_reason, hide_locations
from common.report.scored import ScoredSplit
from common.report.tables import format_columns, render_latex
from tests.evaluation.simulated import simulate_results
from tests.report.stored_runs import SPECIAL_CLASS_NAMES


def test_a_saved_section_gives_the_same_page(tmp_path):
    figure = create_figure(4, 4)
    figure.subplots().imshow(np.random.default_rng(0).random((300, 300)))
    frame = pd.DataFrame({"id": ["007", "NA"], "n": [1, 2000], "x": [0.25, np.nan]}, index=["a", "b"])
    figure_block = FigureBlock("map", "A map.", FigureBlock("", "", figure).render_figure())
    section = Section("Maps", [Note("Mind."), Bullets(["one"]), Table("t", "A table.", frame), figure_block])
    section.save(tmp_path / "saved")
    first = write_page(tmp_path / "a/page.html", "T", "", [section])
    second = write_page(tmp_path / "b/page.html", "T", "", [Section.load(tmp_path / "saved")])
    assert first.read_bytes() == second.read_bytes()
    assert (tmp_path / "b/tables/t.csv").read_text() == "index,id,n,x\na,007,1,0.25\nb,NA,2000,\n"
    with Image.open(tmp_path / "b/figures/map.png") as overlay:
        assert overlay.size == (1200, 1200)
    assert (tmp_path / "b/figures/map.pdf").read_bytes().startswith(b"%PDF")
    (tmp_path / "saved/3.png").write_bytes(b"")
    with pytest.raises(ValueError, match="damaged"):
        Section.load(tmp_path / "saved")


def test_block_names_neither_collide_nor_escape_the_directory(tmp_path):
    tables = [Table(name, "", pd.DataFrame({"n": [n]})) for n, name in enumerate(["../../x", "X", "轻", "度"])]
    write_page(tmp_path / "out/page.html", "T", "", [Section("S", tables)])
    assert [file.parent for file in tmp_path.rglob("*.csv")] == [tmp_path / "out/tables"] * 4


def test_numbers_are_formatted_with_their_intervals():
    frame = pd.DataFrame({"gain": [0.5, -0.0001], "low": [0.25, -0.1], "high": [0.75, 0.1], "p": [1e-9, 0.5]})
    gain, p = format_columns(frame)
    assert gain.cells == ["0.500", "0.000"] and p.cells == ["<0.001", "0.500"]
    assert r"0.500\\{\scriptsize 0.250--0.750}\end{tabular} & \textless{}0.001 \\" in render_latex(frame, "")
    assert r"$-$0.100 to 0.100" in render_latex(frame, "")


def test_a_long_latex_table_continues_in_further_floats():
    text = render_latex(pd.DataFrame({"name": [f"row{i}." for i in range(80)]}), "Long.")
    assert [part.count("row") for part in text.split(r"\end{table}")[:-1]] == [36, 36, 8]
    assert text.count(r"name \\") == 3 and all(f"row{i}." in text for i in range(80))


def test_latex_escapes_commands_in_a_cell():
    text = render_latex(pd.DataFrame({"a_b": [r"\input{x}", "[1]", "#~^"]}), "100% & more")
    assert r"\textbackslash{}input\{x\}" in text and "{[}1{]}" in text and r"\caption{100\% \& more}" in text
    assert r"a\_b" in text and r"\#\textasciitilde{}\textasciicircum{}" in text


@pytest.mark.parametrize(
    "location",
    ["/data/ann/scans", r"C:\Users\ann", r"\\server\ann", "~/ann", "../ann", "gs://ann/x", "ann.keras", "in/ann.CSV"],
)
def test_locations_are_hidden(location):
    assert (
        hide_locations(f"Read from {location}. Then ({location}), '{location}'")
        == "Read from [hidden]. Then ([hidden]), '[hidden]'"
    )


def test_ordinary_text_is_not_hidden():
    text = "ViT-B/16 from hf://google/vit, split 80/10/10, 3 / 4, doi:10.1038/s41598 and https://example.org/a."
    assert hide_locations(text) == text


def test_a_reason_keeps_its_kind_and_loses_its_details():
    assert anonymise_reason("can't be read: no tag for Ann Lee") == "can't be read"
    assert anonymise_reason("subject 'Ann O'Lee' has no label") == "subject [hidden] has no label"


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize(
    "names", [SPECIAL_CLASS_NAMES[2:4], SPECIAL_CLASS_NAMES, [f"a rather long name of class {i}" for i in range(23)]]
)
def test_no_label_overflows_its_figure(names):
    results = simulate_results(
        names, {"a member with a very long name indeed": 1, "final": 2}, subject_count=46, slice_count=2
    )
    scored = ScoredSplit(results, tabulate_metrics(results, 0))
    figures = [
        plots.plot_confusion_matrices(
            dict.fromkeys("ab", count_confusions(results, "final")), names, np.arange(len(names))
        ),
        plots.plot_class_scores(dict.fromkeys("ab", tabulate_class_scores(results, "final"))),
        plots.plot_roc_curves(scored, names[1]),
        plots.plot_scores([scored]),
    ]
    for figure in figures:
        figure.draw_without_rendering()
        bounds, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
        assert min(bounds.x0, bounds.y0, width - bounds.x1, height - bounds.y1) > -0.01


def test_small_positive_values_keep_their_digits():
    (efficiency,) = format_columns(pd.DataFrame({"efficiency": [0.000347, 0.00109]}))
    assert efficiency.cells == ["0.00035", "0.00109"]
