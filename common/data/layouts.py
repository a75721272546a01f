"""Reading a sample's subject, visit, class and predefined split from its path and header."""

import functools
import re
from collections import defaultdict

from common.data.domain import DomainChain
from common.data.samples import Sample

_SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation)?(?:[ _-]?(?:set|data|images))?", re.IGNORECASE)
_WRAPPER_DIRECTORIES = ("images?", "dicoms?", r".*\.zip")
_MIN_SUBJECT_DIRECTORY_COUNT = 3


def parse_split_name(name: str) -> str:
    """Return "train", "validation" or "test" if `name` is a spelling of it, and otherwise ""."""
    return match[1].lower().replace("val", "validation") if (match := _SPLIT.fullmatch(name)) else ""


def parse_subject(name: str, domain: DomainChain) -> str:
    """Return the subject if `domain` reads `name` as a subject id followed by a visit id, and otherwise `name`."""
    fields = domain.parse_path(name)
    subject, visit = fields.get("subject", name), fields.get("visit")
    return subject if name in (f"{subject}_{visit}", f"{subject}/{visit}") else name


def read_identities(samples: list[Sample], domain: DomainChain) -> None:
    """Set the ids and covariates of `samples` from the path where `domain` parses it, and else from the header."""
    for sample in samples:
        header, fields = sample.header, domain.parse_path(sample.source.files[0])
        sample.age, sample.sex, sample.date = header.age, header.sex, fields.get("date", header.date)
        sample.visit = fields.get("visit", sample.date)
        sample.site, sample.image_id = fields.get("site", ""), fields.get("image_id", "")
        if "subject" in fields:
            sample.subject, sample.subject_source = fields["subject"], "path"
            sample.scan = f"{sample.subject}_{sample.visit}" if sample.visit else ""
        elif header.patient:
            sample.subject, sample.subject_source = header.patient, "header"


def read_directory_labels(samples: list[Sample], domain: DomainChain) -> None:
    """Set each sample's class from the first level at which directories differ, and its split from train/ or test/.

    Args:
        samples: The samples, which are changed in place.
        domain: Recognises the directories that name a subject or only wrap others.
    """
    parse_directory, samples_by_root = functools.cache(functools.partial(_parse_directory, domain)), defaultdict(list)
    for sample in samples:
        if sample.root:
            directory = sample.source.files[0].rpartition("/")[0].removeprefix(sample.root)
            samples_by_root[sample.root].append((sample, *parse_directory(directory)))

    for root, entries in samples_by_root.items():
        chains = {chain for sample, _, chain in entries if chain and not sample.reason}
        level = _find_class_level(chains)
        # The layout is class/subject/image if every image lies below the class level.
        subject_count = len({chain[level + 1] for chain in chains if len(chain) > level + 1})
        has_subjects = subject_count >= _MIN_SUBJECT_DIRECTORY_COUNT and level + 1 not in map(len, chains)
        # Among several roots, as in `AD/ CN/` or `train/ test/`, the name of the root counts too.
        root_names = root.split("/")
        root_split, root_chain = parse_directory(root_names[-1] if len(samples_by_root) > 1 else "")
        root_subjects = {parse_subject(name, domain) for name in root_names if "subject" in domain.parse_path(name)}
        for sample, split, chain in entries:
            sample.given_split = split or root_split
            if sample.subject in root_subjects:  # directories below a subject's, such as anat/, name no class
                continue
            if len(chain) > level:
                sample.label = chain[level]
            elif root_chain and not chains and sample.subject_source != "path":
                sample.label = root_chain[0]
            if sample.label == sample.subject:  # a directory for each patient names no class
                sample.label = ""
            if has_subjects and not sample.subject and len(chain) > level + 1:
                sample.subject, sample.subject_source = chain[level + 1], "path"


def _parse_directory(domain: DomainChain, relative_path: str) -> tuple[str, tuple[str, ...]]:
    """Return the split that the components of `relative_path` name, and the chain of those that could be classes."""
    wrapper_pattern = "|".join([*_WRAPPER_DIRECTORIES, *domain.wrapper_directories])
    split, chain, chain_above_split = "", list[str](), list[str]()
    for name in relative_path.split("/"):
        if "subject" in domain.parse_path(name):
            break
        if split_name := parse_split_name(name):
            split, chain, chain_above_split = split_name, [], chain[-1:]
        elif name and not re.fullmatch(wrapper_pattern, name, re.IGNORECASE):
            chain.append(name)
    return split, tuple(chain or chain_above_split)


def _find_class_level(chains: set[tuple[str, ...]]) -> int:
    """Return the first level that is the deepest, or at which `chains` differ."""
    deepest = max(map(len, chains), default=1) - 1
    levels = (level for level in range(deepest) if len({chain[level] for chain in chains if len(chain) > level}) > 1)
    return next(levels, deepest)
