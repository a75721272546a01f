"""Age, sex and site: the cohort, the scores of each subgroup, and a model of those covariates alone."""

from dataclasses import replace

import numpy as np
import pandas as pd

from common.data.plan import MIN_SUBJECTS_TO_SCORE
from common.ensembling.base import compute_subject_weights
from common.evaluation.bootstrap import label_estimate
from common.evaluation.compare import compute_paired_differences
from common.evaluation.formatting import get_metric_title
from common.evaluation.metrics import estimate_metrics, predict_majority_class
from common.runs.results import FINAL, Results

COVARIATES = ("age", "sex", "site")
MAX_GROUP_COUNT = 8  # per column; the smaller ones are pooled


def select_covariates(rows: pd.DataFrame) -> pd.DataFrame:
    """Select the covariate columns of `rows` that hold any value, with NaN for a missing value."""
    table = rows[[name for name in COVARIATES if name in rows]].replace("", np.nan)
    if "age" in table:
        table["age"] = pd.to_numeric(table["age"], errors="coerce")
    return table.dropna(axis=1, how="all")


def tabulate_cohort(rows: pd.DataFrame) -> pd.DataFrame:
    """Describe the scans of `rows`, with a column per class. A scan counts in every class that labels its images."""
    scans = rows.drop_duplicates(["scan", "label"])
    covariates = select_covariates(scans)
    cells = {"scans": scans.groupby("label").size().map("{:,}".format)}
    if "age" in covariates:
        ages = covariates["age"].dropna().groupby(scans["label"])
        cells["age, mean (SD)"] = ages.apply(lambda age: f"{age.mean():.1f} ({age.std(ddof=len(age) > 1):.1f})")
    for name in covariates.columns.drop("age", errors="ignore"):
        for group, counts in pd.crosstab(_assign_subgroups(covariates[name]), scans["label"]).iterrows():
            fractions = counts / scans["label"].value_counts()
            cells[f"{name}: {group}"] = counts.combine(fractions, lambda n, fraction: f"{n:,.0f} ({fraction:.0%})")
    return pd.DataFrame(cells).T.rename_axis(index="characteristic", columns=None)


def tabulate_subgroups(results: Results, seed: int) -> pd.DataFrame:
    """Score `final` in each covariate subgroup of `results`, with intervals seeded by `seed`.

    A subgroup with too few subjects is counted but not scored.
    """
    records = []
    for name, values in select_covariates(results.rows).items():
        for group, indices in sorted(values.groupby(_assign_subgroups(values)).indices.items()):
            subgroup = results.select_rows(indices)
            row = {"group": f"{name}: {group}", "subjects": subgroup.subjects.max() + 1, "cases": len(indices)}
            if row["subjects"] >= MIN_SUBJECTS_TO_SCORE:
                by_metric = estimate_metrics(subgroup, FINAL, seed)
                row |= label_estimate("accuracy", by_metric["accuracy"])
                row["majority baseline"] = np.bincount(subgroup.y).max() / len(subgroup.y)
                row |= label_estimate(get_metric_title("auc", len(results.classes)), by_metric["auc"])
            records.append(row)
    return pd.DataFrame(records)


def predict_from_covariates(manifest: pd.DataFrame, split: str, classes: list[str]) -> Results:
    """Cross-validate a logistic regression on the covariates.

    Args:
        manifest: The run's manifest, with its fold columns.
        split: "subject" or "image". In each of its folds, the regression is fitted on the rows that are not tested.
        classes: The class names, in the run's order.

    Returns:
        The predictions on the test rows, as the model `final`.
    """
    from sklearn.linear_model import LogisticRegression

    covariates = select_covariates(manifest)
    inputs = pd.get_dummies(covariates, columns=covariates.columns.drop("age", errors="ignore")).astype(float)
    y = pd.Index(classes).get_indexer(manifest["label"])
    probabilities = np.zeros((len(manifest), len(classes)))
    for _, roles in manifest.filter(regex=rf"^{split}_fold_[1-9]").items():
        test, fit = (roles == "test").to_numpy(), (roles != "test").to_numpy()
        scaled = ((inputs - inputs[fit].mean()) / inputs[fit].std().replace(0, 1)).fillna(0).to_numpy()
        if len(fit_classes := np.unique(y[fit])) > 1:  # each scan counts once, divided among its images' labels
            scan_weights = compute_subject_weights(manifest["scan"][fit], fit.sum())
            regression = LogisticRegression().fit(scaled[fit], y[fit], scan_weights)
        probabilities[np.ix_(test, fit_classes)] = regression.predict_proba(scaled[test]) if len(fit_classes) > 1 else 1
    return Results(split, classes, [], manifest, {FINAL: probabilities}).select_rows(probabilities.sum(axis=1) > 0)


def compare_with_covariates(results: Results, manifest: pd.DataFrame, level: str, seed: int) -> pd.DataFrame:
    """Compare `final` with the better of two models that see no image: the covariates, and the majority class.

    A regression on uninformative covariates can score below chance out of fold, which would inflate the difference.

    Args:
        results: The run's test results.
        manifest: The run's manifest, with its fold columns.
        level: "image" or "scan".
        seed: Seeds the bootstrap.

    Returns:
        A table indexed by metric, with the three models' scores, and the paired difference from the better baseline.
    """
    regression = predict_from_covariates(manifest, results.split, results.classes)
    regression_keys, keys = (pd.MultiIndex.from_frame(r.rows[["path", "frame"]]) for r in (regression, results))
    covariate_probabilities = pd.DataFrame(regression.probabilities[FINAL], regression_keys).loc[keys].to_numpy()
    cases = replace(results, probabilities={FINAL: results.probabilities[FINAL], "covariates": covariate_probabilities})
    cases = cases.get_level(level)
    cases.probabilities["majority class"] = predict_majority_class(cases)
    covariate, majority = (compute_paired_differences(cases, FINAL, b, seed) for b in ("covariates", "majority class"))
    is_below_majority = np.where(covariate.index == "brier", -1, 1) * (covariate["b"] - majority["b"]) < 0
    differences = covariate.mask(is_below_majority, majority, axis=0)[["difference", "low", "high", "p"]]
    scores = pd.DataFrame({FINAL: covariate["a"], "covariates": covariate["b"], "majority class": majority["b"]})
    return scores.join(differences)


def _assign_subgroups(values: pd.Series) -> pd.Series:
    if values.name == "age":
        median = np.floor(values.median())
        groups = values.gt(median).map({False: f"{median:g} or under", True: f"over {median:g}"})
    else:
        groups = values.astype(str).where(values.isin(values.value_counts().index[:MAX_GROUP_COUNT]), "others")
    return groups.where(values.notna(), "unknown")
