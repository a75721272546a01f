"""Which subjects have several images in a data set, and whether its split keeps each in one partition."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from common.console import format_count
from common.data.dataset import Dataset
from common.data.exclusions import LOGO_REASON, find_logos
from common.data.plan import get_predefined_test_mask
from common.io.pixel_store import BLANK_REASON
from common.leakage.groups import assign_groups, find_copy_sets, select_plausible_links
from common.leakage.links import compare_images, find_components, get_image_indices
from common.leakage.lookup import compute_lookup_scores

MAX_EXAMPLE_COUNT = 20


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The findings of an audit. `summary` is the content of audit.json:

    images, groups         counts; a group is a subject, or images that their pixels link
    largest_group, alone   images in the largest group, and images in a group of one
    subject_source         "table", "path" or "header" if the data has ids, else "pixels"
    images_without_id      images that were grouped by their pixels
    joined_ids             {id: the id it was joined to}, where both have a copy of one image
    exact_copies           images that repeat an earlier one, pixel for pixel
    near_copies            further copies: resized, recompressed or flipped
    conflicting_copies     sets of copies that have more than one label
    mixed_groups           groups that have more than one label
    blank_images           images and frames of a single colour, which are excluded
    test_images            size of the predefined test set; 0 if the data has no split
    leaked_images          test images whose group also occurs outside the test set
    leaked_fraction        the same as a fraction; None if the data has no split
    leaking_groups         groups in more than one partition of the predefined split, validation included
    leaking_examples       the names of the first of those
    nearest_neighbour      {"given" | "image" | "subject": {"accuracy", "balanced_accuracy"} or None}:
                           a nearest-neighbour score under the predefined split, and five folds by image and by group

    Example:
        >>> import xaimed
        >>> audit = xaimed.audit("xaimed-demo/phantoms/manifest.csv")
        >>> audit.leaks, audit.summary["groups"] == audit.groups["group"].nunique()
        (False, True)
        >>> audit.message.endswith("The data has no predefined split to check.")
        True
    """

    dataset: Dataset  # with a subject and a scan in every row
    summary: dict[str, Any]
    pairs: pd.DataFrame  # a, b (row indices), similarity, kind: the evidence for the groups
    conflicts: pd.DataFrame  # the rows of copies whose labels differ, with the index of their `copy_set`

    @property
    def leaks(self) -> bool:
        """Whether a group is in more than one partition of the predefined split."""
        return self.summary["leaking_groups"] > 0

    @property
    def groups(self) -> pd.DataFrame:
        """The content of groups.csv."""
        rows = self.dataset.rows.rename(columns={"subject": "group"})
        return rows[["path", "frame", "group", "label", "given_split"]]

    @property
    def message(self) -> str:
        """The verdict, with the id of a subject that leaks."""
        examples = self.summary["leaking_examples"]
        return f"{self.verdict} For example, {examples[0]!r} is in two partitions." if examples else self.verdict

    @property
    def verdict(self) -> str:
        """The counts and the extent of any leak, without subject ids."""
        summary, unit = self.summary, "group" if self.summary["images_without_id"] else "subject"
        text = f"{format_count(summary['images'], 'image')} in {format_count(summary['groups'], unit)}"
        text += ", found from the pixels." if summary["subject_source"] == "pixels" else "."
        if copy_count := summary["exact_copies"] + summary["near_copies"]:
            text += f" Copies of another image: {copy_count:,}."
        if joined_ids := summary["joined_ids"]:
            text += f" Joined {format_count(len(joined_ids), 'subject id')} to another that holds the same image."
        leak_count, test_count = summary["leaked_images"], summary["test_images"]
        if not self.leaks and not test_count:
            return f"{text} The data has no predefined split to check."
        if not self.leaks:
            return f"{text} No {unit} is in two partitions of the predefined split."
        if leak_count == test_count:
            return f"{text} The whole test set leaks: all {test_count:,} of its images share a {unit} with training."
        if leak_count:
            return f"{text} The split leaks: {leak_count:,} of {test_count:,} test images share a {unit} with training."
        return f"{text} The test set is clean, but the validation set leaks."

    def __repr__(self) -> str:
        return self.message


