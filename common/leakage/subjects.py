"""A subject and a scan for every row, before anything is split."""

from typing import Any

from common.console import format_count, print_message
from common.data.dataset import Dataset
from common.leakage.audit import audit_dataset


def assign_subjects(dataset: Dataset) -> tuple[Dataset, dict[str, Any]]:
    """Audit a data set, and print how that changed its subjects.

    Args:
        dataset: A data set whose rows may lack a subject.

    Returns:
        The data set with a subject and a scan in every row, and the summary that `Audit` describes.
    """
    audit = audit_dataset(dataset)
    if image_count := audit.summary["images_without_id"]:
        # A merge, since the audit may have excluded logos.
        rows = dataset.rows.loc[dataset.rows.subject == "", ["path", "frame"]].merge(audit.dataset.rows)
        images, groups = format_count(image_count, "image"), format_count(rows.subject.nunique(), "group")
        print_message(f"No subject id for {images}. Their pixels form {groups}, which are used as subjects.")
    if joined_ids := audit.summary["joined_ids"]:
        ids, (source, target) = format_count(len(joined_ids), "subject id"), next(iter(joined_ids.items()))
        print_message(f"Joined {ids} to another that holds the same image, such as {source!r} to {target!r}.")
    if conflict_count := audit.summary["conflicting_copies"]:
        images = format_count(conflict_count, "image")
        print_message(f"Found {images} with a copy under another label. `xaimed audit` lists them.")
    return audit.dataset, audit.summary
