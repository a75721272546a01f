"""Applying a label table: each sample gets the diagnosis at its visit, its subject and its covariates."""

import functools
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

from common import console
from common.data.domain import DomainChain
from common.data.layouts import parse_split_name, parse_subject
from common.data.matching import match_rows, normalise_id
from common.data.samples import Reasons, Sample
from common.data.tables import is_table, parse_number, read_dates, read_table
from common.errors import InputError

MAX_VISIT_DISTANCE_DAYS = 90
"""A scan belongs to the nearest visit within this many days."""
_MISSING_LABELS = {"na", "-", "?", "."}


def copy_metadata(row: dict[str, str], sample: Sample, domain: DomainChain) -> None:
    """Copy the subject, scan, covariates and split from a table's `row` to `sample`. `domain` parses the id."""
    if row.get("subject"):
        subject, sample.subject_source = parse_subject(row["subject"], domain), "table"
        if subject.casefold() != sample.subject.casefold():
            sample.subject, sample.scan = subject, ""
    for role in filter(row.get, ("scan", "age", "sex", "site")):
        setattr(sample, role, row[role])
    if "given_split" in row:
        sample.given_split = parse_split_name(row["given_split"])


class LabelTable:
    """The table at `path`, with the columns and codes that `domain` recognises."""

    def __init__(self, path: str, domain: DomainChain) -> None:
        table = read_table(path, domain.column_names)
        self.table, self._domain = domain.translate_table(table) or table, domain
        self.has_labels = "label" in self.table.columns

    def assign_labels(self, samples: list[Sample], excluded: Reasons) -> Reasons:
        """Set the labels and metadata of samples.

        Args:
            samples: The samples, which are changed in place.
            excluded: The excluded files, from which the table is removed.

        Returns:
            The reason for each sample that has no label afterwards.

        Raises:
            InputError: If no row matches a sample, or if neither the table nor the samples have labels.
        """
        role, matches = match_rows(self.table, samples)
        if not any(matches):
            raise InputError(
                f"No row of {self.table.path} matches any image, such as {samples[0].path}. "
                "Its path or subject column must name the files, their directories or their subjects."
            )
        if not (self.has_labels or any(sample.label for sample in samples)):
            raise InputError(f"{self.table.path} has no label column. Name it label, class or diagnosis.")
        excluded.pop(self.table.path, None)
        reasons = {}
        for sample, lines in zip(samples, matches, strict=True):
            if (reason := self._assign_label(sample, role, lines)) and self.has_labels:
                sample.label, reasons[sample.path] = "", f"no label: the table {reason}"
        return reasons

    def _assign_label(self, sample: Sample, role: str, lines: list[int]) -> str:
        """Apply the `lines` that match `sample` by `role`, and return why they give no label, if they give none."""
        if not lines:
            return "does not list it, or not unambiguously"
        cells = self._copy_common_cells(sample, role, lines)
        if role in ("subject", "id"):
            if not (lines := self._select_visit_lines(sample, lines)):
                return f"has no visit within {MAX_VISIT_DISTANCE_DAYS} days of it"
            cells = self._copy_common_cells(sample, role, lines)
        if self.table.is_longitudinal and sample.date and (age := parse_number(cells.get("age", ""))):
            sample.age = f"{age + self._years_since_baseline.get(lines[0], 0):.1f}"

        labels = self._get_labels(lines) - {""}
        if len(labels) != 1:
            return "gives it several, and no date tells them apart" if labels else "has no diagnosis for it"
        sample.label = labels.pop()
        return ""

    def _select_visit_lines(self, sample: Sample, lines: list[int]) -> list[int]:
        """Return those of a subject's `lines` that apply to the scan of `sample`."""
        is_by_visit = self.table.is_longitudinal or len(self._get_labels(lines)) > 1
        has_several_scans = len({self.table.rows[line].get("scan") for line in lines}) > 1
        if not ((is_by_visit or has_several_scans) and sample.date and "date" in self.table.columns):
            return lines
        try:
            scan_date = date.fromisoformat(sample.date)
        except ValueError:
            return lines
        distances = {line: abs((self._dates[line] - scan_date).days) for line in lines if line in self._dates}
        nearest = [line for line in distances if distances[line] == min(*distances.values(), MAX_VISIT_DISTANCE_DAYS)]
        return nearest if nearest or is_by_visit else lines

    def _copy_common_cells(self, sample: Sample, role: str, lines: list[int]) -> dict[str, str]:
        """Copy the cells on which `lines` agree to `sample`, and return them."""
        rows = [self.table.rows[line] for line in lines]
        cells = {name: cell for name, cell in rows[0].items() if all(row[name] == cell for row in rows)}
        is_subject_id = role == "id" and normalise_id(rows[0]["id"]) != normalise_id(sample.file_name)
        if is_subject_id and sample.subject_source != "path":
            cells.setdefault("subject", rows[0]["id"])
        copy_metadata(cells, sample, self._domain)
        sample.visit = sample.visit or cells.get("date", "")
        return cells

    def _get_labels(self, lines: list[int]) -> set[str]:
        labels = (self.table.rows[line].get("label", "") for line in lines)
        return {"" if label.casefold() in _MISSING_LABELS else label for label in labels}

    @functools.cached_property
    def _years_since_baseline(self) -> dict[int, float]:
        baselines: dict[str, date] = {}
        return {
            line: (visit_date - baselines.setdefault(self.table.rows[line]["subject"], visit_date)).days / 365.25
            for line, visit_date in sorted(self._dates.items(), key=lambda item: item[1])
        }

    @functools.cached_property
    def _dates(self) -> dict[int, date]:
        """Parsed on first use, so that dates which decide nothing cannot stop a run."""
        return read_dates(self.table) if "date" in self.table.columns else {}


def find_label_table(
    paths: Iterable[str], samples: list[Sample], domain: DomainChain, *, strict: bool
) -> LabelTable | None:
    """Find the label table that came with a download.

    Args:
        paths: The files among the data that are not images.
        samples: The readable samples. No table is needed if they have two classes.
        domain: Recognises the columns.
        strict: Raise an InputError if several tables match.

    Returns:
        The only table that has labels for some of `samples`, or None.
    """
    if len({sample.label for sample in samples} - {""}) > 1:
        return None
    candidates = {}
    for path in filter(is_table, paths):
        with suppress(InputError):
            if (candidate := LabelTable(path, domain)).has_labels and any(match_rows(candidate.table, samples)[1]):
                candidates[path] = candidate
    if len(candidates) == 1:
        console.print_message(f"Reading the labels from {next(iter(candidates))}.")
        return candidates.popitem()[1]
    if candidates and strict:
        raise InputError(f"Several tables could hold the labels: {', '.join(candidates)}. Choose one with --labels.")
    return None
