"""From samples to the table of images. No subject and no scan depends on a label."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import pandas as pd

from common import console
from common.data.samples import Reasons, Sample
from common.data.tables import parse_number
from common.io.headers import compute_pseudonym
from common.io.pixel_store import BLANK_REASON

MAX_STUDIES_PER_PATIENT_ID = 10
_COLUMNS = ["path", "frame", "label", "subject", "scan", "given_split", "digest", "age", "sex", "site", "reason"]
_SEXES = {"f": "F", "female": "F", "m": "M", "male": "M"}
_FrameKey = tuple[str, int | None]


def assign_scans(samples: list[Sample]) -> None:
    """Set the scan of each sample that has a subject.

    An id that any header had hashed is hashed everywhere, since only some files may hold the patient's name.

    Args:
        samples: All samples, including those that have no label or cannot be decoded. They are changed in place.
    """
    subjects = {sample.subject for sample in samples} - {""}
    pseudonyms = {subject: pseudonym for subject in subjects if (pseudonym := compute_pseudonym(subject)) in subjects}
    for sample in samples:
        sample.subject = pseudonyms.get(sample.subject, sample.subject)
    _drop_placeholder_id([sample for sample in samples if sample.subject_source == "header"])
    unassigned = [sample for sample in samples if not sample.scan]
    for sample in unassigned:
        sample.scan = sample.subject
    _split_scans(unassigned, lambda sample: sample.date or sample.image_id)
    _split_scans(samples, lambda sample: sample.subject)


def tabulate_samples(samples: list[Sample], excluded: Reasons, *, labelled: bool) -> pd.DataFrame:
    """List each frame once, in the caller's order.

    Args:
        samples: Decoded samples, and those that could not be decoded.
        excluded: Receives the paths that are dropped for having several labels.
        labelled: Drop a frame that is listed under several labels. Otherwise it stays, with no label.

    Returns:
        The columns of `Dataset.rows`, and a reason that is empty for a usable frame.
    """
    rows, positions = dict[_FrameKey, tuple](), dict[_FrameKey, tuple[int, int]]()
    labels: dict[_FrameKey, set[str]] = defaultdict(set)
    for sample in samples:
        ids = sample.subject, sample.scan or _derive_volume_name(sample), sample.given_split
        covariates = parse_number(sample.age), _SEXES.get(sample.sex.casefold(), sample.sex), sample.site
        for frame, digest, reason in _list_frames(sample):
            key = sample.path, frame
            rows.setdefault(key, (*ids, digest, *covariates, reason))
            positions[key] = min(sample.position, positions.get(key, sample.position))
            labels[key] |= {sample.label} - {""}

    ordered_rows = []
    for key in sorted(rows, key=lambda key: (positions[key], key[0], key[1] or 0)):
        if labelled and len(labels[key]) > 1:
            excluded[key[0]] = "no label: it is listed under several"
        else:
            ordered_rows.append((*key, labels[key].pop() if len(labels[key]) == 1 else "", *rows[key]))
    return pd.DataFrame(ordered_rows, columns=_COLUMNS).astype({"age": float, "frame": "Int64"})


def select_usable_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the usable rows of a `table` from `tabulate_samples`, without the covariates that none of them has."""
    rows = table[table.reason == ""].drop(columns="reason").astype({"frame": "int64"}).reset_index(drop=True)
    has_value = {"age": rows.age.notna(), "sex": rows.sex != "", "site": rows.site != ""}
    return rows.drop(columns=[name for name, mask in has_value.items() if not mask.any()])


def _list_frames(sample: Sample) -> list[tuple[int | None, str, str]]:
    """Return the index, digest and reason for exclusion of each frame that `sample` selects."""
    if sample.reason or (sample.frame is not None and sample.frame >= len(sample.digests)):
        return [(sample.frame, "", sample.reason or f"missing: it has no frame {sample.frame}")]
    frames = range(len(sample.digests)) if sample.frame is None else [sample.frame]
    return [(frame, sample.digests[frame], "" if sample.digests[frame] else BLANK_REASON) for frame in frames]


def _derive_volume_name(sample: Sample) -> str:
    """Return the scan of a multi-frame file that has no subject, and "" for a single frame."""
    if len(sample.digests) < 2:
        return ""
    digests = list(filter(None, sample.digests))
    return f"{sample.file_name.partition('.')[0]}_{digests[len(digests) // 2][:8]}"


def _drop_placeholder_id(samples: list[Sample]) -> None:
    """Discard a PatientID that all headers have if they describe several subjects, since an anonymiser wrote it."""
    if len({sample.subject for sample in samples}) != 1:
        return
    ages = {(sample.header.date, int(sample.header.age)) for sample in samples if sample.header.age}
    has_both_sexes = {"F", "M"} <= {sample.header.sex for sample in samples}
    study_count = len({sample.header.study for sample in samples})
    if has_both_sexes or len(ages) > len({date for date, _ in ages}) or study_count > MAX_STUDIES_PER_PATIENT_ID:
        console.print_message("Ignoring the PatientID that all files have: their headers describe several subjects.")
        for sample in samples:
            sample.subject, sample.subject_source = "", "none"


def _split_scans(samples: Iterable[Sample], get_key: Callable[[Sample], str]) -> None:
    """Append the key to the id of each scan whose samples have several keys."""
    scans = defaultdict(list)
    for sample in samples:
        scans[sample.scan].append(sample)
    for scan, members in scans.items():
        # A damaged file may have lost its header, which is no evidence of a second scan.
        if scan and len({get_key(sample) for sample in members if get_key(sample) or not sample.reason}) > 1:
            for sample in filter(get_key, members):
                sample.scan = f"{scan}_{get_key(sample)}"
