"""The few fields that are read from a DICOM header. Names and birth dates are not among them."""

import functools
import hashlib
import re
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from common.io.dicom import Dicom

_PLACEHOLDER = re.compile(r"anon(ymous|ymi[sz]ed)?|unknown|none|n/?a|no ?id|removed|patient ?id|0+|x+", re.I)
_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "æ": "ae", "œ": "oe", "đ": "dj"})
_BASE_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "\u0131": "i", "æ": "ae", "œ": "oe"})


class Header(NamedTuple):
    """The fields of a file's header. An empty string is an unknown value."""

    patient: str = ""
    date: str = ""
    age: str = ""
    sex: str = ""
    description: str = ""
    is_volume: bool = False
    series: str = ""
    """Equal among the slices that stack into one volume, and empty for any other file."""
    depth: float = 0.0
    has_burned_in_text: bool = False
    study: str = ""
    """A hash of the StudyInstanceUID."""


def read_header(dicom: "Dicom") -> Header:
    """Return the fields of `dicom`'s header, with a pseudonym for a PatientID that reveals the name or birth date."""

    def get_text(keyword: str) -> str:
        return str(dicom.get_value(keyword) or "").strip()

    date, birth_date = get_text("StudyDate"), get_text("PatientBirthDate")
    return Header(
        patient=_get_patient_id(get_text("PatientID"), get_text("PatientName"), birth_date),
        date=f"{date[:4]}-{date[4:6]}-{date[6:]}" if re.fullmatch(r"\d{8}", date) and date != birth_date else "",
        age=age[1] if (age := re.fullmatch(r"(\d+)Y", get_text("PatientAge"))) else "",
        sex=get_text("PatientSex"),
        description="localizer" if "LOCALIZER" in get_text("ImageType") else get_text("SeriesDescription"),
        has_burned_in_text=get_text("BurnedInAnnotation").upper() == "YES",
        study=compute_pseudonym(get_text("StudyInstanceUID")),
    )


def compute_pseudonym(patient_id: str) -> str:
    """Return a case-insensitive hash of `patient_id`, such as id-0123456789ab."""
    return "id-" + hashlib.sha256(patient_id.casefold().encode()).hexdigest()[:12]


def match_subjects(subjects: Iterable[str], reference_subjects: Iterable[str]) -> list[bool]:
    """Look up subject ids in another data set, which may hold an id's hash instead of the id, or the reverse.

    Args:
        subjects: The ids to look up. An empty one matches nothing.
        reference_subjects: The ids of the other data set.

    Returns:
        For each of `subjects`, whether it is among `reference_subjects`.
    """
    reference_ids = set(reference_subjects) - {""}
    aliases = reference_ids | set(map(compute_pseudonym, reference_ids))
    return [subject in aliases or compute_pseudonym(subject) in reference_ids for subject in subjects]


@functools.lru_cache(maxsize=256)
def _get_patient_id(patient_id: str, name: str, birth_date: str) -> str:
    """Return the id, or its pseudonym if it contains the name or the birth date, as some sites' ids do.

    A name that repeats the id and has digits, such as LIDC-IDRI-0001, is a study code and reveals nothing.
    """
    if _PLACEHOLDER.fullmatch(patient_id):
        return ""
    is_code = re.search(r"\d", patient_id) and name.strip("^ ").casefold() == patient_id.casefold()
    secrets = [] if is_code else re.findall(r"[^\W\d_]{2,}", " ".join(_convert_to_ascii(name)))
    if birth_date:
        year, month, day = birth_date[:4], birth_date[4:6], birth_date[6:]
        secrets += [year[2:] + month + day, *(a + b for a in (day + month, month + day) for b in (year, year[2:]))]
    spellings = [re.sub(r"[\W_]", "", text) for text in _convert_to_ascii(patient_id)]
    is_revealing = any(secret in spelling for secret in secrets for spelling in spellings)
    return compute_pseudonym(patient_id) if is_revealing else patient_id


def _convert_to_ascii(text: str) -> list[str]:
    """Return the lower-case spellings without diacritics: both mueller and muller for Müller."""
    text = unicodedata.normalize("NFKC", text).casefold()
    decomposed = (unicodedata.normalize("NFD", t.translate(_BASE_LETTERS)) for t in (text.translate(_DIGRAPHS), text))
    return ["".join(char for char in spelling if not unicodedata.combining(char)) for spelling in decomposed]
