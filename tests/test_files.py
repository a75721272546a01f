import csv
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.files import create_path_atomically, escape_cell, read_csv, report_damaged_file, unescape_cell, write_csv


@given(st.text("='+-@\tab1"))
def test_an_escaped_cell_is_no_formula_and_reads_back(text):
    assert text[1:].isdigit() or not escape_cell(text).startswith(("=", "+", "-", "@", "\t"))
    assert unescape_cell(escape_cell(text)) == text


@given(st.lists(st.text("=+-@'\"\r\n\t ,;|\\.01NAβ", min_size=1), min_size=1, max_size=4))
def test_any_text_reads_back_and_starts_no_row_as_a_formula(cells):
    table = pd.DataFrame({"path": cells, "label": cells[::-1], "value": 1.5})
    with tempfile.TemporaryDirectory() as directory:
        write_csv(table, path := Path(directory, "t.csv"))
        assert read_csv(path).to_dict("list") == table.to_dict("list")
        with path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.reader(file))
    assert len(rows) == 1 + len(cells) and not any(row[0].startswith(("=", "@")) for row in rows)


def test_a_negative_label_is_written_as_it_is(tmp_path):
    write_csv(pd.DataFrame({"label": ["-1", "-1+1", "a\r=2+2.png"]}), tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv").label.tolist() == ["-1", "'-1+1", "a\r=2+2.png"]


@pytest.mark.parametrize("error", [TypeError, AttributeError, ImportError, IndexError])
def test_a_bug_is_not_reported_as_a_damaged_run(error, tmp_path):
    with pytest.raises(error), report_damaged_file(tmp_path):
        raise error


def test_ids_and_numbers_survive_a_csv(tmp_path):
    table = pd.DataFrame({"subject": ["007", "=1+1"], "label": ["NA", "null"], "value": [-0.5, 2.0]})
    write_csv(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines()[1:] == ["007,NA,-0.5", "'=1+1,null,2.0"]
    assert read_csv(tmp_path / "t.csv").to_dict("list") == table.to_dict("list")


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    path = tmp_path / "table.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), create_path_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError("disk full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
