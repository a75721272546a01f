"""Each reported score names its class and unit, and stands beside its baseline."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from common.evaluation import confounds
from common.evaluation.compare import compare_results, tabulate_mcnemar_tests
from common.evaluation.diagnosis import select_positive_classes
from common.evaluation.metrics import tabulate_metrics
from common.evaluation.summary import ScoringContext, summarize_results
from common.pipeline.ablation import tabulate_scores
from tests.evaluation.simulated import create_results_from_predictions, simulate_mixed_scans, simulate_results


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["Demented", "NonDemented"], ["Demented"]),
        (["demented", "nondemented"], ["demented"]),
        (["AD", "CN", "MCI"], ["AD", "MCI"]),
        (["abnormal", "normal"], ["abnormal"]),
        (["Amyloid+", "Amyloid-"], ["Amyloid+"]),
        (["CDR 0", "CDR 0.5", "CDR 1"], ["CDR 0.5", "CDR 1"]),
        (["COVID", "non-COVID"], ["COVID"]),
        (["nodule", "normal"], ["nodule"]),
        (["non-small-cell", "normal", "small-cell"], ["non-small-cell", "small-cell"]),
        (["glioma", "meningioma", "notumor"], ["glioma", "meningioma"]),
        (["normal-cecum", "normal-z-line", "polyps"], ["polyps"]),
        (["a", "b"], ["b"]),
        (["a", "b", "c"], []),
    ],
)
def test_the_positive_class_is_inferred_from_names_unless_the_user_names_it(classes, expected):
    assert select_positive_classes(classes) == expected
    assert select_positive_classes(classes, classes[:1]) == classes[:1]


@given(st.integers(0, 999), st.sampled_from([["a"], ["c"], ["a", "b"]]))
def test_diagnostic_metrics_agree_with_scikit_learn(seed, diseased):
    y, predictions = np.c_[np.tile(np.arange(3), (2, 1)), np.random.default_rng(seed).integers(3, size=(2, 20))]
    table = tabulate_metrics(create_results_from_predictions("abc", y, {"final": predictions}), 0, diseased)
    is_positive = np.isin(list("abc"), diseased)
    (npv, ppv), (specificity, sensitivity), *_ = reference.precision_recall_fscore_support(
        is_positive[y], is_positive[predictions]
    )
    expected = {"sensitivity": sensitivity, "specificity": specificity, "ppv": ppv, "npv": npv}
    for _, rows in table[table.positive_class == " | ".join(diseased)].groupby("level"):
        assert rows.set_index("metric").value.to_dict() == pytest.approx(expected)
    assert (table.positive_class != "").sum() == 8 and {"precision", "recall", "f1"} <= set(table.metric)


def create_overcalling_results():
    """49 of 50 diseased and 19 of 20 healthy subjects are called diseased."""
    y, predictions = np.repeat([0, 1], [50, 20]), np.repeat([0, 1, 0, 1], [49, 1, 19, 1])
    return create_results_from_predictions(["Demented", "NonDemented"], y, {"final": predictions}, "subject")


def test_the_summary_names_unit_class_interval_and_baseline():
    assert summarize_results(create_overcalling_results(), ScoringContext())[:2] == [
        "Scores on new subjects, per image (70 images from 70 subjects; 95% intervals):",
        "  accuracy 71.4% (59.4% to 81.6%). Always predicting the majority class would score 71.4%, and the model is "
        "not shown to beat that.",
    ]
    text = "\n".join(summarize_results(create_overcalling_results(), ScoringContext()))
    assert "for Demented: sensitivity 98.0% (89.4% to 99.9%), specificity 5.0% (0.1% to 24.9%)" in text
    assert "assume that disease means Demented" in text and "at a prevalence of 71.4%" in text


def test_the_summary_claims_no_subjects_without_ids_and_assumes_no_named_class():
    context = ScoringContext(diseased=("NonDemented",), has_subject_ids=False)
    text = "\n".join(summarize_results(create_overcalling_results(), context))
    assert "70 image groups" in text and "for NonDemented: sensitivity 5.0%" in text
    assert "new subjects" not in text and "assume" not in text


def test_a_threshold_that_alarms_on_nearly_everyone_warns_beside_its_sensitivity():
    results = create_overcalling_results()
    context = ScoringContext(diseased=("Demented",), sensitivity=0.95, held_out_diseased_count=6)
    warning = summarize_results(replace(results, decisions=results.get_predictions("final")), context)[-1]
    assert all(part in warning for part in ("98.0%", "rate is 95.0%", "nearly everyone", "6 diseased subjects"))
    context = replace(context, held_out_diseased_count=19)
    assert summarize_results(replace(results, decisions=results.y), context)[-1].endswith("0.0% (0.0% to 16.8%).")


def test_comparisons_and_study_tables_carry_unit_class_and_baseline():
    results = create_overcalling_results()
    comparison = compare_results(results, results).query("level == 'image'").set_index("metric")
    assert comparison.loc["sensitivity", ["a", "positive_class"]].tolist() == [0.98, "Demented"]
    assert comparison.majority_baseline["accuracy"] == pytest.approx(5 / 7)
    row = tabulate_scores([replace(results, probabilities={"member": results.probabilities["final"]})], 0).iloc[0]
    assert (row["unit"], row["majority baseline"]) == ("image", pytest.approx(5 / 7))
    assert row["macro recall low"] < row["macro recall"] == pytest.approx(0.515)


def test_scans_with_several_labels_are_scored_per_image_whatever_their_first_slice():
    results = simulate_mixed_scans()
    reversed_results = results.select_rows(np.arange(len(results.y))[::-1])
    for create_table in (
        tabulate_metrics,
        lambda cases: compare_results(cases, cases),
        lambda cases: tabulate_mcnemar_tests(cases, "final"),
        lambda cases: confounds.tabulate_cohort(cases.rows),
    ):
        pd.testing.assert_frame_equal(create_table(results), create_table(reversed_results))
    assert set(tabulate_metrics(results).level) == set(compare_results(results, results).level) == {"image"}
    assert confounds.tabulate_cohort(results.rows).loc["scans"].tolist() == ["60", "30"]
    text = "\n".join(summarize_results(results, ScoringContext()))
    assert "Labels vary inside 30 of 60 scans" in text and "per scan" not in text


def test_no_gain_is_credited_over_covariates_that_score_below_chance():
    results = simulate_results(classes="ab", separations={"final": 0}, subject_count=80, slice_count=1)
    fold = np.arange(80) // 40
    rows = results.rows.assign(age=70 + 5 * (results.y ^ fold))  # the association reverses between the folds
    manifest = rows.assign(**{f"subject_fold_{k + 1}": np.where(fold == k, "test", "fit") for k in range(2)})
    auc = confounds.compare_with_covariates(replace(results, rows=rows), manifest, "image", 0).loc["auc"]
    expected = reference.roc_auc_score(results.y, results.probabilities["final"][:, 1]) - 0.5
    assert auc["covariates"] < 0.1 and auc["difference"] == pytest.approx(expected) and auc["low"] < 0
