import html
import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from common.errors import InputError
from common.evaluation.metrics import tabulate_metrics
from common.evaluation.published import compare_with_published
from common.evaluation.summary import ScoringContext, summarize_results
from common.files import read_csv
from common.report.blocks import FigureBlock, Note, RenderedFigure, Table
from common.report.evaluation_page import write_evaluation
from common.report.run_page import write_report
from common.report.scored import ScoredSplit
from common.report.sections.confounds import build_subgroup_blocks
from common.report.sections.headline import build_headline_blocks
from common.report.sections.scores import build_class_blocks, build_curve_blocks
from common.report.stored_run import StoredRun
from tests.evaluation.simulated import simulate_cohort, simulate_mixed_scans, simulate_results
from tests.report.stored_runs import PRIVATE_STRINGS, SPECIAL_CLASS_NAMES, write_run


def read_page_text(directory):
    """Return the visible text of the report in `directory`."""
    page = (directory / "report.html").read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def read_page_and_tables(directory):
    """Return the names and contents of the report and the tables in `directory`, without embedded images."""
    files = [directory / "report.html", *directory.glob("tables/*")]
    return re.sub(r"base64,[^\"]*", "", "\n".join(f"{f.name} {f.read_text(encoding='utf-8')}" for f in files))


@pytest.fixture
def skip_rendering(monkeypatch):
    """Figures are built but not rendered, which is most of a report's time."""
    png = io.BytesIO()
    Image.new("RGB", (4, 4)).save(png, "PNG")
    monkeypatch.setattr(FigureBlock, "render_figure", lambda self: RenderedFigure(png.getvalue(), b""))


def test_the_subject_split_comes_first_then_the_papers_protocol_then_the_published_one(reproduced_run):
    accuracy = read_csv(reproduced_run / "metrics.csv").query("model == 'final' and metric == 'accuracy'")
    accuracy = accuracy.set_index(["split", "level"]).value
    text = read_page_text(reproduced_run)
    cards = [
        f"Accuracy on new subjects {accuracy['subject', 'scan']:.1%}",
        f"Accuracy under the papers' protocol {accuracy['image', 'image']:.1%}",
        "Published accuracy 98.0% Measured by the authors on 21,976 other images",
    ]
    offsets = [text.index(card) for card in cards]
    assert offsets == sorted(offsets) and offsets[-1] < text.index("The data holds")


@pytest.mark.parametrize(
    "statement",
    [
        "not a medical device",
        "The member constant always predicts one class: MCI",
        "scores 99.6% under a random split and 55.0% with subjects kept apart",
        "The data's own split leaks: 100%",
        "damaged 2",
        "Backbones are frozen.",
        "calibrated by temperature scaling",
        "We used Example MRI: 240 images in 60 scans from 60 subjects",
        "Files left out, by reason: 2 (damaged)",
        "Thanks to the donors.",
        "xaimed predict RUN DATA --members",
        "to find 90.0% of the images with AD",
        "from averaging the slices of stacking",
        "From age and sex alone",
        "These leak as well",
        "Agreement under noise",
        "The majority baseline always predicts AD.",
        "always predicting AD scores 100.0%",
        "PPV and NPV hold only at this data's prevalence of 33.3%",
        "so it has no test score of its own",
        "Methods lists 2 departures",
        "The class AD merged mild and severe.",
        "The folds' test predictions were pooled",
        "hf://timm/resnet50.a1_in1k",
    ],
)
def test_the_page_contains(reproduced_run, statement):
    assert statement in read_page_text(reproduced_run)


def test_every_figure_and_table_is_a_file_and_those_of_the_image_split_are_labelled(reproduced_run):
    page = (reproduced_run / "report.html").read_text(encoding="utf-8")
    for pattern, tag in (
        ("figures/*.png", "<img"),
        ("figures/*.pdf", "<img"),
        ("tables/*.csv", "<table"),
        ("tables/*.tex", "<table"),
    ):
        assert len(list(reproduced_run.glob(pattern))) == page.count(tag)
    image_split_html = html.unescape(page[page.rindex("<h2>Under the papers") : page.index("<h2>Methods")])
    titles = re.findall("<summary>.*</summary>", image_split_html)
    assert len(titles) == len(list(reproduced_run.glob("*/papers-protocol-*.[cp][sn][vg]"))) > 15
    assert all("(papers' protocol)" in title for title in titles)
    assert len(page) < 3e6


