"""Seeded simulations: each 95% interval covers the population's score at the bounds, with rare classes and slices."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from common.evaluation.bootstrap import estimate_proportion
from common.evaluation.classes import tabulate_alarms
from common.evaluation.compare import compute_paired_differences
from common.evaluation.confounds import tabulate_subgroups
from common.evaluation.metrics import compute_scores, estimate_metrics
from common.runs.results import Results
from tests.evaluation.simulated import create_results_from_predictions

REPETITION_COUNT = 100
MIN_COVERAGE = 0.9  # 95%, less 2.3 standard errors of the simulation

# Subjects in each class, maximum slices of a subject, and separation of the classes.
SCENARIOS = {
    "eight subjects, nearly separable": ((4, 4), 1, 2.5),
    "six subjects, nearly always wrong": ((3, 3), 1, -2.0),
    "rare positive class": ((40, 3), 1, 1.5),
    "class of one subject": ((15, 15, 1), 1, 1.5),
    "clustered slices of unequal number": ((6, 6), 12, 1.5),
    "many small classes": ((3,) * 10, 1, 2.0),
}


def simulate_correlated_models(class_sizes, max_slice_count, separation, generator):
    """Simulate the models `final` and `other`, whose errors are correlated with each other and within a subject.

    `class_sizes`, `max_slice_count` and `separation` are a scenario, and `generator` draws the sample.
    """
    classes = [f"class{index}" for index in range(len(class_sizes))]
    subjects = np.repeat(np.arange(sum(class_sizes)), generator.integers(1, max_slice_count + 1, sum(class_sizes)))
    y = np.repeat(np.arange(len(classes)), class_sizes)[subjects]
    subject_noise, other_noise = generator.normal(size=(2, sum(class_sizes), len(classes)))[:, subjects]
    logits = separation * np.eye(len(classes))[y] + subject_noise + 0.3 * generator.normal(size=subject_noise.shape)
    rows = pd.DataFrame({"label": np.array(classes)[y], "subject": subjects, "scan": subjects})
    probabilities = {"final": special.softmax(logits, axis=1), "other": special.softmax(logits + other_noise, axis=1)}
    return Results("subject", classes, [], rows, probabilities)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_intervals_cover_the_population_scores_and_their_differences(scenario):
    class_sizes, *settings = SCENARIOS[scenario]
    generator = np.random.default_rng(0)
    population = simulate_correlated_models(np.multiply(class_sizes, 30_000 // sum(class_sizes)), *settings, generator)
    expected, other = (
        pd.Series(compute_scores(population.y, population.probabilities[model], np.arange(len(class_sizes)) == 1))
        for model in ("final", "other")
    )
    expected = pd.concat({"score": expected, "difference": expected - other})
    samples = []
    for _ in range(REPETITION_COUNT):
        sample = simulate_correlated_models(class_sizes, *settings, generator)
        intervals = {
            "score": pd.DataFrame(estimate_metrics(sample, "final", 0, ["class1"])).T,
            "difference": compute_paired_differences(sample, "final", "other", 0, ["class1"]),
        }
        samples.append(pd.concat(intervals))
    bounds = pd.concat(samples)[["low", "high"]].dropna()
    is_covered = expected.loc[bounds.index].between(bounds["low"], bounds["high"])
    coverage = is_covered.groupby(level=[0, 1]).mean()
    assert len(coverage) == 25
    assert coverage[coverage < MIN_COVERAGE].to_dict() == {}


def test_intervals_on_150_subjects_are_close_to_the_sampling_distribution():
    generator = np.random.default_rng(0)
    samples = [simulate_correlated_models((75, 75), 1, 1.1, generator) for _ in range(300)]
    final, other = (
        pd.DataFrame([compute_scores(s.y, s.probabilities[model], np.array([False, True])) for s in samples])
        for model in ("final", "other")
    )
    metrics = ["accuracy", "balanced_accuracy", "auc", "sensitivity", "specificity", "f1", "mcc"]
    single = pd.concat(pd.DataFrame(estimate_metrics(s, "final", 0, ["class1"])).T for s in samples[:10])
    paired = pd.concat(compute_paired_differences(s, "final", "other", 0, ["class1"]) for s in samples[:10])
    # An exact interval is wider than the normal one, most of all for a difference that rests on few subjects.
    for bounds, values, limit in ((single, final, 1.2), (paired, final - other, 1.35)):
        width_ratio = (bounds.high - bounds.low).groupby(level=0).mean()[metrics] / (3.92 * values[metrics].std())
        assert width_ratio.between(0.9, limit).all(), width_ratio


@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 5))
def test_a_proportion_has_the_exact_binomial_interval_for_any_copy_count(success_count, failure_count, copy_count):
    successes = np.repeat(np.arange(success_count + failure_count + 1) < success_count, copy_count)
    estimate = estimate_proportion(successes, np.arange(len(successes)) // copy_count)
    expected = stats.binomtest(success_count, success_count + failure_count + 1).proportion_ci()
    assert (estimate["low"], estimate["high"]) == pytest.approx(expected, abs=1e-6)


def test_scores_at_their_bounds_are_not_certain():
    y = np.arange(8) % 2
    perfect = estimate_metrics(create_results_from_predictions("ab", y, {"final": y}), "final", 0, ["b"])
    assert all(perfect[metric]["low"] < 0.7 for metric in ("auc", "mcc", "f1", "balanced_accuracy", "ppv"))
    wrong = estimate_metrics(create_results_from_predictions("ab", y[:6], {"final": 1 - y[:6]}), "final")["accuracy"]
    assert wrong == pytest.approx({"value": 0, "low": 0, "high": 0.459}, abs=5e-4)


def test_a_class_of_one_subject_stays_in_every_resample():
    y = np.r_[np.arange(20) % 2, 2]
    estimate = estimate_metrics(create_results_from_predictions("abc", y, {"final": y % 2}), "final")[
        "balanced_accuracy"
    ]
    assert estimate["low"] < 0.64 and estimate["value"] == pytest.approx(2 / 3) and 0.95 < estimate["high"] < 1


def test_alarm_and_subgroup_tables_have_exact_bounds_when_no_error_was_made():
    y = np.arange(12) % 2
    results = create_results_from_predictions("ab", y, {"final": y})
    results.rows["sex"] = np.repeat(["F", "M"], 6)
    alarms = tabulate_alarms(results, {"rule": y}, ["b"]).iloc[0]
    expected = stats.binomtest(6, 6).proportion_ci().low
    assert (alarms["sensitivity low"], 1 - alarms["false-alarm rate high"]) == pytest.approx((expected, expected))
    assert tabulate_subgroups(results, 0)["accuracy low"].tolist() == pytest.approx([expected, expected])
