"""From links between images to a subject and a scan for each row. Labels and file names are not used."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from common.leakage.links import MIN_MARGIN, ImageComparison, find_components, get_image_indices

MIN_MARGIN_TO_JOIN_IDS = 0.7


def assign_groups(rows: pd.DataFrame, comparison: ImageComparison) -> pd.DataFrame:
    """Fill in the subject and scan of each row.

    Args:
        rows: The rows of a data set. Existing ids are preserved, unless a copy shows two to be one subject.
        comparison: The comparison of its images.

    Returns:
        The rows. A group's subject is its first id or, if it has none, a name derived from its content.
    """
    table = rows.assign(group=_merge_groups(rows, select_plausible_links(comparison)), has_no_id=rows.subject == "")
    first_rows = table.sort_values(["has_no_id", "subject", "digest"]).drop_duplicates("group").set_index("group")
    subjects = table.group.map(first_rows.subject.mask(first_rows.has_no_id, "group-" + first_rows.digest.str[:12]))
    return rows.assign(subject=subjects, scan=rows.scan.where(rows.scan != "", subjects))


def select_plausible_links(comparison: ImageComparison) -> pd.DataFrame:
    """Select the links that define groups.

    Args:
        comparison: The comparison of a data set's images.

    Returns:
        Its links, except the weak ones of any component that is too large to be one subject. The added column
        `is_certain_copy` marks those that may join two ids.
    """
    thumbnails, links = comparison
    for min_margin in np.arange(MIN_MARGIN, 1.1, 0.05):
        components = find_components(links, len(thumbnails))
        is_oversized = (np.bincount(components) > np.clip(len(thumbnails) // 2, 32, 2000))[components[links.a]]
        if not is_oversized.any():
            break
        links = links[~is_oversized | (links.margin >= min_margin)]
    return links.assign(is_certain_copy=links.is_copy & (links.margin >= MIN_MARGIN_TO_JOIN_IDS))


def find_copy_sets(rows: pd.DataFrame, comparison: ImageComparison) -> np.ndarray:
    """Return an integer for each of `rows` that is equal among the exact and near copies in their `comparison`."""
    links = select_plausible_links(comparison)
    return find_components(links[links.is_certain_copy], len(comparison.thumbnails))[get_image_indices(rows)[1]]


def _merge_groups(rows: pd.DataFrame, links: pd.DataFrame) -> np.ndarray:
    """Return an integer for each row that is equal within a group."""
    groups = DisjointSet(range(len(rows)))
    for keys in (rows.subject, rows.scan.where(rows.subject == "", ""), rows.digest):
        first_indices: dict[str, int] = {}
        for index, key in enumerate(keys):
            if key:
                groups.merge(first_indices.setdefault(key, index), index)

    roots_with_id = {groups[index] for index in np.flatnonzero(rows.subject != "")}
    first_rows, links = get_image_indices(rows)[0], links.sort_values(["margin", "a", "b"], ascending=False)
    for a, b, is_certain_copy in zip(first_rows[links.a], first_rows[links.b], links.is_certain_copy, strict=True):
        roots = {groups[a], groups[b]}
        if is_certain_copy or not roots <= roots_with_id:
            groups.merge(a, b)
            if roots & roots_with_id:
                roots_with_id.add(groups[a])
    return np.array([groups[index] for index in range(len(rows))])
