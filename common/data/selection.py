"""Selecting scans: none that a domain excludes, and one volume for each visit. A file that the user names is exempt."""

from collections import defaultdict

from common import console
from common.data.domain import DomainChain
from common.data.samples import Reasons, Sample
from common.io.pixel_store import PixelStore


def drop_excluded_scans(samples: list[Sample], domain: DomainChain, excluded: Reasons) -> list[Sample]:
    """Return `samples` without those that `domain` excludes, unless none would remain. `excluded` receives them."""
    reasons = {
        sample.path: reason
        for sample in samples
        if sample.root and (reason := domain.find_exclusion_reason(sample.path, _get_description(sample)))
    }
    if reasons and all(sample.path in reasons or sample.reason for sample in samples):
        kinds = "; ".join(sorted(set(reasons.values())))
        console.print_message(f"Warning: every scan would be excluded ({kinds}), so all are used.")
        return samples
    excluded |= reasons
    return [sample for sample in samples if sample.path not in reasons]


def decode_selected_samples(
    samples: list[Sample], store: PixelStore, domain: DomainChain, excluded: Reasons
) -> list[Sample]:
    """Decode the remaining samples. Of a visit's volumes, only the best that is readable is decoded.

    Args:
        samples: The samples, whose digests or reason are set in place.
        store: Decodes the sources.
        domain: Ranks the volumes of a visit.
        excluded: Receives the other volumes of each visit.

    Returns:
        The samples that are decoded or unreadable.
    """
    completed = [sample for sample in samples if sample.digests or sample.reason]
    visits = defaultdict(list)
    for index, sample in enumerate(samples):
        if not (sample.digests or sample.reason):
            is_visit_volume = sample.source.form == "volume" and sample.root and sample.subject and sample.visit
            visits[(sample.subject, sample.visit) if is_visit_volume else index].append(sample)

    queues = list(visits.values())
    for queue in filter(lambda queue: len(queue) > 1, queues):
        queue.sort(key=lambda sample: (domain.rank_volume(_get_description(sample)), sample.path))
    while queues:
        for queue, result in zip(queues, store.read_sources([queue[0].source for queue in queues]), strict=True):
            best_path = queue[0].path
            while queue and queue[0].path == best_path:  # a volume may be listed several times
                queue[0].digests, queue[0].reason = result.digests, result.reason
                completed.append(queue.pop(0))
            while queue and not result.reason:
                excluded[queue.pop().path] = "another volume of the same visit is used"
        queues = list(filter(None, queues))
    return completed


def _get_description(sample: Sample) -> str:
    """Return the header's description and the path below the subject's directory, where archives store theirs."""
    if not (sample.scan or sample.header.is_volume or sample.header.series):
        return sample.header.description
    path = sample.source.files[0]
    has_subject_directory = sample.subject and sample.subject in path
    start = max(path.find(sample.subject), len(sample.root)) if has_subject_directory else path.rfind("/")
    return f"{sample.header.description} {path[start:]}"
