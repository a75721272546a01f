"""Formatting of numbers and lists for sentences."""

from collections.abc import Iterable, Mapping

import pandas as pd

MAX_LISTED_ITEMS = 12

METRIC_TITLES = {
    **{metric: metric for metric in ("accuracy", "sensitivity", "specificity")},
    **{metric: metric.replace("_", " ") for metric in ("balanced_accuracy", "calibration_error")},
    **{metric: metric.upper() for metric in ("auc", "ppv", "npv", "mcc")},
    "precision": "macro precision",
    "recall": "macro recall",
    "specificity_macro": "macro specificity",
    "f1": "macro F1",
    "precision_weighted": "weighted precision",
    "recall_weighted": "weighted recall",
    "f1_weighted": "weighted F1",
    "brier": "Brier score",
}


def get_metric_title(metric: str, class_count: int) -> str:
    """Get the title of `metric`. The AUC is a mean over classes only where `class_count` exceeds two."""
    return "macro AUC" if metric == "auc" and class_count > 2 else METRIC_TITLES[metric]


def format_estimate(estimate: Mapping[str, float] | pd.Series, metric: str = "accuracy") -> str:
    """Format `estimate` as in "70.0% (62.0% to 77.2%)", or with decimals if `metric` is the AUC."""
    if pd.isna(estimate["value"]):
        return "undefined"
    style = ".3f" if metric == "auc" else ".1%"
    return f"{estimate['value']:{style}} ({estimate['low']:{style}} to {estimate['high']:{style}})"


def join_names(items: Iterable[str], conjunction: str = "and") -> str:
    """Join `items` with commas and a final `conjunction`. A long list ends with the count of the omitted items."""
    *others, last = items
    if len(others) > MAX_LISTED_ITEMS:
        others, last = others[:MAX_LISTED_ITEMS], f"{len(others) + 1 - MAX_LISTED_ITEMS} more"
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def include_if(condition: object, text: str) -> str:
    """Return `text` if `condition` is true, and otherwise the empty string."""
    return text if condition else ""


def terminate_sentence(text: str) -> str:
    """Return `text` with a full stop appended, unless it already ends a sentence."""
    return text if text.endswith((".", "?", "!")) else f"{text}."


def format_interval(estimate: pd.Series, number_format: str) -> str:
    """Format the `low` and `high` of `estimate` as a 95% interval, each with `number_format`."""
    return f"95% interval {estimate['low']:{number_format}} to {estimate['high']:{number_format}}"
