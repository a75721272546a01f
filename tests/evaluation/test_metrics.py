import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from common.errors import InputError
from common.evaluation import metrics
from common.evaluation.bootstrap import resample_weights
from common.evaluation.classes import (
    compute_reliability,
    compute_roc_curves,
    find_constant_members,
    find_unscorable_classes,
)
from common.evaluation.metrics import compute_scores, estimate_metrics, resample_scores, tabulate_metrics
from common.runs.results import Results
from tests.evaluation.simulated import create_results_from_predictions, simulate_results

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")


def compute_reference_scores(y, p, weights=None):
    """Score the probabilities `p` against `y` with scikit-learn, using the sample `weights`."""
    predictions, labels, weighted = p.argmax(axis=1), np.unique(y), {"sample_weight": weights}
    expected = {
        "accuracy": reference.accuracy_score(y, predictions, **weighted),
        "balanced_accuracy": reference.balanced_accuracy_score(y, predictions, **weighted),
        "specificity_macro": np.mean([reference.recall_score(y != c, predictions != c, **weighted) for c in labels]),
        "mcc": reference.matthews_corrcoef(y, predictions, **weighted),
        "auc": np.mean([reference.roc_auc_score(y == c, p[:, c], **weighted) for c in labels]),
        "brier": reference.brier_score_loss(y, p, labels=range(p.shape[1]), **weighted),
    }
    for average in ("macro", "weighted"):
        values = reference.precision_recall_fscore_support(
            y, predictions, labels=labels, average=average, zero_division=0, **weighted
        )
        suffix = "" if average == "macro" else "_weighted"
        expected |= dict(zip((f"precision{suffix}", f"recall{suffix}", f"f1{suffix}"), values, strict=False))
    return expected


@given(st.integers(0, 999), st.integers(2, 6), st.integers(2, 40), st.sampled_from([3, 1000]))
def test_scores_agree_with_scikit_learn_with_ties_and_absent_classes(seed, class_count, row_count, vote_count):
    generator = np.random.default_rng(seed)
    y = np.r_[0, 1, generator.integers(class_count, size=row_count - 2)]
    p = generator.multinomial(vote_count, generator.dirichlet(np.ones(class_count), row_count)) / vote_count
    actual = compute_scores(y, p)
    del actual["calibration_error"]
    assert actual == pytest.approx(compute_reference_scores(y, p))


