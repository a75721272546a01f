"""The tables of predictions, with the warnings that go with them whichever command writes them."""

import numpy as np
import pandas as pd

from common.data.dataset import Dataset
from common.runs.results import FINAL, Results


def build_prediction_table(results: Results) -> pd.DataFrame:
    """Return the predictions of `final` in `results`. A row for a scan names the scan's first image."""
    classes, probabilities = np.array(results.classes), results.probabilities[FINAL]
    table = results.rows[["path", "frame", "subject", "scan"]].reset_index(drop=True)
    table["predicted"] = classes[probabilities.argmax(axis=1)]
    table[[f"p_{name}" for name in results.classes]] = probabilities
    if results.decisions is not None:
        table["at_sensitivity"] = classes[results.decisions]
    return table


def tabulate_predictions(
    dataset: Dataset, results: Results, unfamiliar: np.ndarray, confidence: float, per: str = "image"
) -> pd.DataFrame:
    """Build the table of `predict`, in the caller's order, with a row without a prediction for each unusable input.

    Args:
        dataset: The data that was predicted.
        results: Its predictions.
        unfamiliar: Whether each image is unlike the training data.
        confidence: The probability under which a prediction is marked `low_confidence`.
        per: "image" or "scan".

    Returns:
        The columns of `build_prediction_table`, `low_confidence`, `unfamiliar` and `exclusion_reason`.
    """
    cases, excluded = results.get_level(per), dataset.unusable.rename(columns={"reason": "exclusion_reason"})
    excluded["scan"] = excluded.scan.where(excluded.scan != "", excluded.path)
    table = build_prediction_table(cases).assign(low_confidence=cases.probabilities[FINAL].max(axis=1) < confidence)
    flags = pd.DataFrame({"unfamiliar": unfamiliar, "exclusion_reason": "", "position": np.arange(len(unfamiliar))})
    if per == "scan":
        by_scan, reasons = flags.groupby(results.rows.scan), {}
        image_counts = by_scan.size()
        for scan, details in excluded.groupby("scan").exclusion_reason:
            kinds = ", ".join(dict.fromkeys(reason.partition(":")[0] for reason in details))
            reasons[scan] = f"{len(details)} of {len(details) + image_counts.get(scan, 0)} images excluded ({kinds})"
        flags = pd.DataFrame({"unfamiliar": by_scan.unfamiliar.mean() > 0.5, "position": by_scan.position.min()})
        flags.insert(1, "exclusion_reason", [reasons.get(scan, "") for scan in flags.index])
        flags = flags.loc[table.scan].reset_index(drop=True)
        excluded = excluded[~excluded.scan.isin(table.scan)].drop_duplicates("scan")
        excluded["exclusion_reason"] = excluded.scan.map(reasons)
    table = table.join(flags)
    if len(excluded):
        blanks = dict.fromkeys(table.columns.intersection(["predicted", "at_sensitivity"]), "")
        table = pd.concat([excluded.assign(**blanks, low_confidence=True, unfamiliar=False), table])[table.columns]
    return table.sort_values("position", kind="stable", ignore_index=True).drop(columns="position")


def describe_unfamiliar(unfamiliar: np.ndarray, unit: str = "image") -> list[str]:
    """Return the warning for the cases, each a `unit`, that are flagged in `unfamiliar`, or no line if none is."""
    if not unfamiliar.any():
        return []
    return [
        f"Unfamiliar: {unfamiliar.sum():,} of {len(unfamiliar):,} {unit}s are unlike the training images. "
        "Do not trust their predictions or maps."
    ]
