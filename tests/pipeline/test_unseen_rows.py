"""What a run calls unseen or tested was never fitted on, and its label decides nothing."""

import numpy as np
import pandas as pd
import pytest

import xaimed
from common.pipeline import studies, train
from common.report.blocks import Section
from xaimed.papers import PAPERS


def test_studies_get_a_model_together_with_rows_that_nothing_in_it_was_fitted_to(
    phantoms, custom_backbone, tmp_path, monkeypatch
):
    predictions = []

    def record_predictions(experiment):
        unseen = experiment.sample_test_images(100)
        probabilities = experiment.predictor.predict_probabilities(unseen.pixels(range(len(unseen))))["final"]
        predictions.append(pd.DataFrame(probabilities, index=unseen.rows.path))
        return Section("Recorded", [])

    for name in ("run_maps_study", "run_noise_study"):
        monkeypatch.setattr(studies, name, record_predictions)
    monkeypatch.setattr(train, "write_report", lambda *arguments: None)
    options = {"members": custom_backbone, "image_size": 32, "epochs": 2, "folds": 2}
    xaimed.train("gi-hybrid", phantoms, out=tmp_path, studies=[], **options)
    run = xaimed.train("gi-hybrid", phantoms, out=tmp_path, studies="noise", **options)  # added later

    expected = run.predictions.query("fold == 1").set_index("path").filter(regex="^p_")
    assert len(predictions) == 2
    for table in predictions:
        assert sorted(table.index) == sorted(expected.index)
        np.testing.assert_allclose(table, expected.loc[table.index], atol=1e-3)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("paper", PAPERS)
def test_changing_the_test_labels_changes_no_prediction_and_no_scan(
    paper, seed, phantoms, custom_backbone, tmp_path, no_report
):
    """The data's own split fixes the fold. Seed 1 withholds the ids, so that the pixels form the scans."""
    random, table = np.random.default_rng(seed), xaimed.manifest(phantoms)[["path", "label", "subject"]]
    is_test = table.subject.isin(random.choice(table.subject.unique(), 6, replace=False))
    table = table.assign(given_split=np.where(is_test, "test", "train")).drop(columns=["subject"] * seed)
    relabelled = table.assign(label=table.label.mask(is_test, random.choice(table.label.unique(), len(table))))
    options = {"members": custom_backbone, "image_size": 48, "epochs": 2, "diseased": "lesion", "sensitivity": 0.8}
    runs = []
    for index, data in enumerate((table, relabelled)):
        data.to_csv(tmp_path / f"{index}.csv", index=False)
        runs.append(xaimed.train(paper, tmp_path / f"{index}.csv", out=tmp_path / str(index), **options))

    first, second = (run.predictions for run in runs)
    assert set(first.path) == set(table.path[is_test]) and (first.label != second.label).any()
    pd.testing.assert_frame_equal(first.drop(columns="label"), second.drop(columns="label"))
    assert runs[0].manifest.scan.equals(runs[1].manifest.scan) and first.scan.duplicated().any()
    np.testing.assert_array_equal(*(run.results().per_scan.probabilities["final"] for run in runs))