def test_published_numbers_stand_beside_measured_ones(reproduced_run):
    table = compare_with_published(reproduced_run).set_index(["model", "metric"])
    measured = read_csv(reproduced_run / "metrics.csv").set_index(["split", "level", "model", "metric"]).value
    assert table.published.to_dict() == {
        ("stacking", "accuracy"): 0.98,
        ("stacking", "f1"): 0.97,
        ("densenet121", "accuracy"): 0.88,
    }
    row = table.loc["stacking", "f1"]
    assert row["measured, papers' protocol"] == measured["image", "image", "stacking", "f1"]
    assert row["measured, subjects apart"] == measured["subject", "image", "stacking", "f1"]
    assert row["published on"] == "21,976 other images"


def test_ids_and_paths_appear_only_with_show_ids(reproduced_run, tmp_path, skip_rendering):
    assert [string for string in PRIVATE_STRINGS if string in read_page_and_tables(reproduced_run)] == []
    run = shutil.copytree(reproduced_run, tmp_path / "run")
    write_report(run, show_ids=True)
    assert [string for string in PRIVATE_STRINGS if string not in read_page_and_tables(run)] == []
    write_report(run)
    assert not any(string in read_page_and_tables(run) for string in PRIVATE_STRINGS)


def test_special_class_names_are_escaped(special_names_run):
    assert "<script" not in (special_names_run / "report.html").read_text(encoding="utf-8")
    assert all(name in read_page_text(special_names_run) for name in SPECIAL_CLASS_NAMES)
    assert "\n'=1+1," in (special_names_run / "tables/data.csv").read_text(encoding="utf-8")
    assert r"\$x\_\{\$ \& 50\%" in (special_names_run / "tables/data.tex").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_a_tiny_run_with_a_rare_and_an_untested_class(tmp_path, skip_rendering):
    rows = simulate_cohort(["a", "b"], 9, slice_count=1).drop(columns=["age", "sex"])
    rows.loc[0, "label"] = "rare"
    data = {"images": 9, "subjects": 9, "scans": 9, "subject_source": "none", "synthetic": True, "source": None}
    write_run(tmp_path, ["a", "b", "rare"], ["subject"], {"only": 9}, 1, rows, command="demo", data=data, leakage={})
    text = read_page_text(write_report(tmp_path).parent)
    assert "The data gives no age, sex or site" in text and "pooled and scored once" not in text
    assert "The data is synthetic" in text and "Published" not in text
    assert "No image of rare was tested" in text and "Too few subjects to score: a and b" in text
    assert not re.search(r"\bnan\b", text)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_run_that_tested_one_subject_and_left_nothing_out(tmp_path, skip_rendering):
    write_run(tmp_path, ["0", "1"], ["subject"], {"a": 1, "errors": 2}, 1, simulate_cohort(["0", "1"], 4))
    (tmp_path / "left_out.csv").write_text("path,reason\n")
    text = read_page_text(write_report(tmp_path).parent)
    assert "from 1 subject." in text and "No file was left out" in text and "ROC" not in text


def test_a_run_with_only_the_image_split_warns_and_gives_a_hint(tmp_path, skip_rendering):
    text = read_page_text(write_report(write_run(tmp_path, ["diseased", "healthy"], ["image"], folds=1)).parent)
    assert "new subjects" not in text and "never seen" not in text
    assert "Accuracy under the papers' protocol" in text and "Run with --split subject" in text


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "manifest.csv",
        "results/costs.csv",
        "results/subject-test.npz",
        "results/sections/noise/section.json",
    ],
)
def test_a_damaged_run_raises_a_one_line_error(reproduced_run, tmp_path, name):
    run = shutil.copytree(reproduced_run, tmp_path / "run", ignore=shutil.ignore_patterns("figures", "tables"))
    (run / name).write_bytes((run / name).read_bytes()[:25])
    with pytest.raises(InputError, match=r"^Cannot read [^\n]*$"):
        write_report(run)


def test_a_directory_that_is_not_a_run_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"holds no run\.json"):
        write_report(tmp_path)


