from datetime import datetime

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from common.data.dataset import read_dataset
from common.data.tables import read_table
from common.errors import InputError
from common.io.options import ReadOptions
from tests.data.layouts import make_head, write_dicom, write_images

VISITS = "Subject,Date,Diagnosis,Age\n999_S_9001,{},Gesund,70.5\n999_S_9001,{},Démence,72\n"
CLEAN = VISITS.format("2019-03-01", "2020-11-25")


@pytest.fixture
def scans(tmp_path):
    days = "2019-03-04", "2020-01-15", "2020-11-20"
    write_images(tmp_path / "data", *(f"ADNI/999_S_9001/MPRAGE/{day}_10_15_00.0/I1234/a.png" for day in days))
    return tmp_path / "data"


def read_with_table(data, content, name="labels.csv"):
    """Read `data` with a label table of this `content` and file `name`."""
    table = data.parent / name
    table.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(data, ReadOptions(labels=str(table)), size=8)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=\t\n" + CLEAN.replace(",", "\t"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("cp1252"),
        "Diagnosis by subject, all visits\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("Subject,Date", " SUBJECT_ID , exam date").replace("_S_", "_s_"),
        VISITS.format("3/1/2019", "11/25/2020"),
        VISITS.format("01/03/19", "25/11/20"),
        VISITS.format("1.3.2019", "12.11.2020"),
        VISITS.format("01-Mar-2019", '"November 25, 2020"'),
        VISITS.format("20190301", "2020-11-25T08:00:00Z"),
        VISITS.format("43525", "44160"),
        CLEAN.replace("70.5", "7.05E+01"),
    ],
)
def test_each_scan_gets_its_visit_however_the_table_is_saved(scans, content):
    dataset = read_with_table(scans, content)
    assert dataset.rows[["label", "subject", "scan", "age"]].values.tolist() == [
        ["Gesund", "999_S_9001", "999_S_9001_2019-03-04", 70.5],
        ["Démence", "999_S_9001", "999_S_9001_2020-11-20", 72],
    ]
    assert dataset.left_out.reason.tolist() == ["no label: the table has no visit within 90 days of it"]


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(scans):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in ["Cohort"], ["Subject", "Date", "Label"], ["999_S_9001", datetime(2019, 3, 1), 1]:
        sheet.append(row)
    sheet.append(["999_S_9001", datetime(2020, 11, 25), 2])
    workbook.save(scans.parent / "workbook.xlsx")
    assert read_with_table(scans, (scans.parent / "workbook.xlsx").read_bytes(), "labels.xlsx").rows.label.tolist() == [
        "1",
        "2",
    ]


@pytest.mark.parametrize(
    "content, cause",
    [
        (VISITS.format("01/03/2019", "12/11/2020"), "line 2: '01/03/2019' could be day/month or month/day"),
        (VISITS.format("13/03/2019", "11/25/2020"), "has the day first"),
        (VISITS.format("March 2019", "2020-11-25"), "not a complete date"),
        (CLEAN.replace("Gesund", "Gesund, stabil"), "line 2: there are more cells"),
        (CLEAN.replace("Gesund", '"Gesund'), "never closed"),
        (CLEAN.replace("Age", "diagnosis"), "two columns"),
        (CLEAN.replace("9001", "9002"), "No row"),
        ("subject,stage\n999_S_9001,A\n", "no label column"),
        ("label\nA\n", "no column that identifies"),
        ("a,b\n1,2\n", "no recognised column"),
        ("", "no recognised column"),
    ],
)
def test_an_ambiguous_table_raises_an_error_with_the_cause(scans, content, cause):
    with pytest.raises(InputError, match=cause):
        read_with_table(scans, content)


def test_adnimerge_gives_the_diagnosis_and_age_at_the_visit(scans):
    visits = ("2019-03-04", "MCI"), ("2020-01-10", ""), ("2020-11-20", "Dementia")
    rows = "".join(f"999_S_9001,{day},LMCI,{dx},70,Female,1234\n" for day, dx in visits)
    dataset = read_with_table(scans, f"PTID,EXAMDATE,DX_bl,DX,AGE,PTGENDER,IMAGEUID\n{rows}")
    assert dataset.rows[["label", "age", "sex"]].values.tolist() == [["MCI", 70, "F"], ["Dementia", 71.7, "F"]]
    assert "no diagnosis" in dataset.left_out.reason[0]


def test_dxsum_codes_of_each_phase(scans):
    visits = "2019-03-04,1,-4,", "2020-01-10,,4,", "2020-11-20,,,3"
    rows = "".join(f"999_S_9001,{visit}\n" for visit in visits)
    dataset = read_with_table(scans, f"PTID,EXAMDATE,DXCURREN,DXCHANGE,DIAGNOSIS\n{rows}")
    assert dataset.rows.label.tolist() == ["CN", "MCI", "Dementia"]


@pytest.mark.parametrize("column, codes", [("Label", "21"), ("Diagnosis", "10")])
def test_custom_codes_are_not_translated_as_adni_codes(scans, column, codes):
    rows = f"999_S_9001,2019-03-04,{codes[0]}\n999_S_9001,2020-11-20,{codes[1]}\n"
    assert read_with_table(scans, f"PTID,Date,{column}\n{rows}").rows.label.tolist() == list(codes)


