"""Which rows there are, in which order, and to which subject and scan each belongs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from common.data.dataset import read_dataset
from common.io.options import ReadOptions
from tests.data.layouts import make_head, write_dicom, write_image, write_images, write_nifti, write_series


def get_names(table):
    """Return the file name of each path in `table`."""
    return [path.rpartition("/")[2] for path in table.path]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Three readable images and a damaged one."""
    directory = tmp_path_factory.mktemp("files")
    write_images(directory, "a.png", "b.png", "c.png")
    (directory / "damaged.png").write_text("text")
    return directory


@given(st.lists(st.sampled_from(["a.png", "b.png", "c.png", "damaged.png"])), st.booleans())
def test_rows_and_unusable_inputs_keep_the_callers_order(files, tmp_path_factory, names, as_manifest):
    names = [*names, "b.png"]
    data = [files / name for name in names]
    if as_manifest:
        data = tmp_path_factory.mktemp("manifest") / "manifest.csv"
        pd.DataFrame({"path": [files / name for name in names]}).to_csv(data, index=False)
    dataset = read_dataset(data, size=8, labelled=False)
    actual = get_names(dataset.rows)
    for name, position in zip(get_names(dataset.unusable), dataset.unusable.position, strict=True):
        actual.insert(position, name)
    assert actual == list(dict.fromkeys(names))


def test_a_directory_is_sorted_and_adds_only_what_was_not_named_before(files):
    assert get_names(read_dataset([files / "c.png", files], labelled=False).rows) == ["c.png", "a.png", "b.png"]
    assert get_names(read_dataset([files, files / "b.png"], labelled=False).rows) == ["a.png", "b.png", "c.png"]


def test_a_wildcard_is_expanded_unless_the_literal_path_exists(tmp_path):
    write_images(tmp_path, "x_2.png", "x_1.png", "y.png", "[y].png")
    dataset = read_dataset([tmp_path / "x_*.png", tmp_path / "[y].png"], labelled=False)
    assert get_names(dataset.rows) == ["x_1.png", "x_2.png", "[y].png"]


def test_unusable_inputs_are_listed_with_their_subject_and_named_on_the_terminal(tmp_path, capsys):
    write_images(tmp_path, "1.png", "5.png")
    (tmp_path / "2.png").write_text("text")
    Image.new("RGB", (9, 9), "white").save(tmp_path / "3.png")
    (tmp_path / "notes.txt").write_text("text")
    lines = "1.png,p1\n2.png,p1\n3.png,p2\n4.png,p2\n5.png,p3\nnotes.txt,p3\n"
    (tmp_path / "manifest.csv").write_text(f"path,subject\n{lines}")
    dataset = read_dataset(tmp_path / "manifest.csv", labelled=False)
    unusable = dataset.unusable
    assert list(unusable) == ["path", "frame", "subject", "scan", "reason", "position"]
    assert unusable[["subject", "scan", "position"]].values.tolist() == [
        ["p1", "p1", 1],
        ["p2", "p2", 1],
        ["p2", "p2", 1],
    ]
    assert [reason.partition(":")[0] for reason in unusable.reason] == ["damaged", "blank", "missing"]
    assert get_names(dataset.left_out) == ["2.png", "3.png", "4.png", "notes.txt"]
    message = capsys.readouterr().err
    assert all(f"{path} ({reason})" in message for path, reason in dataset.left_out.values)
    assert dataset.select_rows([1]).unusable.position.tolist() == [0, 0, 0]


def test_the_terminal_names_only_the_first_ten_files(tmp_path, capsys):
    write_images(tmp_path, "image.png")
    for index in range(13):
        (tmp_path / f"{index}.png").write_text("text")
    read_dataset(tmp_path, labelled=False)
    lines = capsys.readouterr().err.splitlines()
    assert (len(lines), lines[0], lines[-1]) == (12, "Left out 13 (damaged):", "  and 3 more")


def test_a_blank_dicom_slice_keeps_the_scan_of_its_header(tmp_path):
    for index, pixels in enumerate([make_head()[12], np.full((32, 32), 4095, np.uint16)]):
        write_dicom(tmp_path / f"{index}.dcm", pixels, PatientID="p1", StudyDate="20200102")
    dataset = read_dataset(tmp_path, labelled=False)
    assert dataset.unusable.scan.tolist() == dataset.rows.scan.tolist() == ["p1"]


def test_a_series_that_a_manifest_names_but_that_is_absent_is_listed(tmp_path):
    write_series(tmp_path / "scan", make_head())
    write_images(tmp_path, "1.png")
    (tmp_path / "manifest.csv").write_text("path\nscan#0123456789ab\n1.png\n")
    assert get_names(read_dataset(tmp_path / "manifest.csv", labelled=False).unusable) == ["scan#0123456789ab"]


