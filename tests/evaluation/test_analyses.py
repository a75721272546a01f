from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from common.data.plan import make_plan
from common.ensembling.stacking import LogisticStack
from common.ensembling.voting import HardVote
from common.ensembling.weights import ChaoticWeights, EqualWeights
from common.evaluation import classes, confounds, mistakes
from common.evaluation.metrics import compute_scores
from common.evaluation.subsets import find_cheapest_subset, score_without_each_member
from tests.evaluation.simulated import create_results_from_predictions, simulate_cohort, simulate_results

SEPARATIONS = {"strong": 3.0, "noise": 0.0, "weak": 0.3}


def test_entropy_is_in_bits_and_confidence_is_in_the_true_class():
    results = simulate_results()
    row = classes.tabulate_confidence(results, "weak").set_index("class").loc["b"]
    p = results.probabilities["weak"][results.y == 1]
    entropy = stats.entropy(p, base=2, axis=1)
    assert row["mean confidence"] == pytest.approx(p[:, 1].mean())
    assert (row["mean entropy"], row["highest entropy"]) == pytest.approx((entropy.mean(), entropy.max()))
    assert row["recall on those"] == (p[entropy.argsort()[-8:]].argmax(axis=1) == 1).mean()


def test_overlap_and_gap_of_two_classes():
    results = create_results_from_predictions("ab", [0, 0, 1, 1], {})
    results.probabilities["m"] = np.array([[0.92, 0.08], [0.62, 0.38], [0.08, 0.92], [0.78, 0.22]])
    row = classes.tabulate_boundaries(results, "m").iloc[0]
    assert row.iloc[2:].tolist() == pytest.approx([0, 0.5, 0.25, 0.5, 0.2])


def test_another_diseased_class_still_counts_as_an_alarm():
    results = create_results_from_predictions(["ok", "polyp", "ulcer"], [0, 0, 0, 0, 1, 1, 2], {})
    row = classes.tabulate_alarms(results, {"rule": np.array([0, 0, 0, 1, 2, 0, 2])}, ["polyp", "ulcer"]).iloc[0]
    assert row[["sensitivity", "missed", "false-alarm rate", "false alarms"]].tolist() == pytest.approx(
        [2 / 3, 1, 0.25, 1]
    )


def test_an_error_free_ensemble_has_empty_error_tables():
    results = create_results_from_predictions("ab", [0, 1], {"member": [1, 1], "final": [0, 1]})
    assert mistakes.list_error_instances(results, "final").empty
    assert mistakes.tabulate_error_patterns(results, "final", ["a"]).empty


@pytest.mark.parametrize("combiner", [LogisticStack(), ChaoticWeights(), EqualWeights(), HardVote()])
def test_leaving_out_the_strong_member_causes_the_largest_loss(combiner):
    test, held_out = simulate_results(separations=SEPARATIONS), simulate_results(separations=SEPARATIONS, seed=1)
    table = score_without_each_member(test, held_out, combiner, 0)
    assert table.change.idxmin() == "strong" and table.high["strong"] < 0


def test_each_fold_is_refitted_on_its_held_out_rows():
    test, held_out = simulate_results(separations=SEPARATIONS), simulate_results(separations=SEPARATIONS, seed=1)
    test.rows["fold"], held_out.rows["fold"] = np.repeat([1, 2], 120), np.repeat([2, 1], 120)
    X, X_held_out = (np.stack([r.probabilities[m] for m in ("noise", "weak")], axis=1) for r in (test, held_out))
    halves = slice(120), slice(120, None)
    accuracies = [
        LogisticStack().fit(X_held_out[a], held_out.y[a]).score(X[b], test.y[b]) for a, b in (halves, halves[::-1])
    ]
    assert score_without_each_member(test, held_out, LogisticStack(), 0)["accuracy without"].iloc[0] == pytest.approx(
        np.mean(accuracies)
    )


def test_the_cheapest_subset_keeps_required_members_and_drops_costly_duplicates():
    held_out = simulate_results(separations=SEPARATIONS | {"duplicate": 0}, subject_count=120)
    held_out.probabilities["duplicate"] = held_out.probabilities["strong"]
    cost = {"strong": 50, "noise": 1, "weak": 1, "duplicate": 20}
    assert find_cheapest_subset(held_out, LogisticStack(), cost) == ["duplicate"]
    assert find_cheapest_subset(held_out, LogisticStack(), cost | {"duplicate": 90}) == ["strong"]


def test_members_that_all_help_are_all_kept():
    held_out = simulate_results(separations={"a": 1.5, "b": 1.5}, subject_count=300)
    assert find_cheapest_subset(held_out, EqualWeights(), {"a": 1, "b": 2}) == ["a", "b"]


def add_fold_columns(rows):
    """Return `rows` with the manifest columns of three subject folds."""
    for fold in make_plan(rows, "subject", folds=3, test=0.2, held_out=0.1, seed=0):
        rows[f"subject_fold_{fold.number}"] = np.where(rows.index.isin(fold.test), "test", "fit")
    return rows.assign(subject_fold_0="fit")


def compute_covariate_auc(rows):
    """Compute the cross-validated AUC of the covariates in `rows`."""
    results = confounds.predict_from_covariates(add_fold_columns(rows), "subject", ["diseased", "healthy"])
    assert len(results.y) == len(rows)
    return compute_scores(results.y, results.probabilities["final"])["auc"]


def test_a_confounding_age_is_detected_despite_missing_values():
    rows = simulate_cohort(["diseased", "healthy"], 120).assign(given_split="")
    rows["age"] += 15 * (rows.label == "diseased")
    rows.loc[:11, ["age", "sex"]] = [np.nan, ""]
    assert compute_covariate_auc(rows) > 0.9


def test_covariates_are_fitted_without_the_test_rows():
    rows = simulate_cohort(["diseased", "healthy"], 120).assign(given_split="")
    assert compute_covariate_auc(rows.assign(site=rows.subject)) < 0.65  # one site per subject encodes the label


def test_cohort_and_subgroups_count_scans():
    results = simulate_results(classes="ab", subject_count=20)
    rows = results.rows.assign(sex=np.where(results.subjects < 14, "F", np.where(results.subjects < 19, "M", "")))
    rows["age"] = 60 + results.subjects
    table = confounds.tabulate_cohort(rows)
    assert table.a.to_dict() == {
        "scans": "10",
        "age, mean (SD)": "69.0 (6.1)",
        "sex: F": "7 (70%)",
        "sex: M": "3 (30%)",
        "sex: unknown": "0 (0%)",
    }
    groups = confounds.tabulate_subgroups(replace(results, rows=rows).per_scan, 0).set_index("group")
    assert groups.subjects.tolist() == [10, 10, 14, 5, 1]
    assert groups.accuracy["sex: F"] == results.per_scan.is_correct("final")[:14].mean()
    assert pd.isna(groups.accuracy["sex: unknown"])


def test_one_fraction_has_the_same_value_in_every_table():
    y, predictions = np.repeat([0, 1], 2400), np.repeat([0, 1, 0, 1], [1450, 950, 834, 1566])
    table = classes.tabulate_class_scores(create_results_from_predictions("ab", y, {"final": predictions}), "final")
    assert table["specificity"][0] == table["recall"][1] == 1566 / 2400  # 0.6525, which rounds either way
    assert table["false-negative rate"][1] == 834 / 2400