def test_a_collection_table_finds_renamed_files_by_image_id(tmp_path):
    write_images(tmp_path / "data", "I9000001.png", "I9000002.png", "x_I9000003_brain.png")
    rows = "9000001,999_S_9001,CN\nI9000002,999_S_9002,Patient\nI9000003,999_S_9003,AD\n"
    dataset = read_with_table(tmp_path / "data", f"Image Data ID,Subject,Group\n{rows}")
    assert dataset.rows[["subject", "label"]].values.tolist() == [["999_S_9001", "CN"], ["999_S_9003", "AD"]]


@pytest.mark.parametrize(
    "study, content",
    [
        ("OAS1", "ID,M/F,CDR\nOAS1_9001_MR1,F,0\nOAS1_9001_MR2,F,0.5\nOAS1_9002_MR1,M,\n"),
        (
            "OAS2",
            "Subject ID,MRI ID,Group,CDR\nOAS2_9001,OAS2_9001_MR1,Converted,0\nOAS2_9001,OAS2_9001_MR2,Converted,0.5\n",
        ),
    ],
)
def test_oasis_is_labelled_by_each_visits_rating(tmp_path, study, content):
    visits = "9001_MR1", "9001_MR2", "9001_MR3", "9002_MR1"
    write_images(tmp_path / "data", *(f"disc1/{study}_{visit}/RAW/mpr-1.png" for visit in visits))
    assert read_with_table(tmp_path / "data", content).rows[["subject", "scan", "label"]].values.tolist() == [
        [f"{study}_9001", f"{study}_9001_MR1", "NonDemented"],
        [f"{study}_9001", f"{study}_9001_MR2", "VeryMildDemented"],
    ]


def test_a_table_of_files_needs_no_extension_and_guesses_nothing(tmp_path):
    write_images(tmp_path / "data", "x/a.jpg", "x/a_2.jpg", "y/b.jpg", "y/c.jpg")
    dataset = read_with_table(tmp_path / "data", "Video file,Finding\na,polyps\ny\\b.JPG,cecum\nc,polyps\nc,cecum\n")
    assert dataset.rows[["label", "subject"]].values.tolist() == [["polyps", ""], ["cecum", ""]]
    assert [reason.partition(": the table ")[2][:8] for reason in dataset.left_out.reason] == ["does not", "gives it"]


@pytest.mark.parametrize(
    "names", [("007/1.png", "1/7.png", "9/1.png"), ("7.png", "1.png", "9.png"), ("7_1.png", "1_7.png", "9_1.png")]
)
def test_subjects_match_directories_or_file_names_but_never_both(tmp_path, names):
    write_images(tmp_path / "data", *names)
    rows = read_with_table(tmp_path / "data", "patient,class\n7,A\n1,B\n").rows
    paths = [path.rpartition("/data/")[2] for path in rows.path]
    assert sorted(zip(rows.label, rows.subject, paths, strict=True)) == [("A", "7", names[0]), ("B", "1", names[1])]


def test_a_hashed_header_id_still_matches_its_row(tmp_path):
    write_dicom(tmp_path / "data/x.dcm", make_head()[9], PatientID="Doe-1", PatientName="Doe^J")
    assert read_with_table(tmp_path / "data", "patient,class\nDoe-1,C\n").rows.label.tolist() == ["C"]


def test_a_table_without_labels_adds_subjects_to_class_directories(tmp_path):
    write_images(tmp_path / "data", "A/1.png", "B/2.png")
    dataset = read_with_table(tmp_path / "data", "file,subject\n1.png,s1\n2.png,s2\n")
    assert dataset.rows[["label", "subject"]].values.tolist() == [["A", "s1"], ["B", "s2"]]
    assert dataset.subject_source == "table"


@given(st.text(st.characters(categories=["L", "Sm", "N"], min_codepoint=128), min_size=1, max_size=6), st.booleans())
@example("Aβ+", False)
@example("≤5 mm", False)
def test_valid_utf_8_is_read_as_utf_8(tmp_path_factory, label, has_bom):
    path = tmp_path_factory.mktemp("table") / "labels.csv"
    path.write_text(f"path,label\n1.png,{label}\n", encoding="utf-8-sig" if has_bom else "utf-8")
    assert read_table(path.as_posix(), {}).rows == {2: {"path": "1.png", "label": label}}


@pytest.mark.parametrize(
    "names, cells, expected",
    [
        ("01.jpg 1.jpg", "01.jpg 1.jpg", {"01.jpg": "0", "1.jpg": "1"}),
        ("01.jpg 1.jpg", "01.jpg", {"01.jpg": "0"}),
        ("01.jpg 1.jpg", "1 01", {"01.jpg": "1", "1.jpg": "0"}),
        ("1.jpg 1.png", "1.png", {"1.png": "0"}),
        ("01.png 1.png", "01.jpg 1.jpg", {"01.png": "0", "1.png": "1"}),
        ("007.jpg 2.jpg", "7 2", {"007.jpg": "0", "2.jpg": "1"}),
        ("007.jpg 07.jpg 2.jpg", "7 2", {"2.jpg": "1"}),
        ("7.jpg 2.jpg", "07 007 2", {"2.jpg": "2"}),
    ],
)
def test_row_keys_match_exactly_first_and_loosely_only_if_unique(tmp_path, names, cells, expected):
    write_images(tmp_path / "data", *names.split())
    lines = "".join(f"{cell},{index}\n" for index, cell in enumerate(cells.split()))
    dataset = read_with_table(tmp_path / "data", f"path,label\n{lines}")
    assert {path.rpartition("/")[2]: label for path, label in dataset.rows[["path", "label"]].values} == expected
    assert len(dataset.left_out) == len(names.split()) - len(expected)
