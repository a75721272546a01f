import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.data.classes import match_class_name
from common.data.dataset import read_dataset
from common.errors import InputError
from common.io.options import ReadOptions
from tests.data.layouts import write_images


@pytest.mark.parametrize(
    "name, class_names, expected",
    [
        ("Amyloid+", ["Amyloid-", "Amyloid+"], "Amyloid+"),
        ("amyloid +", ["Amyloid-", "Amyloid+"], "Amyloid+"),
        ("Amyloid", ["Amyloid-", "Amyloid+"], None),
        ("Grade -1", ["grade 1", "grade -1"], "grade -1"),
        ("grade_1", ["grade 1", "grade -1"], "grade 1"),
        ("grade -1", ["grade 1", "grade 2"], None),
        ("+", ["-", "0"], None),
        ("Aa", ["AA", "Aa", "aa"], "Aa"),
        ("normal z line", ["normal-z-line", "polyps"], "normal-z-line"),
        ("1 2", ["12"], None),
    ],
)
def test_class_names_match_exactly_and_then_loosely(name, class_names, expected):
    assert match_class_name(name, class_names) == expected


def test_an_ambiguous_loose_match_names_the_candidates():
    with pytest.raises(InputError, match="'aA' matches 'AA', 'Aa', 'aa'"):
        match_class_name("aA", ["aa", "AA", "Aa", "BB"])


@given(st.sets(st.text("aA1 +-_.", min_size=1, max_size=3), min_size=1))
def test_each_class_name_matches_itself(class_names):
    assert all(match_class_name(name, class_names) == name for name in class_names)


@pytest.fixture
def read_labels(tmp_path):
    def read_manifest_labels(labels, merge=None, **arguments):
        write_images(tmp_path, *(f"{index}.png" for index in range(len(labels))))
        lines = "".join(f"{index}.png,{label}\n" for index, label in enumerate(labels))
        (tmp_path / "manifest.csv").write_text(f"path,label\n{lines}")
        options = ReadOptions(merge=merge or {})
        return read_dataset(tmp_path / "manifest.csv", options, size=8, **arguments).rows.label.tolist()

    return read_manifest_labels


def test_signs_keep_classes_apart(read_labels):
    labels = ["Amyloid+", "Amyloid-", "grade -1", "grade 1", "+", "-"]
    assert read_labels(labels) == labels


def test_joined_spellings_are_reported(read_labels, capsys):
    assert read_labels(["Polyp", "polyp", "polyp"]) == ["polyp"] * 3
    assert "Reading 'polyp', 'Polyp' as one class, 'polyp'." in capsys.readouterr().err


def test_spellings_that_may_differ_in_meaning_are_refused_with_both_options(read_labels):
    with pytest.raises(InputError, match=r'--merge "AA=AA,Aa,aa".*--merge "AA=AA" --merge "Aa=Aa" --merge "aa=aa"'):
        read_labels(["AA", "Aa", "aa"])
    assert read_labels(["AA", "Aa", "aa"], labelled=False) == ["AA", "Aa", "aa"]
    assert read_labels(["AA", "Aa", "Polyp", "polyp"], raw_labels=True) == ["AA", "Aa", "Polyp", "polyp"]


@pytest.mark.parametrize(
    "labels, merge, expected",
    [
        ("AA Aa aa", {"AA": ["AA", "Aa", "aa"]}, "AA AA AA"),
        ("AA Aa aa", {"AA": ["AA"], "Aa": ["Aa"], "aa": ["aa"]}, "AA Aa aa"),
        ("AA Aa aa", {"dominant": ["AA", "Aa"]}, "dominant dominant aa"),
        ("AA Aa aa", {"AA": ["Aa"]}, "AA AA aa"),
        ("Polyp polyp", {"Polyp": ["Polyp"], "polyp": ["polyp"]}, "Polyp polyp"),
        ("Mild mild ill None", {"Ill": ["Mild"]}, "Ill Ill Ill None"),
    ],
)
def test_merge_joins_spellings_or_keeps_them_apart(read_labels, labels, merge, expected):
    assert read_labels(labels.split(), merge) == expected.split()


def test_one_spelling_per_split_is_one_class(tmp_path):
    write_images(tmp_path, "train/AD/1.png", "train/CN/2.png", "test/ad/3.png")
    assert read_dataset(tmp_path, size=8).rows.label.tolist() == ["AD", "AD", "CN"]
