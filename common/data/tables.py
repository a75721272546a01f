"""CSV and XLSX tables as users save them, read into cells by the role of their column, and their numbers and dates."""

import csv
import io
import math
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from functools import partial
from itertools import islice
from typing import NamedTuple

import charset_normalizer
from dateutil import parser

from common.errors import InputError
from common.files import unescape_cell
from common.io import limits, storage
from common.io.images import report_unreadable_file

COLUMN_NAMES = {
    "path": "path filepath imagepath file filename imagefile imagename * image",
    "image": "* imageid",
    "scan": "scan scanid *",
    "subject": "subject subjectid * patientid patient participantid participant",
    "label": "label class classname diagnosis dx * group researchgroup category target",
    "date": "examdate * imagedate scandate studydate visitdate date",
    "given_split": "givensplit split *",
    "sex": "sex gender *",
    **{role: f"{role} *" for role in ("id", "frame", "age", "site")},
}
"""Role -> the normalised names of its column, in order of precedence. The domains' names take the position of `*`."""
_SPREADSHEET_ERRORS = {"#n/a", "#ref!", "#value!", "#name?", "#div/0!"}
_MISSING_VALUES = {"n/a", "nan", "null", *_SPREADSHEET_ERRORS}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of precedence
_MANIFEST_HEADER = ["path", "frame", "label", "subject", "scan", "given_split"]
"""The first columns of a manifest that xaimed wrote, whose cells are read verbatim."""
_MAX_TITLE_LINES = 50
_YEAR_LAST = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})[./-] ?\d{2,4}(?!\d)")
_SPREADSHEET_SERIAL = re.compile(r"(\d{5})([.,]\d*)?")
_DEFAULT_DATES = datetime(2000, 1, 1), datetime(2004, 3, 3)
"""dateutil takes missing fields from a default, so parsing with two defaults detects an incomplete date."""
_DATE_HINT = "Write dates as YYYY-MM-DD."


class Table(NamedTuple):
    """The cells of the recognised columns of a table."""

    path: str
    columns: dict[str, str]
    """Role -> the normalised name of its column."""
    rows: dict[int, dict[str, str]]
    """Line number -> role -> cell."""
    is_longitudinal: bool = False
    """Each row is a visit: its label holds only near its date, and its age is the age at the first visit."""
    is_month_first: bool = False
    """Read a column of ambiguous dates, such as 01/02/2024, as month/day."""

    def create_error(self, line: int, problem: str) -> InputError:
        """Return an error that gives the path, the `line` number and the `problem`."""
        return InputError(f"{self.path}, line {line}: {problem}")


def is_table(path: str) -> bool:
    """Return whether `path` has the extension of a table."""
    return path.lower().endswith((".csv", ".tsv", ".xlsx"))


def read_table(path: str, domain_columns: Mapping[str, Sequence[str]]) -> Table:
    """Read a table, and detect its encoding, its delimiter or sheet, and its header line.

    Args:
        path: A CSV, TSV or XLSX file.
        domain_columns: Role -> column names in addition to COLUMN_NAMES. A role may be new.

    Returns:
        The rows below the header, without those that are empty or repeat it.

    Raises:
        InputError: If the file is unreadable or malformed, or has no recognised column.
    """
    names_by_role = {
        role: COLUMN_NAMES.get(role, "*").replace("*", " ".join(domain_columns.get(role, ()))).split()
        for role in (*COLUMN_NAMES, *domain_columns)
    }
    valid_names = {name for names in names_by_role.values() for name in names}
    with report_unreadable_file(path), storage.open_file(path) as file:
        content = storage.read_bytes(file, limits.MAX_TABLE_BYTES)
        is_workbook = content.startswith(b"PK\3\4")
        lines = _read_sheet_lines(content, valid_names) if is_workbook else _read_text_lines(content, valid_names, path)
    if not _score_header(lines.values(), valid_names):
        raise InputError(f"{path} has no recognised column. Name its columns path or subject, and label.")

    header_line = max(list(lines)[:_MAX_TITLE_LINES], key=lambda line: _score_header([lines[line]], valid_names))
    header = list(map(_normalise_name, lines[header_line]))
    columns = {role: name for role, names in names_by_role.items() for name in names[::-1] if name in header}
    table = Table(path, columns, {})
    if repeated := [name for name in columns.values() if header.count(name) > 1]:
        raise table.create_error(header_line, f"two columns are named {repeated[0]!r}. Rename one.")

    is_verbatim = lines[header_line][: len(_MANIFEST_HEADER)] == _MANIFEST_HEADER
    indices = {role: header.index(name) for role, name in columns.items()}
    for line, cells in lines.items():
        if any(map(str.strip, cells[len(header) :])) and line > header_line:
            raise table.create_error(line, "there are more cells than columns. Quote any cell that contains a comma.")
        if line > header_line and any(map(str.strip, cells)) and cells != lines[header_line]:
            padded = cells + [""] * len(header)
            table.rows[line] = {role: _clean_cell(padded[index], is_verbatim) for role, index in indices.items()}
    return table


