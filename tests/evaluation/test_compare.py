from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from common.errors import InputError
from common.evaluation.compare import (
    compare_results,
    compute_mcnemar_p,
    compute_paired_differences,
    tabulate_mcnemar_tests,
)
from tests.evaluation.simulated import create_results_from_predictions, simulate_results


@given(st.integers(0, 80), st.integers(1, 80))
def test_exact_mcnemar_is_the_binomial_test(b, c):
    assert compute_mcnemar_p(b, c, exact=True) == pytest.approx(stats.binomtest(b, b + c).pvalue)


def test_mcnemar_on_many_images_is_the_corrected_chi_squared_test():
    assert compute_mcnemar_p(20, 45, exact=False) == pytest.approx(stats.chi2.sf(24**2 / 65, 1))
    assert compute_mcnemar_p(0, 0, exact=False) == 1


def test_mcnemar_counts_images_under_the_papers_protocol_and_subjects_under_the_subject_split():
    y = np.zeros(40, int)
    results = create_results_from_predictions("ab", y, {"member": (np.arange(40) < 30).astype(int), "final": y})
    results.rows["subject"], results.rows["scan"] = np.arange(40) // 10, np.arange(40) // 5
    per_image = tabulate_mcnemar_tests(results, "final").iloc[0]
    per_subject = tabulate_mcnemar_tests(replace(results, split="subject"), "final").iloc[0]
    assert per_image["ensemble better"] == 30 and per_image.p < 1e-6
    assert per_subject["ensemble better"] == 3 and per_subject.p == pytest.approx(0.25)


def test_a_better_run_is_distinguished_from_a_worse_one():
    good, poor = simulate_results(separations={"final": 2.5}), simulate_results(separations={"final": 0.5})
    row = compare_results(good, poor).set_index(["level", "metric"]).loc["image", "accuracy"]
    assert row.difference == pytest.approx(good.is_correct("final").mean() - poor.is_correct("final").mean())
    assert 0 < row.low < row.difference < row.high and row.p < 0.01
    assert (row.cases, row.subjects) == (240, 60)


def test_equally_good_models_rarely_differ_significantly():
    pairs = (simulate_results(separations={"a": 1, "b": 1}, seed=seed, subject_count=40) for seed in range(60))
    p = np.array([compute_paired_differences(pair, "a", "b", 0).p["accuracy"] for pair in pairs])
    assert (p < 0.05).mean() <= 0.12 and 0.35 < p.mean() < 0.75


def test_four_subjects_cannot_make_a_difference_significant():
    y = np.arange(100) % 2
    results = create_results_from_predictions("ab", y, {"a": y, "b": np.r_[1 - y[:4], y[4:]]})
    assert compute_paired_differences(results, "a", "b", 0).p["accuracy"] == pytest.approx(
        stats.binomtest(0, 4).pvalue, abs=0.03
    )


def test_moved_and_reordered_data_still_pairs():
    run = simulate_results()
    scan_probabilities = pd.DataFrame(run.per_scan.probabilities["weak"], index=run.per_scan.rows.scan)
    run = replace(run, scan_probabilities={"final": scan_probabilities})
    moved = replace(
        run,
        classes=run.classes[::-1],
        rows=run.rows.assign(path="elsewhere", subject="x" + run.rows.subject, scan="x" + run.rows.scan),
        probabilities={"final": run.probabilities["final"][:, ::-1]},
        scan_probabilities={"final": scan_probabilities.iloc[:, ::-1].rename(index="x{}".format)},
    ).select_rows(np.arange(199, -1, -1))
    table = compare_results(run, moved)
    assert (table.difference == 0).all() and (table.p == 1).all()
    assert table.groupby("level").cases.first().to_dict() == {"image": 200, "scan": 50}
    scans = table.query("level == 'scan' and metric == 'accuracy'")
    assert scans.a.item() == pytest.approx(run.per_scan.is_correct("weak")[:50].mean())


def test_exact_copies_pair_one_to_one():
    run = simulate_results().select_rows(np.repeat(np.arange(30), 3))
    assert compare_results(run, run).cases[0] == 90


def test_runs_that_cannot_pair_report_the_reason():
    run = simulate_results()
    with pytest.raises(InputError, match="no image in common"):
        compare_results(run.select_rows(np.arange(100)), run.select_rows(np.arange(100, 200)))
    with pytest.raises(InputError, match="different classes: a, b, c against a, b"):
        compare_results(run, simulate_results(classes="ab"))
