"""The columns and diagnosis codes of ADNI's and OASIS's tables."""

from common.data.tables import Table, parse_number

_CODE_COLUMNS = ("cdr", "dxcurren", "dxchange")
COLUMN_NAMES = {
    "image": ["imagedataid"],
    "scan": ["mriid"],
    "subject": ["ptid"],
    "date": ["acqdate"],
    "sex": ["ptgender", "mf"],
    **{name: [name] for name in _CODE_COLUMNS},
}
_CDR_STAGES: dict[float | None, str] = {0: "Non", 0.5: "VeryMild", 1: "Mild", 2: "Moderate", 3: "Severe"}
_DXSUM_CLASSES: dict[float | None, str] = {1: "CN", 2: "MCI", 3: "Dementia"}
_DXCHANGE_STATES: dict[float | None, int] = {1: 1, 7: 1, 9: 1, 2: 2, 4: 2, 8: 2, 3: 3, 5: 3, 6: 3}
"""The code of a transition -> the code of the diagnosis after it."""


def translate_table(table: Table) -> Table | None:
    """Return `table` with a class name in each row's label, or None if it has no column of ADNI or OASIS."""
    columns, is_adni = table.columns, table.columns.get("subject") == "ptid"
    has_codes, is_collection = not columns.keys().isdisjoint(_CODE_COLUMNS), columns.get("date") == "acqdate"
    if not (is_adni or has_codes or is_collection or "image" in columns):
        return None
    # DXSUM numbers its diagnoses from 1. A user's codes, which tend to start at 0, are not translated.
    is_dxsum = is_adni and columns.get("label", "diagnosis") == "diagnosis"
    is_dxsum &= all(parse_number(row.get("label", "")) != 0 for row in table.rows.values())
    return table._replace(
        columns={"label": "diagnosis"} | columns if has_codes else columns,
        rows={line: row | {"label": _translate_label(row, columns, is_dxsum)} for line, row in table.rows.items()},
        is_longitudinal=is_adni,
        is_month_first=is_collection,
    )


def _translate_label(row: dict[str, str], columns: dict[str, str], is_dxsum: bool) -> str:
    label = row.get("label", "")
    # OASIS-2's Group describes the entire study ("Converted"), and its CDR this visit.
    if "cdr" in row and ("label" not in row or columns.get("scan") == "mriid"):
        return f"{stage}Demented" if (stage := _CDR_STAGES.get(parse_number(row["cdr"]))) else ""
    if is_dxsum and (not label or parse_number(label.lstrip("-")) is not None):
        state = _DXCHANGE_STATES.get(parse_number(row.get("dxchange", "")))
        codes = parse_number(label), parse_number(row.get("dxcurren", "")), state
        return next((_DXSUM_CLASSES[code] for code in codes if code in _DXSUM_CLASSES), "")
    return "" if label.casefold() == "patient" and "image" in row else label  # a placeholder in ADNI's collections
