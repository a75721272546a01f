from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.data.plan import check_fold, find_rare_classes, make_plan, refit_fold, uses_predefined_split
from common.errors import InputError


def make_rows(labels_of_subjects, slices=3):
    """Return `slices` rows for each label in `labels_of_subjects`. A subject with "ab" has a scan of each."""
    rows = [
        (f"/data/{subject}{label}{n}.png", 0, label, f"s{subject}", "", f"{subject}{label}{n}")
        for subject, labels in enumerate(labels_of_subjects)
        for label in labels
        for n in range(slices)
    ]
    return pd.DataFrame(rows, columns=["path", "frame", "label", "subject", "given_split", "digest"])


def make_folds(rows, split="subject", folds=1, test=0.2, held_out=0.2, seed=0):
    """Call `make_plan` on `rows`, with defaults for `split`, `folds`, `test`, `held_out` and `seed`."""
    return make_plan(rows, split, folds=folds, test=test, held_out=held_out, seed=seed)


def list_partitions(rows, fold, column="subject"):
    """Return the sets of values in `column` of `rows` for the fit, held-out and test partitions of `fold`."""
    return [set(rows[column].iloc[indices]) for indices in (fold.fit, fold.held_out, fold.test)]


cohorts = st.lists(st.sampled_from(["a", "a", "b", "c", "d", "ab", "bc"]), min_size=5, max_size=30)


@given(cohorts, st.integers(1, 5), st.integers(0, 99))
def test_every_row_and_subject_is_in_one_partition_and_no_partition_is_empty(cohort, folds, seed):
    rows = make_rows(cohort)
    actual_folds = make_folds(rows, folds=folds, seed=seed)
    assert [fold.number for fold in actual_folds] == list(range(1, folds + 1))
    for fold in actual_folds:
        assert sorted(np.r_[fold.fit, fold.held_out, fold.test]) == list(range(len(rows)))
        assert all(list_partitions(rows, fold))
        assert sum(map(len, list_partitions(rows, fold))) == len(cohort)
    if folds > 1:
        assert sorted(np.concatenate([fold.test for fold in actual_folds])) == list(range(len(rows)))


@given(cohorts, st.sampled_from([1, 3, 5]), st.sampled_from(["subject", "image"]))
def test_folds_ignore_row_order_and_file_location(cohort, folds, split):
    rows = make_rows(cohort)
    moved = rows.sample(frac=1, random_state=1).assign(path=[f"/x/{n}" for n in range(len(rows))])
    for expected, actual in zip(make_folds(rows, split, folds), make_folds(moved, split, folds), strict=True):
        assert list_partitions(rows, expected, "digest") == list_partitions(moved, actual, "digest")


@given(st.lists(st.integers(2, 9), min_size=3, max_size=5), st.sampled_from([1, 3, 5]), st.integers(0, 99))
def test_each_class_is_fitted_on_and_held_out_where_it_can_be(sizes, folds, seed):
    rows = make_rows([label for label, size in zip("abcde", sizes, strict=False) for _ in range(size)])
    for fold in make_folds(rows, folds=folds, seed=seed):
        fit, held_out, _ = list_partitions(rows, fold, "label")
        subject_counts = rows.drop(fold.test).groupby("label").subject.nunique()
        assert fit == set(rows.label)
        assert held_out >= set(subject_counts.index[subject_counts > 1])


@pytest.mark.parametrize("seed", range(10))
def test_a_rare_class_carried_only_by_subjects_with_two_labels_is_always_fitted_on(seed):
    rows = make_rows(["a"] * 9 + ["b"] * 9 + ["ac", "bc"])
    for fold in make_folds(rows, folds=2, seed=seed) + make_folds(rows, seed=seed):
        assert list_partitions(rows, fold, "label")[0] == {"a", "b", "c"}


def test_papers_that_read_other_slices_and_hold_out_more_test_the_same_subjects():
    few, many = make_rows("ab" * 10, slices=1), make_rows("ab" * 10, slices=7)
    for folds in (1, 4):
        pairs = zip(
            make_folds(few, folds=folds, held_out=0.1), make_folds(many, folds=folds, held_out=0.3), strict=True
        )
        assert all(list_partitions(few, a)[2] == list_partitions(many, b)[2] for a, b in pairs)
    assert list_partitions(few, make_folds(few)[0]) != list_partitions(few, make_folds(few, seed=1)[0])


