"""Splitting rows into those that a model is fitted on, those held out for its combiners, and those that test it.

A plan assigns units: subjects, or single images under the papers' protocol. Units are shuffled by a hash
of their name and the seed, so neither the order of the rows nor the location of the files affects it.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from common.errors import InputError
from common.files import compute_digest

Split = Literal["subject", "image"]
Units = dict[str, set[str]]
"""Unit name -> its labels. A subject's diagnosis can change between scans."""

PROTOCOLS = {"image": "papers' protocol", "subject": "subjects apart"}
MIN_SUBJECTS_TO_SCORE = 5


@dataclass(frozen=True, eq=False)
class Fold:
    """Row indices. Folds are numbered from 1; number 0 is the refit, which has no test rows."""

    split: Split
    number: int
    fit: np.ndarray
    held_out: np.ndarray
    test: np.ndarray

    @property
    def training(self) -> np.ndarray:
        """The indices of the rows that any model of this fold is fitted on."""
        return np.r_[self.fit, self.held_out]


def make_plan(rows: pd.DataFrame, split: Split, *, folds: int, test: float, held_out: float, seed: int) -> list[Fold]:
    """Create folds that are stratified by class.

    Args:
        rows: The rows of a data set, each with a subject.
        split: The unit whose rows stay together.
        folds: The number of folds. With more than one, each row is tested once.
        test: The fraction of all units to test, if there is one fold.
        held_out: The fraction to hold out: of all units if there is one random fold, and else of those not tested.
        seed: Determines the shuffle.

    Returns:
        The folds, in order.

    Raises:
        InputError: If there are too few units.
    """
    names, units = _collect_units(rows, split, 4 if folds == 2 else max(folds, 3), folds)
    units, validation = _shuffle_units(units, seed), None
    if uses_predefined_split(rows, split, folds):
        test_sets, validation = [set(names[get_predefined_test_mask(rows)])], _select_predefined_validation(rows)
    elif folds == 1:
        test_sets, held_out = [_select_stratified_subset(units, test, min_remaining=2)], held_out / (1 - test)
    else:
        test_sets = _assign_folds(units, folds)

    plan = []
    for number, test_units in enumerate(test_sets, start=1):
        training_units = _shuffle_units({name: units[name] for name in units.keys() - test_units}, seed, number)
        held_out_units = validation or _select_stratified_subset(training_units, held_out, min_remaining=1)
        plan.append(Fold(split, number, *_partition_rows(names, held_out_units, test_units)))
        check_fold(rows, plan[-1])
    return plan


def refit_fold(rows: pd.DataFrame, split: Split, *, held_out: float, seed: int) -> Fold:
    """Create the fold of the model that is saved after cross-validation.

    Args:
        rows: The rows of a data set, each with a subject.
        split: The unit whose rows stay together.
        held_out: The fraction of the units to hold out. The model is fitted on all others.
        seed: Determines the shuffle.

    Returns:
        Fold number 0.
    """
    names, units = _collect_units(rows, split, min_count=2, fold_count=1)
    held_out_units = _select_stratified_subset(_shuffle_units(units, seed, 0), held_out, min_remaining=1)
    check_fold(rows, fold := Fold(split, 0, *_partition_rows(names, held_out_units, set())))
    return fold


def find_rare_classes(rows: pd.DataFrame) -> list[str]:
    """Return the classes in `rows` that have too few subjects for a meaningful score."""
    subject_counts = rows.groupby("label").subject.nunique()
    return list(subject_counts.index[subject_counts < MIN_SUBJECTS_TO_SCORE])


