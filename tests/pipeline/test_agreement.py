"""`predict`, `evaluate` and `explain` agree, keep the caller's order, and drop nothing silently."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import xaimed
from common.files import read_csv
from common.leakage import seen
from xaimed.cli import main


@pytest.fixture(scope="module")
def expected(run, new_phantoms):
    return run.predict(new_phantoms).set_index("path", drop=False)


@pytest.fixture(scope="module")
def expected_maps(run, expected):
    return {
        (index, target): xaimed.explain(run, expected.path.iloc[index], target=target).maps[0]
        for index in range(0, 9, 3)
        for target in run.classes
    }


@settings(max_examples=10)
@given(st.permutations(range(27)))
def test_tables_come_back_in_the_callers_order(run, expected, order):
    paths = list(expected.path.iloc[order])
    assert list(xaimed.manifest(paths).path) == list(xaimed.audit(paths).groups.path) == paths
    table = run.predict(paths)
    assert list(table.path) == paths
    np.testing.assert_allclose(table.p_lesion, expected.p_lesion[paths], atol=1e-6)
    assert list(run.predict(paths, per="scan").scan) == list(dict.fromkeys(table.scan))


@settings(max_examples=8)
@given(st.lists(st.tuples(st.sampled_from([0, 3, 6]), st.sampled_from(["atrophy", "lesion"])), min_size=1, max_size=4))
def test_each_map_belongs_to_its_file_and_its_target(run, expected, expected_maps, requests):
    paths = [expected.path.iloc[index] for index, _ in requests]
    result = xaimed.explain(run, paths, target=[target for _, target in requests])
    assert result.paths == paths
    np.testing.assert_allclose(result.maps, [expected_maps[request] for request in requests], atol=1e-3)


def test_every_command_gives_the_same_probability_and_unfamiliar_flag(run, expected, tmp_path, capsys):
    colours = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)
    Image.fromarray(colours).resize((48, 48), Image.Resampling.BICUBIC).save(tmp_path / "blurred.png")
    paths = [str(tmp_path / "blurred.png"), *expected.path[~expected.unfamiliar].iloc[[8, 0]]]
    pd.DataFrame({"path": paths, "label": ["lesion", "healthy", "lesion"]}).to_csv(data := tmp_path / "d.csv")

    outputs = []
    for command in (["predict"], ["evaluate", "--out", tmp_path / "e"], ["explain", "--out", tmp_path / "x"]):
        assert main(list(map(str, [*command, run.folder, data]))) == 0
        outputs.append(capsys.readouterr())
    predicted = pd.read_csv(io.StringIO(outputs[0].out))
    evaluated, explained = read_csv(tmp_path / "e/predictions.csv"), read_csv(tmp_path / "x/images.csv")
    result = xaimed.explain(run, data)

    for table in (predicted, evaluated, explained):
        assert list(table.path) == paths and list(table.unfamiliar) == list(result.unfamiliar) == [True, False, False]
    probabilities = predicted.filter(regex="^p_").to_numpy()
    np.testing.assert_allclose([evaluated.filter(regex="^p_"), result.probabilities], [probabilities] * 2, atol=1e-6)
    np.testing.assert_allclose(explained.probability, probabilities.max(axis=1), atol=1e-6)
    pages = [(tmp_path / name).read_text(encoding="utf-8") for name in ("e/report.html", "x/index.html")]
    texts = [*pages, capsys.readouterr().err, *(output.err for output in outputs)]
    assert all("1 of 3 images are unlike the training images" in text for text in texts)


def test_predict_and_evaluate_form_the_same_scans_without_ids(run, expected, tmp_path):
    for index, path in enumerate(expected.path):
        (directory := tmp_path / "data" / path.split("/")[-2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(xaimed.read_image(path)[0]).save(directory / f"{index}.png")
    xaimed.evaluate(run, tmp_path / "data", tmp_path / "out")
    scans = run.predict(tmp_path / "data", per="scan").scan
    assert list(scans) == list(read_csv(tmp_path / "out/predictions.csv").scan.unique()) and len(scans) < 27


def test_blank_and_damaged_images_get_a_row_and_change_no_prediction(run, expected, tmp_path):
    scan = expected.head(3)[["path", "subject", "scan"]]
    Image.new("L", (48, 48), 255).save(white := tmp_path / "white.png")
    (damaged := tmp_path / "damaged.png").write_bytes(white.read_bytes()[:20])
    extra = pd.DataFrame(
        {"path": [damaged, white], "subject": ["other", scan.subject.iloc[0]], "scan": ["lost", scan.scan.iloc[0]]}
    )
    pd.concat([extra, scan]).to_csv(data := tmp_path / "data.csv", index=False)

    images, scans = run.predict(data), run.predict(data, per="scan")
    assert list(images.path) == [str(damaged), str(white), *scan.path]
    assert [reason[:5] for reason in images.exclusion_reason] == ["damag", "blank", "", "", ""]
    assert list(images.predicted[:2]) == ["", ""] and images.p_lesion[:2].isna().all()
    assert list(scans.exclusion_reason) == ["1 of 1 images excluded (damaged)", "1 of 4 images excluded (blank)"]
    assert scans.p_lesion[1] == pytest.approx(run.predict(list(scan.path), per="scan").p_lesion.item())
    with pytest.raises(xaimed.InputError, match=r"Cannot explain .*damaged\.png"):
        xaimed.explain(run, [scan.path.iloc[0], damaged])


@pytest.mark.parametrize("names", [("Amyloid+", "Amyloid-"), ("grade -1", "grade 1"), ("+", "-")])
def test_evaluate_keeps_classes_apart_that_differ_only_in_a_sign(
    names, phantoms, new_phantoms, frozen_options, tmp_path, no_report
):
    for name, source in (("old", phantoms), ("new", new_phantoms)):
        for row in xaimed.manifest(source).itertuples():
            (directory := tmp_path / name / names[row.label == "lesion"]).mkdir(parents=True, exist_ok=True)
            shutil.copy(row.path, directory)
    run = xaimed.train("ceoe-net", tmp_path / "old", out=tmp_path / "run", **frozen_options)
    xaimed.evaluate(run, tmp_path / "new", tmp_path / "out")
    table = read_csv(tmp_path / "out/predictions.csv")
    assert list(table.label) == [path.split("/")[-2] for path in table.path] and set(table.label) == set(names)


def test_a_limit_compares_only_the_explained_images_with_the_training_set(run, new_phantoms, tmp_path, monkeypatch):
    row_counts, sign = [], seen._compute_image_signatures
    monkeypatch.setattr(
        seen, "_compute_image_signatures", lambda dataset: row_counts.append(len(dataset)) or sign(dataset)
    )
    assert main(["explain", str(run.folder), str(new_phantoms), "--out", str(tmp_path), "--limit", "2"]) == 0
    assert row_counts == [2]