def test_calibration_error_weighs_each_bin_by_its_cases():
    p = np.array([[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 6)
    y = np.array([0, 0, 0, 1, 1, 1, 1, 1, 1, 1])
    assert compute_scores(y, p)["calibration_error"] == pytest.approx(0.4 * 0.2 + 0.6 * 0.35)
    results = Results("image", ["a", "b"], [], pd.DataFrame({"label": np.array(["a", "b"])[y]}), {"m": p})
    assert compute_reliability(results, "m").to_numpy() == pytest.approx(np.array([[0.65, 1, 6], [0.95, 0.75, 4]]))


def test_a_resample_scores_as_with_sample_weights(monkeypatch):
    monkeypatch.setattr(metrics, "_MAX_CELL_COUNT", 20_000)
    results = simulate_results(subject_count=25)
    draws = resample_scores(results, "weak", seed=3)
    for column in (0, 1, 500, 1000):
        weights = resample_weights(25, 3)[results.subjects, column].astype(float)
        expected = compute_reference_scores(results.y, results.probabilities["weak"], weights)
        assert {name: draws[name][0, column] for name in expected} == pytest.approx(expected)


def test_copies_of_a_slice_do_not_narrow_the_interval():
    single_slice = simulate_results(subject_count=200, slice_count=1)
    actual = estimate_metrics(single_slice, "final")["accuracy"]
    assert estimate_metrics(single_slice.select_rows(np.repeat(np.arange(200), 10)), "final")[
        "accuracy"
    ] == pytest.approx(actual)
    exact = stats.binomtest(int(single_slice.is_correct("final").sum()), 200).proportion_ci(method="wilson")
    assert (actual["low"], actual["high"]) == pytest.approx(exact, abs=0.015)


def test_a_perfect_score_on_few_subjects_is_not_certain():
    y = np.arange(10) % 2
    actual = estimate_metrics(create_results_from_predictions("ab", y, {"final": y}), "final")["accuracy"]
    assert actual["low"] == pytest.approx(stats.binomtest(10, 10).proportion_ci().low)


def test_the_table_holds_every_model_and_level_and_ignores_row_order():
    results = simulate_results()
    table = tabulate_metrics(results, 1)
    assert ",".join(table) == "split,level,model,metric,value,low,high,majority_baseline,positive_class"
    assert len(table.drop_duplicates(["level", "model", "metric"])) == 2 * 2 * 13
    assert (table.low <= table.value).all() and (table.value <= table.high).all()
    shuffled = results.select_rows(np.random.default_rng(0).permutation(len(results.y)))
    pd.testing.assert_frame_equal(tabulate_metrics(shuffled, 1), table)


def test_a_scan_takes_its_scan_prediction_or_the_mean_of_its_slices():
    rows = pd.DataFrame({"label": list("bab"), "subject": list("xyx"), "scan": ["2", "1", "2"]})
    slices = np.array([[0.2, 0.8], [0.9, 0.1], [0.6, 0.4]])
    scan_probabilities = pd.DataFrame([[0.7, 0.3], [0.1, 0.9]], index=["2", "1"])
    scans = Results(
        "subject", ["a", "b"], [], rows, {"m": slices, "final": slices}, {"final": scan_probabilities}
    ).per_scan
    assert list(scans.y) == [0, 1]
    assert scans.probabilities["m"] == pytest.approx(np.array([[0.9, 0.1], [0.4, 0.6]]))
    assert scans.probabilities["final"] == pytest.approx(np.array([[0.1, 0.9], [0.7, 0.3]]))


@pytest.mark.filterwarnings("error")
def test_one_tested_subject_has_a_wide_interval_and_no_auc():
    results = simulate_results().select_rows(np.arange(4))
    table = tabulate_metrics(results, 0).query("level == 'image' and model == 'final'").set_index("metric")
    assert table.value["accuracy"] == results.is_correct("final").mean()
    assert np.isnan(table.value["auc"]) and table.high["accuracy"] - table.low["accuracy"] > 0.9
    assert find_unscorable_classes(results) == {"a": "too few subjects", "b": "not tested", "c": "not tested"}


def test_a_member_with_one_predicted_class_in_each_fold_is_flagged():
    y = np.arange(8) % 2
    results = create_results_from_predictions(
        "ab", y, {"good": y, "constant": y * 0, "constant per fold": np.arange(8) // 4}
    )
    assert find_constant_members(results) == {"constant": ["a"]}
    results.rows["fold"] = np.arange(8) // 4
    assert find_constant_members(results) == {"constant": ["a"], "constant per fold": ["a", "b"]}


def test_roc_curves_agree_with_scikit_learn():
    generator = np.random.default_rng(0)
    positive, score = generator.random(50) < 0.4, generator.random(50).round(1)
    expected = reference.roc_curve(positive, score, drop_intermediate=False)[:2]
    results = create_results_from_predictions("ab", positive.astype(int), {})
    results.probabilities["model"] = np.c_[1 - score, score]
    np.testing.assert_allclose(compute_roc_curves(results, "model")["b"], expected)


def test_results_survive_a_round_trip(tmp_path):
    rows = pd.DataFrame({"label": ["NA", "007"], "subject": ["01", "1"], "scan": ["1", "é"], "age": [70.5, np.nan]})
    p = np.float32([[0.1, 0.9], [0.3, 0.7]])
    scan_probabilities = pd.DataFrame(np.eye(2), index=rows.scan.tolist())
    Results("subject", ["007", "NA"], ["a/b"], rows, {"a/b": p}, {"final": scan_probabilities}, np.array([1, 0])).save(
        tmp_path / "r.npz"
    )
    loaded = Results.load(tmp_path / "r.npz")
    pd.testing.assert_frame_equal(loaded.rows, rows)
    pd.testing.assert_frame_equal(loaded.scan_probabilities["final"], scan_probabilities)
    assert (loaded.probabilities["a/b"] == p).all() and list(loaded.decisions) == list(loaded.y) == [1, 0]


def test_damaged_results_load_or_raise_a_one_line_error(tmp_path):
    path, generator = tmp_path / "r.npz", np.random.default_rng(0)
    simulate_results(subject_count=6).save(path)
    content, error_count = path.read_bytes(), 0
    for offset in generator.integers(len(content), size=100):
        for damaged in (content[:offset], content[:offset] + b"\xff" + content[offset + 1 :]):
            path.write_bytes(damaged)
            try:
                Results.load(path)
            except InputError as error:
                error_count += "\n" not in str(error)
    assert error_count > 150