def get_predefined_test_mask(rows: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `rows` that the predefined split tests: its test part, or else its validation part."""
    is_test = (rows.given_split == ("test" if (rows.given_split == "test").any() else "validation")).to_numpy()
    return is_test & ~is_test.all()


def uses_predefined_split(rows: pd.DataFrame, split: Split, folds: int) -> bool:
    """Return whether a plan follows the predefined split of `rows`.

    It does if `folds` is 1, `split` is "subject", and the predefined split keeps subjects apart.
    """
    is_test, subjects = get_predefined_test_mask(rows), rows.subject
    if split == "image" or folds > 1 or not is_test.any():
        return False
    return subjects[~is_test].nunique() > 1 and set(subjects[is_test]).isdisjoint(subjects[~is_test])


def check_fold(rows: pd.DataFrame, fold: Fold) -> None:
    """Raise InputError if `fold` is a subject split of `rows` that has a subject on two sides."""
    if fold.split == "subject":
        counts = Counter(name for side in (fold.fit, fold.held_out, fold.test) for name in set(rows.subject.iloc[side]))
        if leaked := sorted(subject for subject, count in counts.items() if count > 1):
            raise InputError(f"Subject {leaked[0]!r} is on two sides of fold {fold.number}; expected one side only.")


def _collect_units(rows: pd.DataFrame, split: Split, min_count: int, fold_count: int) -> tuple[pd.Series, Units]:
    """Return each row's unit name and the units, of which there must be `min_count`."""
    names, rows = rows.subject, rows.reset_index(drop=True)
    if split == "image":
        copy_indices = rows.sort_values(["label", "subject", "path", "frame"]).groupby("digest").cumcount()
        names = rows.digest + "-" + copy_indices.sort_index().astype(str)
    units: Units = defaultdict(set)
    for name, label in zip(names, rows.label, strict=True):
        units[name].add(label)
    if len(units) < min_count:
        requirement = f"{fold_count} folds need" if fold_count > 1 else "a split needs"
        hint = "Lower --folds, or add data." if fold_count > 1 and len(units) >= 3 else "Add data."
        if split == "subject" and len(units) == 1:
            hint = "If several subjects have one id, pass --labels with path and subject columns. Otherwise add data."
        raise InputError(f"Too few {split}s: the data has {len(units)}, and {requirement} {min_count}. {hint}")
    return names, units


def _shuffle_units(units: Units, *seed: int) -> Units:
    return {name: units[name] for name in sorted(units, key=lambda name: compute_digest(name, *seed))}


def _count_units_by_class(units: Units) -> dict[str, int]:
    """Count the units of each class, rarest first, since the rarest are the hardest to balance."""
    counts = Counter(label for labels in units.values() for label in labels)
    return dict(sorted(counts.items(), key=lambda item: item[::-1]))


def _assign_folds(units: Units, fold_count: int) -> list[set[str]]:
    """Assign each unit to the fold with the fewest units of its classes (after Sechidis et al. 2011)."""
    folds, unassigned = [set[str]() for _ in range(fold_count)], dict(units)
    counts = {label: np.zeros(fold_count, int) for label in _count_units_by_class(units)}
    for label in counts:
        for name in [name for name, labels in unassigned.items() if label in labels]:
            class_counts = [counts[unit_label] for unit_label in unassigned.pop(name)]
            index = np.lexsort(np.array([list(map(len, folds)), np.sum(class_counts, axis=0), counts[label]]))[0]
            folds[index].add(name)
            for fold_counts in class_counts:
                fold_counts[index] += 1
    return folds


def _select_stratified_subset(units: Units, fraction: float, min_remaining: int) -> set[str]:
    """Select about `fraction` of each class and at least one unit, but leave `min_remaining` units of each."""
    totals, selected_counts, selected = _count_units_by_class(units), Counter[str](), set[str]()

    def count_remaining(name: str) -> int:
        return min(totals[label] - selected_counts[label] - 1 for label in units[name])

    for label, total in totals.items():
        target_count = max(1, round(fraction * total))
        for name, labels in units.items():
            is_needed = label in labels and selected_counts[label] < target_count
            if is_needed and name not in selected and count_remaining(name) >= min_remaining:
                selected.add(name)
                selected_counts.update(labels)
    return selected or {max(units, key=count_remaining)}


def _select_predefined_validation(rows: pd.DataFrame) -> set[str]:
    """Return the subjects of the predefined validation part if they can be the held-out units, and else none."""
    rows = rows[~get_predefined_test_mask(rows)]
    is_validation = rows.given_split == "validation"
    validation, fit = set(rows.subject[is_validation]), set(rows.subject[~is_validation])
    return validation if fit and fit.isdisjoint(validation) else set()


def _partition_rows(names: pd.Series, held_out: set[str], test: set[str]) -> list[np.ndarray]:
    """Return the indices of the rows to fit on, to hold out and to test."""
    is_held_out, is_test = names.isin(held_out).to_numpy(), names.isin(test).to_numpy()
    return [np.flatnonzero(mask) for mask in (~is_held_out & ~is_test, is_held_out, is_test)]
