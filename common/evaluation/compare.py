"""Two models on the same cases: paired differences and McNemar's test."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from common.errors import InputError
from common.evaluation.bootstrap import compute_interval
from common.evaluation.diagnosis import select_positive_classes
from common.evaluation.metrics import add_context_columns, resample_scores
from common.runs.results import FINAL, Results

COMPARED_METRICS = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1", "mcc", "auc", "brier")
_CONTINUOUS_METRICS = ("auc", "brier")


def compare_results(a: Results, b: Results, seed: int = 0, diseased: Sequence[str] = ()) -> pd.DataFrame:
    """Compare `final` of two runs on the images that both tested.

    Args:
        a: The test results of the first run.
        b: Those of the second run.
        seed: Seeds the bootstrap.
        diseased: The classes that the user named; if empty, they are inferred from the class names.

    Returns:
        A row per level and metric. `difference` is a minus b.

    Raises:
        InputError: The runs have different classes, or no test image in common.
    """
    paired, positive_classes, tables = _match_results(a, b), select_positive_classes(a.classes, diseased), []
    for level in min(a.labelled_levels, b.labelled_levels, paired.labelled_levels, key=len):
        differences = compute_paired_differences(paired.get_level(level), "a", "b", seed, positive_classes)
        tables.append(add_context_columns(differences.reset_index(), paired, level, positive_classes))
    return pd.concat(tables, ignore_index=True)


def compute_paired_differences(
    results: Results, a: str, b: str, seed: int, positive_classes: Sequence[str] = ()
) -> pd.DataFrame:
    """Subtract the scores of two models on the same resamples. The pseudo-subject favours each model in turn.

    Args:
        results: The predictions of both models.
        a: The name of the first model.
        b: The name of the model whose scores are subtracted.
        seed: Seeds the bootstrap.
        positive_classes: The classes that count as disease. Without any, the diagnostic metrics are omitted.

    Returns:
        The columns a, b, difference, low, high, p, cases and subjects, indexed by metric.
    """
    draws_a, draws_b = (resample_scores(results, model, seed, positive_classes) for model in (a, b))
    records = []
    for metric in filter(draws_a.__contains__, COMPARED_METRICS):
        draws = np.round(draws_a[metric] - draws_b[metric][[0, 2, 1]], 12)
        if metric in _CONTINUOUS_METRICS:
            # Every subject informs the variance of these, so the pseudo-subject counts less as that variance grows.
            shifts = draws[1:] - draws[0]
            draws[1:] = draws[0] + shifts * np.abs(shifts).mean() / np.hypot(np.abs(shifts).mean(), draws[0].std())
        # Twice the fraction of resamples beyond zero, with the pseudo-subject that opposes the difference.
        opposing_count = min((draws[1, 1:] <= 0).sum(), (draws[2, 1:] >= 0).sum())
        p = np.nan if np.isnan(draws[0, 0]) else min(1.0, 2 * (opposing_count + 1) / draws.shape[1])
        records.append((metric, draws_a[metric][0, 0], draws_b[metric][0, 0], *compute_interval(draws).values(), p))
    differences = pd.DataFrame(records, columns=["metric", "a", "b", "difference", "low", "high", "p"])
    return differences.set_index("metric").assign(cases=len(results.y), subjects=results.subjects.max() + 1)


def tabulate_mcnemar_tests(results: Results, ensemble: str) -> pd.DataFrame:
    """Tabulate McNemar's test of each member of `results` against `ensemble`.

    Under the image split each image is a case. Otherwise each subject is, and favours the model that classifies
    more of its scans correctly, or more of its images if labels vary inside a scan.
    """
    is_by_subject, records = results.split != "image", []
    cases = results.get_level(results.labelled_levels[-1]) if is_by_subject else results
    for member in cases.members:
        differences = cases.is_correct(member).astype(int) - cases.is_correct(ensemble)
        if is_by_subject:
            differences = np.bincount(cases.subjects, differences)
        discordant_counts = int((differences > 0).sum()), int((differences < 0).sum())
        records.append((member, *discordant_counts, compute_mcnemar_p(*discordant_counts, exact=is_by_subject)))
    return pd.DataFrame(records, columns=["member", "member better", "ensemble better", "p"])


def compute_mcnemar_p(b: int, c: int, exact: bool) -> float:
    """Compute the two-sided p-value for the discordant counts `b` and `c`.

    The test is binomial if `exact`, and below 25 discordant cases, where the chi-squared approximation is inaccurate.
    """
    if exact or b + c < 25:
        return min(1.0, 2 * float(special.bdtr(min(b, c), b + c, 0.5)))
    return float(special.chdtrc(1, max(abs(b - c) - 1, 0) ** 2 / (b + c)))


def _match_results(a: Results, b: Results) -> Results:
    """Select the images that both runs tested, with their final predictions as the models `a` and `b`."""
    if set(a.classes) != set(b.classes):
        raise InputError(
            f"The runs have different classes: {', '.join(a.classes)} against {', '.join(b.classes)}. "
            "Train both with the same --labels and --merge."
        )
    pairs = _identify_images(a).merge(_identify_images(b), on=["digest", "label", "copy"])
    if pairs.empty:
        hint = "Train both on the same data, with the same --seed, --folds and --split."
        raise InputError(f"The runs tested no image in common under the same label. {hint}")
    runs = {"a": a.select_rows(pairs["row_x"].to_numpy()), "b": b.select_rows(pairs["row_y"].to_numpy())}
    # Where the runs grouped the images differently, the smaller subject count gives the more conservative interval.
    rows = min(runs.values(), key=lambda run: run.subjects.max()).rows
    per_image, per_scan = {}, {}
    for name, run in runs.items():
        order = [run.classes.index(label) for label in a.classes]
        scans = pd.DataFrame(run.per_scan.probabilities[FINAL][:, order], index=run.per_scan.rows["scan"])
        per_image[name] = run.probabilities[FINAL][:, order]
        per_scan[name] = scans.loc[run.rows["scan"]].set_axis(rows["scan"])
    split = a.split if a.split == b.split else f"{a.split} against {b.split}"
    return Results(split, a.classes, a.members, rows, per_image, per_scan)


def _identify_images(results: Results) -> pd.DataFrame:
    """Identify images by content, so that moved or renamed data still pairs. Copies are numbered."""
    rows = results.rows[["digest", "label"]]
    return rows.assign(copy=rows.groupby(["digest", "label"]).cumcount(), row=np.arange(len(rows)))