def test_a_manifest_line_without_a_path_is_listed(tmp_path):
    write_images(tmp_path, "1.png")
    (tmp_path / "manifest.csv").write_text("path,label\n1.png,A\n,B\n")
    assert get_names(read_dataset(tmp_path / "manifest.csv").unusable) == ["manifest.csv, line 3"]


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_a_constant_volume_gives_no_rows(tmp_path, value):
    write_nifti(tmp_path / "A/constant.nii", np.full((24, 32, 32), value, np.float32))
    write_images(tmp_path, "B/1.png")
    dataset = read_dataset(tmp_path)
    assert (get_names(dataset.rows), get_names(dataset.unusable)) == (["1.png"], ["constant.nii"])
    assert dataset.unusable.frame.isna().all() and dataset.left_out.reason[0].startswith("blank")


def test_a_logo_is_excluded_on_reading(tmp_path):
    for index in range(4):
        write_image(tmp_path / f"A/sub-0{index}/slice.png", seed=index)
        write_image(tmp_path / f"A/sub-0{index}/logo.png", seed=99)
    dataset = read_dataset(tmp_path)
    assert (get_names(dataset.rows), get_names(dataset.left_out)) == (["slice.png"] * 4, ["logo.png"] * 4)
    assert dataset.unusable.position.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("argument", ["sub-01", "sub-01/ses-1"])
def test_a_directory_below_a_subjects_is_no_class(tmp_path, argument):
    write_nifti(tmp_path / "sub-01/ses-1/anat/sub-01_ses-1_T1w.nii", make_head())
    rows = read_dataset(tmp_path / argument, labelled=False).rows
    assert (set(rows.label), set(rows.subject)) == ({""}, {"sub-01"})


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    """Directories of four files each, whose scans are known from different sources."""
    root = tmp_path_factory.mktemp("cohorts")
    for index in range(4):
        pixels, date = make_head(seed=index)[12], f"2020010{1 + index // 3}"
        write_dicom(root / f"one_patient/{index}.dcm", pixels, PatientID="p1")
        write_dicom(root / f"two_visits/{index}.dcm", pixels, PatientID="p1", StudyDate=date)
        write_dicom(root / f"anonymised/{index}.dcm", pixels, PatientID="ANON1", PatientSex="FM"[index % 2])
        write_image(root / f"no_header/sub-0{index // 2}_{index}.png", seed=index)
    return root


@pytest.mark.parametrize(
    "name, scans",
    [
        ("one_patient", ["p1"] * 4),
        ("two_visits", ["p1_2020-01-01"] * 3 + ["p1_2020-01-02"]),
        ("anonymised", [""] * 4),
        ("no_header", ["sub-00", "sub-00", "sub-01", "sub-01"]),
    ],
)
@given(labels=st.lists(st.sampled_from(["", "polyp", "normal"]), min_size=4, max_size=4), labelled=st.booleans())
def test_relabelling_or_withholding_labels_changes_no_subject_and_no_scan(cohorts, name, scans, labels, labelled):
    expected = read_dataset(cohorts / name, size=8, labelled=False).rows
    assert expected.scan.tolist() == scans
    expected[["path"]].assign(label=labels).to_csv(cohorts / "labels.csv", index=False)
    labelled = labelled and any(labels)
    expected = expected[[bool(label) or not labelled for label in labels]]
    for data, table in (cohorts / "labels.csv", None), (cohorts / name, str(cohorts / "labels.csv")):
        actual = read_dataset(data, ReadOptions(labels=table), size=8, labelled=labelled).rows
        assert (
            actual[["path", "subject", "scan"]].values.tolist() == expected[["path", "subject", "scan"]].values.tolist()
        )


@pytest.mark.parametrize("classes", ["AA", "AB"])
def test_a_visit_gives_one_volume_whatever_the_labels(tmp_path, classes):
    for index, name in enumerate(["T1w", "T2w"]):
        write_nifti(tmp_path / f"{classes[index]}/sub-01/ses-1/{name}.nii", make_head(seed=index))
    assert set(get_names(read_dataset(tmp_path, size=8).rows)) == {"T1w.nii"}


@pytest.mark.parametrize("labels", ["AA", "AB"])
def test_a_tables_scan_ids_apply_whether_or_not_the_diagnosis_changes(tmp_path, labels):
    for index, date in enumerate(["20200101", "20210101"]):
        write_dicom(tmp_path / f"data/{index}.dcm", make_head(seed=index)[12], PatientID="p1", StudyDate=date)
    lines = f"p1,2020-01-01,first,{labels[0]}\np1,2021-01-01,second,{labels[1]}\n"
    (tmp_path / "labels.csv").write_text(f"subject,date,scan,label\n{lines}")
    rows = read_dataset(tmp_path / "data", ReadOptions(labels=str(tmp_path / "labels.csv"))).rows
    assert rows.scan.tolist() == ["first", "second"]


@pytest.mark.parametrize("study_count, expected", [(3, "header"), (11, "none")])
def test_one_patient_id_over_many_studies_is_discarded(tmp_path, study_count, expected):
    for index in range(study_count):
        write_dicom(
            tmp_path / f"{index}.dcm", make_head(seed=index)[12], PatientID="X1", StudyInstanceUID=f"1.2.{index}"
        )
    assert read_dataset(tmp_path, labelled=False).subject_source == expected
