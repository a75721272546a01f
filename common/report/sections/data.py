"""The data set: its size, its folds, the excluded files and its leakage."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from common.console import format_count
from common.data.plan import PROTOCOLS
from common.evaluation.confounds import select_covariates
from common.evaluation.formatting import METRIC_TITLES, include_if, join_names, terminate_sentence
from common.evaluation.summary import ScoringContext
from common.report import privacy
from common.report.blocks import Block, Heading, Note, Table, Text
from common.report.stored_run import StoredRun

SUBJECT_SOURCES = {
    "table": "Subject ids came from a table.",
    "path": "Subject ids came from the names of files and directories.",
    "header": "Subject ids came from the DICOM headers.",
    "pixels": "The data names no subjects, so images that the pixels link were grouped and treated as one "
    "subject. Images of one subject that look unrelated cannot be found this way.",
    "none": "The data names no subjects, so each image was treated as a subject of its own.",
}
_SPLIT_TITLES = {
    "given": "the data's own split",
    "image": f"images at random ({PROTOCOLS['image']})",
    "subject": "subjects kept apart",
}


def build_data_blocks(run: StoredRun) -> Iterator[Block]:
    """Yield the description of the data that `run` was trained on."""
    data, size = run.record["data"], describe_size(run.manifest, run.splits[0].context)
    source = terminate_sentence(f" It was recognised as {data['source']['title']}") if data["source"] else ""
    yield Text(f"The data holds {size}.{source} {SUBJECT_SOURCES[data['subject_source']]}")
    if select_covariates(run.manifest).empty:
        yield Text("The data gives no age, sex or site, so whether those could explain the result was not checked.")
    yield build_class_count_table(run.manifest)
    caption = "How each fold divides the data. Held-out rows choose epochs and fit ensembles."
    yield Table("folds", caption, _tabulate_fold_sizes(run.manifest), collapsed=True)
    if len(left_out := run.read_table("left_out.csv")):
        yield Table("left-out", "What was left out. left_out.csv in the run names each file.", count_left_out(run))
        if run.show_ids:
            yield Table(f"left-out{privacy.WITH_IDS}", "Each file that was left out.", left_out, collapsed=True)
    yield from _build_leakage_blocks(run.record["leakage"], data["synthetic"], run.manifest["label"])


def describe_size(rows: pd.DataFrame, context: ScoringContext) -> str:
    """Describe the number of images, scans and subjects in `rows`. `context` tells whether subjects are known."""
    scans = include_if(rows["scan"].duplicated().any(), f" in {format_count(rows['scan'].nunique(), 'scan')}")
    return f"{format_count(len(rows), 'image')}{scans} from {context.format_subject_count(rows)}"


def build_class_count_table(rows: pd.DataFrame) -> Table:
    """Build the table of the subjects, scans and images that `rows` has in each class."""
    by_class = rows.groupby(rows["label"].rename("class"))
    counts = by_class.agg(subjects=("subject", "nunique"), scans=("scan", "nunique"), images=("scan", "size"))
    return Table("data", "The data, by class.", counts.assign(**{"share of images": counts["images"] / len(rows)}))


def count_left_out(run: StoredRun) -> pd.DataFrame:
    """Count the files that `run` excluded, by anonymised reason."""
    reasons = run.read_table("left_out.csv")["reason"].map(privacy.anonymise_reason)
    return reasons.value_counts().reset_index(name="files")


def _tabulate_fold_sizes(manifest: pd.DataFrame) -> pd.DataFrame:
    records = []
    for column, roles in manifest.filter(regex=r"^(subject|image)_fold_\d+$").items():
        split, _, number = column.split("_")
        row = {"split": _SPLIT_TITLES[split], "fold": "kept model" if number == "0" else number}
        for part, title in (("fit", "fitted"), ("held_out", "held out"), ("test", "test")):
            subjects = manifest["subject"][roles == part]
            row |= {f"{title}, subjects": subjects.nunique(), f"{title}, images": len(subjects)}
        records.append(row)
    return pd.DataFrame(records)


def _build_leakage_blocks(summary: dict[str, Any], is_synthetic: bool, labels: pd.Series) -> Iterator[Block]:
    kinds = {"exact_copies": "exact", "near_copies": "near"}
    if copies := [f"{summary[key]:,} {kind}" for key, kind in kinds.items() if summary.get(key)]:
        yield Text(f"Some images repeat others: {join_names(copies)} copies. Copies share a subject.")
    if count := summary.get("conflicting_copies"):
        yield Note(f"Found {format_count(count, 'image')} with a copy under another label. xaimed audit shows them.")

    lookup = {split: score for split, score in (summary.get("nearest_neighbour") or {}).items() if score}
    by_image, by_subject = (lookup.get(split, {}).get("accuracy", 0) for split in ("image", "subject"))
    is_inflated = not is_synthetic and by_subject > 0 and by_image > max(0.9, by_subject + 0.1)
    if is_inflated:
        yield Heading("Why others report far higher numbers on data like this")
        yield Text(
            "Slices of one subject look much alike. When images are split at random, nearly every test "
            "image has such a twin in training, and a model need only recognise the subject. On this data, "
            "copying the label of the most similar training image, with no learning at all, scores "
            f"{by_image:.1%} under a random split and {by_subject:.1%} with subjects kept apart. Both are "
            "accuracies per image. Results near 99% can come about this way, and then say little about a new patient."
        )
    if summary.get("leaked_fraction"):
        yield Note(
            f"The data's own split leaks: {summary['leaked_fraction']:.0%} of its test images share a subject "
            "with its training part. Results with subjects kept apart do not use that split."
        )
    if lookup:
        table = pd.DataFrame(lookup).T.rename(index=_SPLIT_TITLES, columns=METRIC_TITLES)
        caption = (
            "What copying the label of the most similar training image scores, per image. No model is trained. The "
            f"majority class holds {labels.value_counts(normalize=True).max():.1%} of all images, and chance gives a "
            f"balanced accuracy of {1 / labels.nunique():.1%}."
        )
        yield Table("lookup", caption, table.rename_axis("split"), collapsed=not is_inflated)