def test_the_reports_and_the_audit_do_not_import_tensorflow():
    modules = [f"common.report.{name}_page" for name in ("run", "evaluation", "audit")]
    code = f"import sys, {', '.join(modules)}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_page_of_an_evaluation(tmp_path, skip_rendering):
    results = simulate_results()
    results = results.select_rows(np.flatnonzero(results.y < 2))
    write_evaluation(
        results,
        tabulate_metrics(results, 0),
        tmp_path,
        ScoringContext(is_external=True),
        ["Left out 3 images that the run trained on."],
    )
    text = read_page_text(tmp_path)
    assert f"Accuracy on the new data {results.per_scan.is_correct('final').mean():.1%}" in text
    assert all(part in text for part in ("Left out 3 images", "No image of c was tested", "Reliability", "cohort"))
    assert not any(string in read_page_and_tables(tmp_path) for string in PRIVATE_STRINGS)


def test_the_page_and_the_terminal_give_the_same_scores_and_cautions(reproduced_run):
    scored, text = StoredRun(reproduced_run).splits[0], read_page_text(reproduced_run)
    lines = summarize_results(scored.results, scored.context)
    sensitivity = scored.results.per_scan.is_correct("final")[scored.results.per_scan.y == 0].mean()
    assert f"for AD: sensitivity {sensitivity:.1%}" in lines[3] and f"Sensitivity for AD {sensitivity:.1%}" in text
    assert len(lines) > 9 and [line for line in lines[8:] if line not in text] == []


def test_scores_come_from_the_stored_results_and_not_from_metrics_csv(reproduced_run, tmp_path):
    run = shutil.copytree(reproduced_run, tmp_path / "run", ignore=shutil.ignore_patterns("metrics.csv", "figures"))
    pd.testing.assert_frame_equal(StoredRun(run).metrics, read_csv(reproduced_run / "metrics.csv"), check_dtype=False)


def test_a_run_with_mixed_scans_and_no_ids_is_headlined_per_image(tmp_path, skip_rendering):
    data = {"images": 240, "subjects": 60, "scans": 60, "subject_source": "pixels", "synthetic": False, "source": None}
    write_run(tmp_path, ["normal", "polyp"], ["subject"], rows=simulate_mixed_scans().rows, data=data)
    text = read_page_text(write_report(tmp_path).parent)
    assert "Labels vary inside 30 of 60 scans" in text and "of 240 images" in text
    assert "per scan" not in text.casefold() and "new subjects" not in text
    assert "each is a test row in another fold" in text


def test_figures_and_tables_are_bounded_with_100_classes():
    results = simulate_results([f"class {index}" for index in range(100)], subject_count=500, slice_count=1)
    scored = ScoredSplit(results, tabulate_metrics(results))
    blocks = [
        *build_class_blocks(scored, "weak", []),
        *build_curve_blocks(scored, "weak"),
        *build_subgroup_blocks(scored, results.rows),
    ]
    sizes = [block.figure.get_size_inches() for block in blocks if isinstance(block, FigureBlock)]
    shapes = np.array([block.frame.shape for block in blocks if isinstance(block, Table)])
    assert len(sizes) == 4 and np.max(sizes) < 10
    assert (shapes.max(axis=0) <= (150, 16)).all()


@pytest.mark.parametrize(("scan_model_shift", "is_caution"), [(0, True), (1, False)])
def test_the_headline_warns_unless_the_networks_add_to_the_scan_model(reproduced_run, scan_model_shift, is_caution):
    run = StoredRun(reproduced_run)
    results = run.splits[0].results
    final = results.scan_probabilities["final"]
    scan_model = pd.DataFrame(np.roll(final, scan_model_shift, axis=1), final.index)
    results = replace(results, scan_probabilities={"final": final, "scan-model": scan_model})
    run.splits[0] = replace(run.splits[0], results=results, metrics=tabulate_metrics(results, 0, ["AD"]))
    (block,) = [block for block in build_headline_blocks(run) if "scan-model" in getattr(block, "text", "")]
    assert f"an accuracy of {results.per_scan.is_correct('scan-model').mean():.1%}" in block.text
    assert isinstance(block, Note) == ("not shown to add" in block.text) == is_caution


def test_every_interval_is_explained_and_the_baseline_has_none(reproduced_run):
    for path in reproduced_run.glob("tables/*.tex"):
        latex = path.read_text(encoding="utf-8")
        assert (r"\scriptsize" in latex) == (r"95\% intervals" in latex), path.name
    baseline = read_csv(reproduced_run / "tables/alarms-per-scan.csv").set_index("rule").loc["majority baseline"]
    assert baseline["sensitivity"] == 1 and baseline.filter(regex=" (low|high)$").isna().all()
