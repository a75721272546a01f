"""A table of images with their labels and subjects, and their pixels on demand."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import cv2
import numpy as np
import pandas as pd

from common.data import exclusions, layouts, selection
from common.data.classes import resolve_class_names
from common.data.discovery import find_samples
from common.data.domain import DomainChain, get_domain
from common.data.labels import LabelTable, find_label_table
from common.data.manifests import read_manifest
from common.data.rows import assign_scans, select_usable_rows, tabulate_samples
from common.data.samples import Reasons, Sample
from common.data.tables import is_table
from common.errors import InputError
from common.io import memory, storage
from common.io.images import Source, decode_source, report_unreadable_file
from common.io.intensity import convert_to_rgb
from common.io.options import ReadOptions
from common.io.pixel_store import PixelStore, compute_image_digest

Indices = Sequence[int] | np.ndarray
_DEFAULTS = ReadOptions()
_EXPECTED_DATA = "Expected a directory, a zip, an image or a manifest."


@dataclass(frozen=True)
class Dataset:
    """The images that `read_dataset` found. Its length is the number of images."""

    rows: pd.DataFrame
    """path, frame, label, subject, scan, given_split and digest, then age, sex and site where known."""
    left_out: pd.DataFrame
    """The path and reason of each excluded file."""
    size: int
    """The side of the images that `pixels` returns."""
    subject_source: str
    """The commonest source of the subject ids: table, path, header, pixels or none."""
    options: ReadOptions = _DEFAULTS
    sources: dict[str, Source] = field(default_factory=dict, repr=False)
    annotated_paths: frozenset[str] = frozenset()
    """The paths whose header declares burned-in text."""
    unusable: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=exclusions.COLUMNS), repr=False)
    """The images and frames that give no row, which `left_out` lists too: path, frame (NA for an entire file),
    subject, scan, reason, and position, the number of `rows` that precede it in the caller's order."""
    input_paths: tuple[str, ...] = field(default=(), repr=False)
    """The expanded `data`. Holding these keeps the in-memory files among them alive."""

    def __len__(self) -> int:
        return len(self.rows)

    def pixels(self, indices: Indices) -> np.ndarray:
        """Read resized images from the cache. Any that it has evicted are decoded again.

        Args:
            indices: Positions in `rows`.

        Returns:
            uint8 RGB of shape (len(indices), size, size, 3).

        Raises:
            InputError: If a file has to be decoded again and has changed.

        Example:
            >>> from common.data.phantoms import write_phantoms
            >>> manifest = write_phantoms("pixel-phantoms", subjects_per_class=1, slices=1)
            >>> read_dataset(manifest, size=64).pixels([0, 2]).shape
            (2, 64, 64, 3)
        """
        store = PixelStore(self.options, self.size, get_domain(self.options.domain))
        batch = np.empty((len(indices), self.size, self.size, 3), np.uint8)
        for index, output in zip(indices, batch, strict=True):
            if (image := store.get_pixels(digest := self._digests[index])) is None:
                store.read_source(self.sources[self.rows.path.iloc[index]])  # restores all of the file's frames
                image = store.get_pixels(digest)
            if image is None:
                image = store.resize_image(self.read_original(index))
            if image.size < output.size:
                cv2.cvtColor(image, cv2.COLOR_GRAY2RGB, dst=output)
            else:
                output[:] = image
        return batch

    def read_original(self, index: int) -> np.ndarray:
        """Return the image of the row at `index` before resizing, as uint8 of shape (height, width, 3)."""
        row = self.rows.iloc[index]
        with report_unreadable_file(row["path"]):
            _, frames = decode_source(self.sources[row["path"]], self.options, get_domain(self.options.domain))
            image = next(islice(frames, row["frame"], None), None)
        if image is None or compute_image_digest(image) != row["digest"]:
            raise InputError(f"{row['path']} has changed since it was read. Run the command again.")
        return np.array(convert_to_rgb(image))

    def has_annotations(self, indices: Indices) -> np.ndarray:
        """Return, for the rows at `indices`, whether the header declares burned-in text."""
        return self.rows.path.iloc[indices].isin(self.annotated_paths).to_numpy()

    def select_rows(self, indices: Indices) -> "Dataset":
        """Return a data set of the rows at `indices`, in that order."""
        positions = np.searchsorted(np.sort(np.arange(len(self))[list(indices)]), self.unusable.position)
        rows = self.rows.iloc[indices].reset_index(drop=True)
        return replace(self, rows=rows, unusable=self.unusable.assign(position=positions))

    def exclude_rows(self, mask: np.ndarray, reason: str) -> "Dataset":
        """Move rows to `unusable` and `left_out`, and print their paths.

        Args:
            mask: True for each row to exclude.
            reason: Why, as "kind: detail".

        Returns:
            The data set without those rows.
        """
        if not mask.any():
            return self
        inputs = self.rows.assign(reason=np.where(mask, reason, ""), position=np.arange(len(self)))
        rows = self.rows[~mask].reset_index(drop=True)
        left_out = exclusions.report_exclusions(exclusions.list_excluded_files(inputs[mask], rows), self.left_out)
        unusable = exclusions.list_unusable(pd.concat([self.unusable, inputs]).sort_values("position", kind="stable"))
        return replace(self, rows=rows, left_out=left_out, unusable=unusable)

    def get_scan_ids(self) -> pd.Series:
        """Return each row's scan. An image that belongs to none is a scan by itself, named by its path."""
        return self.rows.scan.where(self.rows.scan != "", self.rows.path)

    def build_manifest(self) -> pd.DataFrame:
        """Return the rows as users see them. Written as CSV, they read back as this data set."""
        return memory.attach_files(self.rows.drop(columns="digest"))

    @cached_property
    def _digests(self) -> list[str]:
        """Indexing a pandas column of strings takes longer than reading an image from the cache."""
        return self.rows.digest.tolist()


