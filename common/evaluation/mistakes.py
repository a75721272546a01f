"""An ensemble's errors, and which of its members classified them correctly."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from common.runs.results import Results

ERROR_TYPE_COLUMNS = ["true class", "answer"]


def list_error_instances(results: Results, ensemble: str) -> pd.DataFrame:
    """Tabulate the errors of `ensemble` in `results`, the most confident first, indexed by row position."""
    errors, is_member_correct = _find_errors(results, ensemble)
    errors["confidence"] = results.probabilities[ensemble].max(axis=1)[errors.index]
    errors["members right"] = [", ".join(is_member_correct.columns[mask]) for mask in is_member_correct.to_numpy()]
    errors["share of members"] = is_member_correct.mean(axis=1)
    return errors.sort_values("confidence", ascending=False, kind="stable")


def rescue_table(results: Results, ensemble: str) -> pd.DataFrame:
    """Tabulate each member's accuracy on each type of error that an ensemble makes.

    Args:
        results: Predictions, such as those of `Run.results()`.
        ensemble: The name of the ensemble, or "final".

    Returns:
        A column per member and a row per error type, the most frequent first. The index holds the true class, the
        predicted class and the error count.

    Example:
        >>> import xaimed
        >>> results = xaimed.load_run("xaimed-demo").results()
        >>> table = rescue_table(results, "final")
        >>> list(table.columns) == results.members
        True
    """
    errors, is_member_correct = _find_errors(results, ensemble)
    by_type = is_member_correct.groupby([errors[column] for column in ERROR_TYPE_COLUMNS])
    table = by_type.mean().set_index(by_type.size().rename("errors"), append=True)
    return table.iloc[np.argsort(-by_type.size().to_numpy(), kind="stable")]


def tabulate_error_patterns(results: Results, ensemble: str, diseased: list[str]) -> pd.DataFrame:
    """Tabulate an ensemble's error types, the most frequent first.

    Args:
        results: Predictions.
        ensemble: The name of the ensemble.
        diseased: The classes that count as disease. Without any, the column `effect` is omitted.

    Returns:
        A row per error type, with its count, its clinical effect and the members that are most accurate on it.
    """
    rescues = rescue_table(results, ensemble)
    table, accuracy = rescues.index.to_frame(index=False), rescues.to_numpy()
    table["share of errors"] = table["errors"] / table["errors"].sum()
    if diseased:
        effects = np.array([["between healthy classes", "false alarm"], ["missed disease", "wrong disease"]])
        table["effect"] = effects[tuple(table[column].isin(diseased).to_numpy(int) for column in ERROR_TYPE_COLUMNS)]
    table["best members"] = [", ".join(rescues.columns[(row == row.max()) & (row > 0)]) for row in accuracy]
    table["their accuracy"] = accuracy.max(axis=1)
    return table


def score_members_on_errors(
    results: Results, ensemble: str, true_classes: Sequence[str] = (), predicted_classes: Sequence[str] = ()
) -> pd.DataFrame:
    """Score each member on an ensemble's errors.

    Args:
        results: Predictions.
        ensemble: The name of the ensemble.
        true_classes: If not empty, only errors on these classes count.
        predicted_classes: If not empty, only errors that predict these classes count.

    Returns:
        A table indexed by member, the most accurate first.
    """
    errors, is_member_correct = _find_errors(results, ensemble)
    is_selected = errors["true class"].isin(true_classes or results.classes)
    selected = is_member_correct[is_selected & errors["answer"].isin(predicted_classes or results.classes)]
    table = pd.DataFrame({"right": selected.sum(), "of": len(selected), "accuracy": selected.mean()})
    table["also wrong"] = 1 - table["accuracy"]
    return table.rename_axis("member").sort_values("right", ascending=False, kind="stable")


def _find_errors(results: Results, ensemble: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the type of each error, and whether each member classified that row correctly."""
    indices, names = np.flatnonzero(~results.is_correct(ensemble)), np.array(results.classes)
    error_types = names[np.c_[results.y, results.get_predictions(ensemble)][indices]]
    is_member_correct = {member: results.is_correct(member)[indices] for member in results.members}
    return pd.DataFrame(error_types, indices, ERROR_TYPE_COLUMNS), pd.DataFrame(is_member_correct, indices)
