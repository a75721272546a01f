"""Class names: one spelling for each, and the user's merges."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from common import console
from common.data.samples import Sample
from common.errors import InputError, create_unknown_name_error

_SEPARATOR = re.compile(r"(?<=[^\W\d_])(?:[\s_]+|-(?=[^\W\d_]))")
"""Spacing after a letter, or a hyphen between letters. "1 2" and "12", or "grade -1" and "grade 1", stay apart."""
_SYMBOL = re.compile(r"(?<![^\W\d_])(?:(?:([a-z])\1)+|[a-z]{1,2})(?![^\W\d_])", re.IGNORECASE)
"""A token whose case can carry meaning: a symbol of one or two letters, or allele pairs such as AaBb."""


def match_class_name(name: str, class_names: Iterable[str]) -> str | None:
    """Find the class that `name` refers to.

    Args:
        name: A label, or a class name as the user typed it.
        class_names: The valid names.

    Returns:
        The exact match, else the only name that differs in case or word separators alone, else None.
        Signs such as + and - are significant.

    Raises:
        InputError: If there is no exact match and several loose ones.
    """
    valid_names = set(class_names)
    if name in valid_names:
        return name
    candidates = sorted(other for other in valid_names if _normalise_name(other) == _normalise_name(name))
    if len(candidates) > 1:
        raise InputError(f"The class name {name!r} matches {_format_names(candidates)}. Use one of these exactly.")
    return candidates[0] if candidates else None


def resolve_class_names(samples: list[Sample], merge: dict[str, list[str]], *, strict: bool) -> None:
    """Give each class one spelling and apply `merge`, in place.

    Args:
        samples: The samples to relabel.
        merge: New class name -> the classes that it joins. A label that it names exactly is never respelled.
        strict: Raise an InputError if `merge` names an absent class, or if spellings may differ in meaning.
            Otherwise absent classes are ignored, and such spellings stay apart.
    """
    explicit_names = {*merge, *(name for old_names in merge.values() for name in old_names)}
    spellings = _choose_spellings(samples, explicit_names, strict)
    class_names, merged = set(spellings.values()), dict[str, str]()
    for new_name, old_names in merge.items():
        matches = [match_class_name(old_name, class_names) for old_name in old_names]
        is_merged_already = not any(matches) and match_class_name(new_name, class_names)
        for old_name, match in zip(old_names, matches, strict=True):
            if strict and not match and not is_merged_already:
                raise create_unknown_name_error("class", old_name, class_names)
            if match and merged.setdefault(match, new_name) != new_name:
                raise InputError(f"merge maps {match!r} to both {merged[match]!r} and {new_name!r}. Choose one.")
    for name in sorted(class_names - merged.keys()):
        merged[name] = match_class_name(name, [other for other in merge if not _can_differ([name, other])]) or name
    for sample in samples:
        sample.label = sample.label and merged[spellings[sample.label]]


def _choose_spellings(samples: list[Sample], explicit_names: set[str], strict: bool) -> dict[str, str]:
    """Map each label to the spelling of its class, and print the spellings that are joined."""
    counts = Counter(sample.label for sample in samples if sample.label)
    splits, variants = defaultdict(set), defaultdict(list)
    for sample in samples:
        splits[sample.label].add(sample.given_split)
    for label in sorted(counts, key=lambda label: ("train" not in splits[label], -counts[label], label)):
        variants[_normalise_name(label)].append(label)

    def is_ambiguous(labels: list[str]) -> bool:
        """One spelling per split, as in train/AD and test/ad, is one class."""
        return _can_differ(labels) and max(Counter(split for label in labels for split in splits[label]).values()) > 1

    spellings = {label: label for label in counts}
    for labels in variants.values():
        explicit = [label for label in labels if label in explicit_names]
        implicit = [label for label in labels if label not in explicit_names]
        joined = explicit + implicit if len(explicit) == 1 and not is_ambiguous(labels) else implicit
        if is_ambiguous(joined):
            separate_options = " ".join(f'--merge "{label}={label}"' for label in joined)
            message = (
                f"The labels {_format_names(joined)} differ only in case or spacing, and may be different classes. "
                f'Join them with --merge "{joined[0]}={",".join(joined)}", or keep them apart with {separate_options}.'
            )
            if strict:
                raise InputError(message)
            console.print_message(message)
        elif len(joined) > 1:
            spellings |= dict.fromkeys(joined, joined[0])
            console.print_message(f"Reading {_format_names(joined)} as one class, {joined[0]!r}.")
    return spellings


def _can_differ(names: list[str]) -> bool:
    return len({tuple(match[0] for match in _SYMBOL.finditer(name)) for name in names}) > 1


def _normalise_name(name: str) -> str:
    return _SEPARATOR.sub("", unicodedata.normalize("NFKC", name).casefold().strip().removesuffix("."))


def _format_names(names: list[str]) -> str:
    return ", ".join(map(repr, names))