def audit_dataset(dataset: Dataset) -> Audit:
    """Group the images of a data set by subject, and check its predefined split.

    Args:
        dataset: The data set. Logos are excluded from it, resized and recompressed ones too.

    Returns:
        The findings. They are computed in a canonical row order, so the caller's order changes none of them.
    """
    comparison = compare_images(dataset)
    if (is_logo := find_logos(dataset.rows, find_copy_sets(dataset.rows, comparison))).any():
        dataset = dataset.exclude_rows(is_logo, LOGO_REASON)
        comparison = compare_images(dataset)
    order = dataset.rows.reset_index(drop=True).sort_values(["path", "frame"]).index.to_numpy()
    input_rows = dataset.rows.iloc[order].reset_index(drop=True)
    rows, has_id = assign_groups(input_rows, comparison), input_rows.subject != ""
    subject_source = dataset.subject_source if has_id.any() else "pixels"
    group_sizes, is_joined = rows.subject.value_counts(), has_id & (input_rows.subject != rows.subject)

    pairs = _list_pairs(rows, select_plausible_links(comparison))
    copy_sets = find_components(pairs[pairs.kind != "same subject"], len(rows))
    conflicts = rows.assign(copy_set=copy_sets)[_has_several_labels(rows, copy_sets)]
    summary = {
        "images": len(rows),
        "groups": len(group_sizes),
        "largest_group": int(group_sizes.max()),
        "alone": int((group_sizes == 1).sum()),
        "subject_source": subject_source,
        "images_without_id": int((~has_id).sum()),
        "joined_ids": dict(sorted(zip(input_rows.subject[is_joined], rows.subject[is_joined], strict=True))),
        "exact_copies": len(rows) - rows.digest.nunique(),
        "near_copies": rows.digest.nunique() - len(set(copy_sets)),
        "conflicting_copies": conflicts.copy_set.nunique(),
        "mixed_groups": rows.subject[_has_several_labels(rows, rows.subject)].nunique(),
        "blank_images": int((dataset.unusable.reason == BLANK_REASON).sum()),
        **_summarise_split(rows),
        "nearest_neighbour": compute_lookup_scores(rows, comparison.thumbnails[get_image_indices(rows)[1]]),
    }
    dataset = replace(dataset, rows=rows.iloc[order.argsort()].reset_index(drop=True), subject_source=subject_source)
    pairs = pairs.assign(a=order[pairs.a], b=order[pairs.b])
    return Audit(dataset, summary, pairs, conflicts.set_axis(order[conflicts.index]))


def _list_pairs(rows: pd.DataFrame, links: pd.DataFrame) -> pd.DataFrame:
    """Return the exact copies and the links within a group, as pairs of row indices instead of image indices."""
    first_rows, image_indices = get_image_indices(rows)
    copies = np.flatnonzero(rows.digest.duplicated())
    exact = pd.DataFrame({"a": first_rows[image_indices[copies]], "b": copies, "similarity": 1.0, "kind": "exact copy"})
    kinds = np.where(links.is_copy, "near copy", "same subject")
    pairs = pd.concat([exact, links.assign(a=first_rows[links.a], b=first_rows[links.b], kind=kinds)[exact.columns]])
    subjects = rows.subject.to_numpy()
    return pairs[subjects[pairs.a] == subjects[pairs.b]].reset_index(drop=True)


def _has_several_labels(rows: pd.DataFrame, groups: np.ndarray | pd.Series) -> pd.Series:
    return rows.label.mask(rows.label == "").groupby(groups).transform("nunique") > 1


def _summarise_split(rows: pd.DataFrame) -> dict[str, Any]:
    is_test = get_predefined_test_mask(rows)
    is_leaked, test_subjects = rows.subject[is_test].isin(rows.subject[~is_test]), set(rows.subject[is_test])
    partition_counts = rows.given_split.replace("", "train").groupby(rows.subject).nunique()
    leaking_subjects = sorted(partition_counts.index[partition_counts > 1], key=lambda name: name not in test_subjects)
    return {
        "test_images": len(is_leaked),
        "leaked_images": int(is_leaked.sum()),
        "leaked_fraction": float(is_leaked.mean()) if len(is_leaked) else None,
        "leaking_groups": len(leaking_subjects),
        "leaking_examples": leaking_subjects[:MAX_EXAMPLE_COUNT],
    }
