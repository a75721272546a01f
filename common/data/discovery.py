"""From the paths that a user names to samples, with DICOM slices grouped into series."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from common import files
from common.data.samples import Reasons, Sample
from common.io import storage
from common.io.headers import Header
from common.io.images import Source, convert_decoding_errors
from common.io.limits import UnusableFileError
from common.io.pixel_store import PixelStore
from common.outputs import INVENTORY_NAME

SERIES_TAG = re.compile(r"#[0-9a-f]{12}$")
"""The path of a series is its directory, with this suffix if the directory holds several."""
SERIES_SEPARATOR = "|"
"""Joins the directories of a series that spans several zips."""
_NOT_AN_INPUT = ("not an image", "an archive", "a mask", "already unpacked", "an output")


def find_samples(roots: Iterable[str], store: PixelStore, excluded: Reasons) -> list[Sample]:
    """Find and read the images at or below some paths.

    Args:
        roots: Files, directories and zips.
        store: Decodes the files.
        excluded: Receives the files that are not images.

    Returns:
        A sample for each image, volume or series. One that cannot be read has a reason.
    """
    stamps, roots_by_path, reasons = storage.Listing(), dict[str, str](), Reasons()
    for root in sorted(set(roots)):
        stamps |= (listing := _list_files(root, reasons))
        roots_by_path |= dict.fromkeys(listing, "" if root in listing else root)

    sources = list(_iterate_sources(stamps, reasons))
    samples = [Sample(Source(path, (path,), ""), Header(), [], reason=reason) for path, reason in reasons.items()]
    for source, (header, digests, reason) in zip(sources, store.read_sources(sources), strict=True):
        if not digests:
            source = source._replace(form="volume" if header.is_volume else "frames")
        samples.append(Sample(source, header, digests, roots_by_path[source.path], reason=reason))
    excluded |= {sample.path: sample.reason for sample in samples if sample.reason.startswith(_NOT_AN_INPUT)}
    return _group_series([sample for sample in samples if not sample.reason.startswith(_NOT_AN_INPUT)])


def _list_files(root: str, reasons: Reasons) -> storage.Listing:
    try:
        with convert_decoding_errors():
            listing = storage.list_files(root)
            if root in listing and (paired_path := storage.get_paired_path(root)):
                return listing | storage.list_files(paired_path)
    except UnusableFileError as error:
        reasons[root] = str(error)
        return {}
    if not listing:
        reasons[root] = "missing: there is no file here"

    # Each of these outputs has a page, so the other directories need no look-up, which is slow in a bucket.
    for directory in {_get_directory(path) for path in listing if path.endswith(".html") and path != root} - {root}:
        inventory_path = f"{directory}/{INVENTORY_NAME}"
        with suppress(UnusableFileError), convert_decoding_errors(), storage.open_file(inventory_path) as file:
            if (purpose := json.load(file)["purpose"]) in ("audit", "explain", "evaluate"):
                reasons[directory] = f"an output of xaimed {purpose}"
                listing = {path: stamp for path, stamp in listing.items() if not path.startswith(f"{directory}/")}

    for archive in [path for path in listing if path.lower().endswith(".zip") and path != root]:
        if storage.split_zip(archive)[0] == archive:  # not a zip within a zip
            del listing[archive]
            if any(path.startswith(f"{archive[:-4]}/") for path in listing):
                reasons[archive] = "already unpacked beside it"
            else:
                listing |= _list_files(archive, reasons)

    image_parents = {path.rpartition("/images/")[0] for path in listing if "/images/" in path}
    for path in [path for path in listing if image_parents and path.rpartition("/masks/")[0] in image_parents]:
        reasons[path] = "a mask"
        del listing[path]
    return listing


def _iterate_sources(stamps: storage.Listing, reasons: Reasons) -> Iterator[Source]:
    for path in sorted(stamps):
        if not path.isascii() and (printable_path := path.encode(errors="replace").decode()) != path:
            reasons[printable_path] = "a name that is not valid text"
        elif (paired_path := storage.get_paired_path(path)) not in stamps:
            yield Source(path, (path,), stamps[path])
        elif path.lower() < paired_path.lower():  # the path of a pair is its .hdr
            yield Source(path, (path, paired_path), stamps[path] + stamps[paired_path])


def _group_series(samples: list[Sample]) -> list[Sample]:
    grouped, stacks = [], defaultdict(list)
    for sample in samples:
        if sample.header.series and sample.root and not sample.reason:
            stacks[storage.split_zip(_get_directory(sample.path))[1], sample.header.series].append(sample)
        else:
            grouped.append(sample)
    if not stacks:
        return grouped

    from common.io.volumes import MIN_SLICES

    volumes = {key for key, stack in stacks.items() if len({sample.header.depth for sample in stack}) >= MIN_SLICES}
    volume_counts = Counter(directory for directory, _ in volumes)
    for (directory, series), stack in stacks.items():
        if (directory, series) not in volumes:
            grouped += stack
            continue
        path = SERIES_SEPARATOR.join(sorted({_get_directory(sample.path) for sample in stack}))
        path += f"#{series}" if volume_counts[directory] > 1 else ""
        stamp = files.compute_digest([sample.source for sample in stack])
        source = Source(path, tuple(sample.path for sample in stack), stamp, "volume")
        has_text = any(sample.header.has_burned_in_text for sample in stack)
        grouped.append(Sample(source, stack[0].header._replace(has_burned_in_text=has_text), [], stack[0].root))
    return sorted(grouped, key=lambda sample: sample.path)


def _get_directory(path: str) -> str:
    return path.rpartition("/")[0]