def parse_number(cell: str) -> float | None:
    """Return the non-negative age, rating or code in `cell`, or None. A comma is a decimal mark."""
    try:
        value = float(unicodedata.normalize("NFKC", cell).replace(",", ".")) if cell else -1
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def read_dates(table: Table) -> dict[int, date]:
    """Return the date on each line of `table` that has one, with the order of day and month inferred from them all.

    Raises:
        InputError: If a date is incomplete or ambiguous.
    """
    cells = {line: row["date"] for line, row in table.rows.items() if re.search(r"\d\d", row["date"])}
    is_day_first, dates = _is_day_first(table, cells), {}
    for line, cell in cells.items():
        if serial := _SPREADSHEET_SERIAL.fullmatch(cell):
            dates[line] = date(1899, 12, 30) + timedelta(int(serial[1]))
            continue
        parse = partial(parser.parse, cell, dayfirst=is_day_first and bool(_YEAR_LAST.match(cell)), ignoretz=True)
        try:
            (dates[line],) = {parse(default=default).date() for default in _DEFAULT_DATES}
        except (ValueError, OverflowError):
            raise table.create_error(line, f"{cell!r} is not a complete date. {_DATE_HINT}") from None
    return dates


def _is_day_first(table: Table, cells: dict[int, str]) -> bool:
    matches = {line: match for line, cell in cells.items() if (match := _YEAR_LAST.match(cell))}
    day_first = [line for line, match in matches.items() if int(match[1]) > 12]
    month_first = [line for line, match in matches.items() if int(match[3]) > 12]
    if day_first and month_first:
        problem = f"{cells[day_first[0]]!r} has the day first, but {cells[month_first[0]]!r} the month."
        raise table.create_error(day_first[0], f"{problem} {_DATE_HINT}")
    if day_first or month_first or all(match[2] == "." for match in matches.values()):  # dots mean day.month.year
        return not month_first
    ambiguous = [line for line, match in matches.items() if int(match[1]) != int(match[3])]
    if ambiguous and not table.is_month_first:
        raise table.create_error(ambiguous[0], f"{cells[ambiguous[0]]!r} could be day/month or month/day. {_DATE_HINT}")
    return False


def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _clean_cell(cell: str, is_verbatim: bool) -> str:
    cell, missing_values = (cell, _SPREADSHEET_ERRORS) if is_verbatim else (cell.strip(), _MISSING_VALUES)
    return "" if cell.casefold() in missing_values else unescape_cell(cell)


def _score_header(rows: Iterable[list[str]], valid_names: set[str]) -> int:
    """Return the largest number of `valid_names` in any of the first `rows`."""
    return max((len(valid_names & set(map(_normalise_name, row))) for row in islice(rows, _MAX_TITLE_LINES)), default=0)


def _read_text_lines(content: bytes, valid_names: set[str], path: str) -> dict[int, list[str]]:
    # With no threshold, every valid decoding is a match, so that validity decides and not the likelihood of the text.
    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not matches:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as CSV UTF-8.")
    text = str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))
    lines = io.StringIO(text, newline="").readlines()
    delimiter = max(",;\t|", key=lambda mark: _score_header((line.split(mark) for line in lines), valid_names))
    is_verbatim = text.startswith(delimiter.join(_MANIFEST_HEADER))
    reader, rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=not is_verbatim), {}
    for cells in reader:
        rows[line := reader.line_num] = cells
        if cells and "\n" in cells[-1] and cells[-1].count(delimiter) >= len(cells) - 1 > 0:
            raise InputError(f"{path}, by line {line}: a quotation mark is never closed. Close or remove it.")
    return rows


def _read_sheet_lines(content: bytes, valid_names: set[str]) -> dict[int, list[str]]:
    """Read the sheet with the best header, since the first sheet of a workbook often holds notes."""
    import openpyxl

    unpacked_size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
    limits.check_limit(unpacked_size, limits.MAX_TABLE_BYTES, "bytes once unpacked")
    sheets = []
    for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True):
        sheet.reset_dimensions()  # some programs write wrong ones
        sheets.append([["" if cell is None else str(cell) for cell in row] for row in sheet.values])
    rows = max(sheets, key=lambda rows: _score_header(rows, valid_names))
    width = max(map(len, rows), default=0)
    return {line: cells + [""] * (width - len(cells)) for line, cells in enumerate(rows, start=1)}