@pytest.mark.parametrize("split", ["subject", "image"])
def test_fractions_are_of_all_rows_and_hold_in_each_class(split):
    rows = make_rows("a" * 60 + "b" * 20, slices=1)
    (fold,) = make_folds(rows, split, test=0.25, held_out=0.15)
    assert rows.label[fold.test].value_counts().to_dict() == {"a": 15, "b": 5}
    assert rows.label[fold.held_out].value_counts().to_dict() == {"a": 9, "b": 3}


def test_the_image_split_separates_subjects_and_even_copies():
    rows = make_rows("ab", slices=20).assign(digest=lambda rows: rows.label)
    assert list_partitions(rows, make_folds(rows, "image")[0]) == [{"s0", "s1"}] * 3


def test_a_class_of_one_subject_is_fitted_on_and_marked_as_rare():
    rows = make_rows("a" * 10 + "b" * 5 + "c")
    assert list_partitions(rows, make_folds(rows)[0], "label") == [{"a", "b", "c"}, {"a", "b"}, {"a", "b"}]
    assert len(make_folds(rows, folds=5)) == 5
    assert find_rare_classes(rows) == ["c"]


def test_the_refit_tests_nothing():
    rows = make_rows("ab" * 5)
    fold = refit_fold(rows, "subject", held_out=0.2, seed=0)
    assert (fold.number, *map(len, list_partitions(rows, fold))) == (0, 8, 2, 0)


@pytest.mark.parametrize(("cohort", "folds"), [("abab", 5), ("ab", 1), ("aba", 2)])
def test_too_few_subjects_is_an_input_error(cohort, folds):
    with pytest.raises(InputError, match=f"Too few subjects: the data has {len(cohort)}"):
        make_folds(make_rows(cohort), folds=folds)


@pytest.fixture
def predefined_rows():
    rows = make_rows("ab" * 6)
    partitions = {"s0": "test", "s1": "test", "s2": "validation", "s3": "validation"}
    return rows.assign(given_split=rows.subject.map(partitions).fillna("train"))


def test_a_clean_predefined_split_is_used_unless_folds_are_requested(predefined_rows):
    rows = predefined_rows
    assert list_partitions(rows, make_folds(rows)[0], "given_split") == [{"train"}, {"validation"}, {"test"}]
    assert not uses_predefined_split(rows, "subject", folds=3)


def test_a_leaking_predefined_split_is_drawn_again_and_the_image_split_is_always_random(predefined_rows):
    rows = predefined_rows
    rows.loc[0, "given_split"] = "train"
    assert not uses_predefined_split(rows, "subject", folds=1)
    assert sum(map(len, list_partitions(rows, make_folds(rows)[0]))) == 12
    assert list(make_folds(rows, "image")[0].test) == list(make_folds(rows.assign(given_split=""), "image")[0].test)


def test_a_leaking_validation_set_is_drawn_again_and_the_test_set_preserved(predefined_rows):
    rows = predefined_rows
    rows.loc[6, "given_split"] = "train"
    fit, held_out, test = list_partitions(rows, make_folds(rows)[0])
    assert test == {"s0", "s1"}
    assert fit.isdisjoint(held_out)


def test_validation_serves_as_test_where_there_is_no_test_set(predefined_rows):
    rows = predefined_rows.replace({"given_split": {"test": "train"}})
    assert list_partitions(rows, make_folds(rows)[0])[2] == {"s2", "s3"}


def test_a_slice_moved_to_training_is_detected_and_its_subject_named():
    rows = make_rows("ab" * 5)
    (fold,) = make_folds(rows)
    moved = replace(fold, fit=np.r_[fold.fit, fold.test[:1]], test=fold.test[1:])
    with pytest.raises(InputError, match=f"'{rows.subject[fold.test[0]]}' is on two sides"):
        check_fold(rows, moved)
