"""The inputs that give no row: finding logos, and listing and reporting what was excluded."""

from collections import Counter

import numpy as np
import pandas as pd

from common import console

COLUMNS = ["path", "frame", "subject", "scan", "reason", "position"]
MAX_SUBJECTS_PER_IMAGE = 3
LOGO_REASON = f"a logo or test card: more than {MAX_SUBJECTS_PER_IMAGE} otherwise different subjects have this image"
MAX_PRINTED_PATHS = 10


def find_logos(rows: pd.DataFrame, image_ids: np.ndarray) -> np.ndarray:
    """Find the images that are common to many subjects whose other images differ.

    A subject that was entered under several ids repeats most of its images, and so has no logo.

    Args:
        rows: A table with subject and scan columns. The scan replaces a missing subject.
        image_ids: A value for each row that is equal among copies.

    Returns:
        A boolean mask of the rows.
    """
    subjects = rows.subject.where(rows.subject != "", rows.scan).to_numpy()
    pairs = pd.DataFrame({"subject": subjects, "image": image_ids})[subjects != ""].drop_duplicates()
    is_repeated = pairs.groupby("image").subject.transform("size") > MAX_SUBJECTS_PER_IMAGE
    if not is_repeated.any():
        return np.zeros(len(rows), bool)
    other_images = pairs[~is_repeated].groupby("subject").image.agg(frozenset)
    candidates = pairs[is_repeated & (is_repeated.groupby(pairs.subject).transform("mean") <= 0.5)]
    subject_counts = candidates.subject.map(other_images).groupby(candidates.image).nunique()
    return pd.Series(image_ids).isin(subject_counts.index[subject_counts > MAX_SUBJECTS_PER_IMAGE]).to_numpy()


def list_unusable(inputs: pd.DataFrame) -> pd.DataFrame:
    """Select the inputs that give no row.

    Args:
        inputs: A table in the caller's order, whose reason is empty where the input is usable.

    Returns:
        COLUMNS of the other inputs. `position` counts the usable inputs that precede each.
    """
    is_usable = inputs.reason == ""
    unusable = inputs.assign(position=is_usable.cumsum())[~is_usable]
    return unusable[COLUMNS].astype({"frame": "Int64"}).reset_index(drop=True)


def list_excluded_files(unusable: pd.DataFrame, rows: pd.DataFrame) -> list[tuple[str, str]]:
    """Summarise unusable inputs by file.

    Args:
        unusable: A table with path, frame and reason columns.
        rows: The rows that remain.

    Returns:
        (path, reason) pairs. Where a file has remaining rows, the reason lists the excluded frames.
    """
    used_paths = set(rows.path)
    return [
        (path, f"{reason.partition(':')[0]} (some frames): {', '.join(map(str, frames))}")
        if path in used_paths
        else (path, reason)
        for (path, reason), frames in unusable.groupby(["path", "reason"]).frame
    ]


def report_exclusions(excluded_files: list[tuple[str, str]], earlier: pd.DataFrame | None = None) -> pd.DataFrame:
    """Print the number of excluded files of each kind, and the first MAX_PRINTED_PATHS paths.

    Args:
        excluded_files: (path, reason) pairs, the most important first.
        earlier: The result of a previous call.

    Returns:
        A sorted table of the path and reason of `excluded_files` and `earlier`.
    """
    if excluded_files:
        lines = [f"{path} ({reason})" for path, reason in excluded_files[:MAX_PRINTED_PATHS]]
        if len(excluded_files) > MAX_PRINTED_PATHS:
            lines.append(f"and {len(excluded_files) - MAX_PRINTED_PATHS:,} more")
        console.print_message("\n  ".join([f"Left out {count_reasons(excluded_files)}:", *lines]))
    earlier_files = () if earlier is None else earlier.itertuples(index=False, name=None)
    return pd.DataFrame(sorted({*earlier_files, *excluded_files}), columns=["path", "reason"])


def count_reasons(excluded_files: list[tuple[str, str]]) -> str:
    """Return text such as "2 (damaged), 1 (a mask)" for the (path, reason) pairs in `excluded_files`."""
    counts = Counter(reason.partition(":")[0] for _, reason in excluded_files)
    return ", ".join(f"{count:,} ({kind})" for kind, count in counts.most_common())