def read_dataset(
    data: Any, options: ReadOptions = _DEFAULTS, *, size: int = 224, labelled: bool = True, raw_labels: bool = False
) -> Dataset:
    """Read directories, zips, images, manifests and gs:// addresses.

    Args:
        data: One or more paths, glob patterns, DataFrames, arrays or PIL images; see `memory.store_inputs`.
        options: The domain, and how to label images and slice volumes.
        size: The side of the resized images, in pixels.
        labelled: Exclude the images that have no label.
        raw_labels: Keep each label as spelled and ignore `options.merge`, for matching to a run's classes.

    Returns:
        The data set. Its rows follow the order of `data` and of a manifest's lines, and are sorted by path
        inside a directory. An image that is named twice appears at its first position.

    Raises:
        InputError: If a path does not exist, a table is ambiguous, or no image is usable.

    Example:
        >>> from common.data.phantoms import write_phantoms
        >>> manifest = write_phantoms("dataset-phantoms", subjects_per_class=1, slices=1)
        >>> read_dataset(manifest).rows.label.tolist()
        ['healthy', 'atrophy', 'lesion']
    """
    domain, paths = get_domain(options.domain), storage.expand_paths(data)
    for path in paths:
        with report_unreadable_file(path):
            if not storage.has_path(path):
                raise InputError(f"{path} does not exist. {_EXPECTED_DATA}")
    label_table = LabelTable(storage.resolve_path(options.labels), domain) if options.labels else None
    store, excluded = PixelStore(options, size, domain), Reasons()

    samples = _collect_samples(paths, store, domain, excluded)
    if options.whole_series:
        samples = selection.drop_excluded_scans(samples, domain, excluded)
    readable = [sample for sample in samples if not sample.reason]
    label_table = label_table or find_label_table(excluded, readable, domain, strict=labelled)
    label_reasons = label_table.assign_labels(samples, excluded) if label_table and readable else {}
    if not raw_labels:
        resolve_class_names(readable, options.merge, strict=labelled and any(sample.label for sample in readable))
    assign_scans(samples)
    if labelled:
        excluded |= {sample.path: label_reasons.get(sample.path, "no label") for sample in readable if not sample.label}
        samples = [sample for sample in samples if sample.label or sample.reason]
    samples = selection.decode_selected_samples(samples, store, domain, excluded)

    inputs = tabulate_samples(samples, excluded, labelled=labelled)
    rows, unusable = select_usable_rows(inputs), exclusions.list_unusable(inputs)
    excluded_files = exclusions.list_excluded_files(unusable, rows) + sorted(excluded.items())
    if rows.empty:
        raise _create_no_images_error(paths, excluded_files)
    samples = [sample for sample in samples if not sample.reason]
    source_counts = Counter(sample.subject_source for sample in samples if sample.subject)
    subject_source = max(sorted(source_counts), key=source_counts.__getitem__, default="none")
    sources = {sample.path: sample.source for sample in samples}
    annotated_paths = frozenset(sample.path for sample in samples if sample.header.has_burned_in_text)
    left_out = exclusions.report_exclusions(excluded_files)
    dataset = Dataset(rows, left_out, size, subject_source, options, sources, annotated_paths, unusable, tuple(paths))
    return dataset.exclude_rows(exclusions.find_logos(rows, rows.digest.to_numpy()), exclusions.LOGO_REASON)


def _collect_samples(paths: list[str], store: PixelStore, domain: DomainChain, excluded: Reasons) -> list[Sample]:
    """Find the samples. Only their `position` depends on the order of `paths`."""
    indices = {path: index for index, path in enumerate(paths)}
    samples = find_samples([path for path in paths if not is_table(path)], store, excluded)
    for sample in samples:
        ancestors = (path for file in sample.source.files for path in storage.list_ancestors(file))
        sample.position = min(indices.get(path, len(paths)) for path in ancestors), 0
    layouts.read_identities(samples, domain)
    layouts.read_directory_labels(samples, domain)
    for manifest in sorted(filter(is_table, paths)):
        samples += read_manifest(manifest, indices[manifest], store, domain, excluded)
    return samples


def _create_no_images_error(paths: list[str], excluded_files: list[tuple[str, str]]) -> InputError:
    prefix = f"No usable image in {paths[0] if len(paths) == 1 else f'these {len(paths)} paths'}"
    if not excluded_files:
        return InputError(f"{prefix}: it lists no files. {_EXPECTED_DATA}")
    unlabelled = [(path, reason) for path, reason in excluded_files if reason.startswith("no label")]
    path, reason = (unlabelled or excluded_files)[0]
    hint = "Put the images in a directory for each class, or pass --labels." if unlabelled else "Check the files."
    counts = exclusions.count_reasons(excluded_files)
    return InputError(f"{prefix}. Left out {counts}, such as {path} ({reason}). {hint}")
