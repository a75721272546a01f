"""A run of each released format must still open, and give the predictions that it gave then."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xaimed
from common.ensembling import storage
from common.files import read_csv
from common.report.stored_run import StoredRun
from common.runs.predictor import load_member
from common.runs.record import FORMAT
from common.runs.results import Results
from xaimed.cli import main

STORED = Path(__file__).with_name("stored_runs")


@pytest.mark.parametrize("path", sorted(STORED.glob("format-*/*/")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_run_predicts_as_it_did(path):
    predictions = xaimed.load_run(path).predict(STORED / "images.csv", per="scan").drop(columns="path")
    expected = read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(predictions[expected.columns], expected, atol=1e-4, check_dtype=False)


def test_a_stored_run_gains_a_scan_threshold_from_its_held_out_results(capsys):
    run = xaimed.load_run(STORED / "format-1" / "gi-hybrid")
    diseased, held_out = run.record["settings"]["diseased"], Results.load(run.folder / "results/subject-held_out.npz")
    probabilities = pd.DataFrame(held_out.probabilities["final"], columns=run.classes)[diseased].sum(axis=1)
    threshold = probabilities[held_out.rows.label.isin(diseased)].groupby(held_out.rows.scan).mean().min()
    scans = run.predict(STORED / "images.csv", per="scan")
    is_flagged = scans[[f"p_{name}" for name in diseased]].sum(axis=1) >= threshold
    assert run.predictor.combiners.extras["scan-threshold"].threshold_ == pytest.approx(threshold)
    assert scans.at_sensitivity.isin(diseased).equals(is_flagged | scans.predicted.isin(diseased))
    assert "see its false-alarm rate in the report" in capsys.readouterr().err


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_still_reports_and_explains(version, tmp_path):
    copy = shutil.copytree(STORED / f"format-{version}" / "ceoe-net", tmp_path / "run")
    assert main(["report", str(copy)]) == 0
    assert "ceo-weighted" in (copy / "report.html").read_text(encoding="utf-8")
    assert xaimed.explain(copy, STORED / "images.csv").maps.std() > 0


@pytest.mark.parametrize("paper", ["adni-ensemble", "ceoe-net", "gi-hybrid"])
def test_opening_format_1_loads_every_file_and_rewrites_none(paper, tmp_path):
    directory = shutil.copytree(STORED / "format-1" / paper, tmp_path / "run")
    contents = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    run = xaimed.load_run(directory)
    assert run.record["format"] == FORMAT
    images = run.read(STORED / "images.csv").pixels(range(6))
    for member, expected in run.predictor.run_members(images).probabilities.items():
        probabilities = load_member(directory / "models" / f"{member}.keras")(run.predictor.prepare(images))
        np.testing.assert_allclose(probabilities, expected, atol=1e-5)
    assert set(StoredRun(directory).sections) == {path.name for path in directory.glob("results/sections/*")}
    assert {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()} == contents


def test_a_stored_class_path_is_never_imported(tmp_path):
    outline = json.dumps({"class": "tabnanny.Estimator", "settings": {"dict": []}, "fitted": {"dict": []}})
    np.savez(tmp_path / "combiner.npz", outline=np.frombuffer(outline.encode(), np.uint8))
    with pytest.raises(xaimed.InputError, match=r"combiner\.npz"):
        storage.load(tmp_path / "combiner.npz")
    assert "tabnanny" not in sys.modules
