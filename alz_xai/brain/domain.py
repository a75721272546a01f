"""The `brain` domain."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from alz_xai.brain import head, tables
from common.data.domain import Domain
from common.io.options import ReadOptions

if TYPE_CHECKING:
    from common.io.volumes import Volume

_ADNI_SUBJECT = re.compile(r"(?<!\d)\d{3}_S_\d{4,5}(?!\d)")
_ADNI_DATE = re.compile(r"/(\d{4}-\d\d-\d\d)_\d\d_\d\d_\d\d")
_ADNI_IMAGE_ID = re.compile(r"[/_]I(\d{3,})(?![^\W_])")
_SUBJECT_AND_VISIT = re.compile(
    rf"({_ADNI_SUBJECT.pattern}|OAS[12]_\d{{4}}|(?<![^/_])sub-[A-Za-z]*\d[A-Za-z\d]*)(?:[_/](MR\d|ses-[A-Za-z\d]+))?"
)
_OASIS_SAGITTAL = re.compile(r"OAS1_\d{4}_MR\d_(mpr-\d+_anon|.*sbj_111)[^/]*$")
_NOT_ANATOMICAL = re.compile(r"locali[sz]er|scout|calibration|field[ _-]?map|fseg|fsl_seg", re.IGNORECASE)
_NOT_T1 = re.compile(
    r"(?i)(?<![a-z])(pet|fdg|av45|av1451|fbb|pib|tau|dti|p?c?asl|t2|pd)(?![a-z])|fmri|flair|coreg|hippo|perfusion"
)
_PREFERENCES = {
    r"mp[ _-]?r|spgr|t1": True,
    r"mask": False,
    r"t88": True,
    r"repeat|mpr-r": False,
    r"scaled": True,
    r"(?<![a-z])n3": True,
    r"gradwarp": True,
    r"accel|grappa|sense": False,
}
"""Pattern -> whether a match is preferred. The first pattern that distinguishes two volumes decides."""


class Brain(Domain):
    """Structural MRI of the head."""

    name = "brain"
    wrapper_directories = ("adni", r"disc\d+", r"oas2_raw_part\d")
    column_names = tables.COLUMN_NAMES
    translate_table = staticmethod(tables.translate_table)
    is_fallback = True

    def parse_path(self, path: str) -> dict[str, str]:
        """Return the ADNI, OASIS or BIDS ids in `path`. The substring tests only save time."""
        fields = {"image_id": ids[-1]} if "I" in path and (ids := _ADNI_IMAGE_ID.findall(path)) else {}
        if ("_S_" in path or "OAS" in path or "sub-" in path) and (matches := _SUBJECT_AND_VISIT.findall(path)):
            fields["subject"] = subject = matches[-1][0]
            if visits := [visit for _, visit in matches if visit]:
                fields["visit"] = visits[-1]
            if date := _ADNI_DATE.search(path):
                fields["date"] = date[1]
            if _ADNI_SUBJECT.fullmatch(subject):
                fields["site"] = subject[:3]
        return fields

    def find_exclusion_reason(self, path: str, description: str) -> str | None:
        """Return a reason if `description` is not an anatomical scan's or, under an ADNI `path`, not a T1 scan's."""
        if _NOT_ANATOMICAL.search(description):
            return "a localiser, calibration scan or segmentation"
        return "not a T1 scan" if _ADNI_SUBJECT.search(path) and _NOT_T1.search(description) else None

    def rank_volume(self, description: str) -> tuple:
        """Return, for each preference in order, whether `description` fails it."""
        return tuple(bool(re.search(pattern, description, re.I)) != match for pattern, match in _PREFERENCES.items())

    def get_axis_codes(self, path: str) -> str | None:
        """Return anterior, superior, left if `path` names one of OASIS-1's sagittal volumes."""
        return "ASL" if _OASIS_SAGITTAL.search(path) else None

    def extract_slices(self, volume: "Volume", options: ReadOptions) -> Iterator[np.ndarray]:
        """Yield the slices of `volume` that `options` specifies, at the same positions in every head."""
        from common.io import volumes

        return volumes.extract_slices(volume, options, head.locate_head, head.MARGIN, head.SLICE_RANGE)
