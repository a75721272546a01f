import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, roc_auc_score

import xaimed
from common.files import read_csv
from tests.tiny import NO_NETWORK, run_python
from xaimed.cli import main

PROBABILITIES = ["p_atrophy", "p_healthy", "p_lesion"]


def test_every_image_is_tested_once_and_no_subject_is_on_two_sides(run):
    assert list(run.predictions) == [
        "path",
        "frame",
        "subject",
        "scan",
        "predicted",
        *PROBABILITIES,
        "label",
        "split",
        "fold",
    ]
    assert sorted(run.predictions.path) == sorted(run.manifest.path)
    roles = run.manifest.filter(like="subject_fold")
    assert roles.shape[1] == 3 and (roles.groupby(run.manifest.subject).nunique() == 1).all(axis=None)


def test_the_metrics_are_those_of_the_predictions(run):
    table, final = (
        run.predictions,
        run.metrics.query("model == 'final' and level == 'image'").set_index("metric").value,
    )
    assert final.accuracy == pytest.approx(accuracy_score(table.label, table.predicted))
    assert final.auc == pytest.approx(roc_auc_score(table.label, table[PROBABILITIES], multi_class="ovr"))
    assert set(run.metrics.model) == {"tiny-plain", "own", "ceo-weighted", "scan-model", "final"}


def test_the_saved_models_repeat_the_test_predictions(phantoms, options, tmp_path, no_report):
    run = xaimed.train("ceoe-net", phantoms, out=tmp_path, **options | {"folds": 1, "split": "both"})
    stored = run.predictions.query("split == 'subject'").set_index("path")[PROBABILITIES]
    np.testing.assert_allclose(
        run.predict(phantoms).set_index("path").loc[stored.index, PROBABILITIES], stored, atol=1e-4
    )
    assert set(run.metrics.split) == {"subject", "image"}


def test_a_copy_predicts_the_same_in_a_new_process_with_no_cache_and_no_network(
    run, new_phantoms, tmp_path, monkeypatch
):
    expected = run.predict(new_phantoms)
    copy = shutil.copytree(run.folder, tmp_path / "elsewhere")
    monkeypatch.setenv("XAIMED_CACHE", str(tmp_path / "cache"))
    predict = NO_NETWORK + "from xaimed.cli import main; assert main(sys.argv[1:]) == 0\n"
    first = run_python(predict, "predict", copy, new_phantoms)
    again = run_python(predict + "assert 'tensorflow' not in sys.modules", "predict", copy, new_phantoms)
    assert first.stdout == again.stdout and first.stderr == ""
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(first.stdout))[PROBABILITIES], expected[PROBABILITIES], atol=1e-6
    )


def test_a_scan_gets_one_prediction_and_a_single_image_does_too(run, new_phantoms):
    scans = run.predict(new_phantoms, per="scan")
    assert len(scans) == 9 and scans.scan.is_unique
    np.testing.assert_allclose(scans[PROBABILITIES].sum(axis=1), 1, atol=1e-6)
    assert (scans.low_confidence == (scans[PROBABILITIES].max(axis=1) < 0.75)).all()
    assert len(run.predict(scans.path[0], per="scan")) == 1


def test_a_image_of_another_kind_is_flagged(run, new_phantoms, tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)
    Image.fromarray(colours).resize((90, 70)).save(tmp_path / "other.png")
    assert run.predict(tmp_path / "other.png").unfamiliar.all()
    assert run.predict(new_phantoms).unfamiliar.mean() < 0.2


def test_a_subset_of_members_needs_no_other_members_file(run, new_phantoms, tmp_path):
    copy = shutil.copytree(run.folder, tmp_path / "copy")
    (copy / "models" / "tiny-plain.keras").unlink()
    predictions = xaimed.load_run(copy).predict(new_phantoms, members=["own"])
    dataset = run.read(new_phantoms)
    expected = run.predictor.predict_probabilities(dataset.pixels(range(len(dataset))), ["own"])["own"]
    assert list(predictions.predicted) == [run.classes[index] for index in expected.argmax(axis=1)]


def test_evaluate_leaves_out_what_the_run_trained_on_and_maps_classes(run, phantoms, new_phantoms, tmp_path):
    training_table, new = (xaimed.manifest(data) for data in (phantoms, new_phantoms))
    renamed = training_table.head(3).assign(subject="renamed", scan="renamed")
    table = pd.concat([renamed, new]).replace({"label": {"healthy": "Control", "lesion": "LESION"}})
    table.to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(xaimed.InputError, match=r"no class 'Control'.*--merge"):
        xaimed.evaluate(run, tmp_path / "other.csv", tmp_path / "out")

    arguments = ["evaluate", run.folder, tmp_path / "other.csv", "--out", tmp_path / "out"]
    assert main([*map(str, arguments), "--merge", "healthy=Control"]) == 0
    assert sorted(read_csv(tmp_path / "out" / "left_out.csv").path) == sorted(renamed.path)
    metrics = read_csv(tmp_path / "out" / "metrics.csv").query(
        "model == 'final' and level == 'image' and metric == 'accuracy'"
    )
    assert metrics.value.item() == pytest.approx(accuracy_score(new.label, run.predict(new_phantoms).predicted))
    with pytest.raises(xaimed.InputError, match="trained on all"):
        xaimed.evaluate(run, phantoms, tmp_path / "again")


def test_two_papers_have_the_same_folds_and_pair_up(run, phantoms, custom_backbone, tmp_path, no_report):
    other = xaimed.train(
        "adni-ensemble", phantoms, out=tmp_path, members=custom_backbone, image_size=32, epochs=1, folds=2
    )
    assert other.predictions[["path", "fold"]].equals(run.predictions[["path", "fold"]])
    difference = xaimed.compare(run, other).query("level == 'image' and metric == 'accuracy'").difference.item()
    accuracies = [(r.predictions.predicted == r.predictions.label).mean() for r in (run, other)]
    assert difference == pytest.approx(accuracies[0] - accuracies[1])


def test_maps_land_on_the_original_image(run, new_phantoms):
    paths = list(xaimed.manifest(new_phantoms).path[:2])
    result = xaimed.explain(run, paths, method="gradcam", target="lesion")
    assert result.maps.shape == (2, 48, 48) and result.maps.dtype == np.float32 and np.ptp(result.maps) > 0


def test_explain_marks_the_images_that_the_run_trained_on(run, phantoms, new_phantoms, tmp_path):
    paths = [xaimed.manifest(data).path[0] for data in (phantoms, new_phantoms)]
    assert main(["explain", str(run.folder), *paths, "--out", str(tmp_path), "--model", "own"]) == 0
    assert read_csv(tmp_path / "images.csv").set_index("path").trained_on[paths].tolist() == [True, False]


def test_the_scan_model_names_its_slices(run, new_phantoms, tmp_path):
    arguments = ["explain", run.folder, new_phantoms, "--out", tmp_path, "--model", "scan-model", "--limit", 2]
    assert main(list(map(str, arguments))) == 0
    assert read_csv(tmp_path / "slices.csv").groupby("scan").size().tolist() == [3, 3]


def test_the_report_shows_no_subject_or_path(run, phantoms, custom_backbone):
    page = run.report.read_text(encoding="utf-8")
    assert "Grad-CAM" in page
    assert not [secret for secret in ("phantom0-", str(phantoms.parent), custom_backbone) if secret in page]
