"""Which classes count as positive for sensitivity, specificity, PPV and NPV."""

import re
from collections.abc import Sequence

import numpy as np

DIAGNOSTIC_METRICS = ("sensitivity", "specificity", "ppv", "npv")

_HEALTHY_WORDS = {"normal", "healthy", "control", "controls", "cn", "nc", "hc", "benign", "negative", "neg"}
_HEALTHY_WORDS |= {"0", "0.0", "false", "none", "absent", "well", "uninfected", "unaffected"}
_NEGATION = re.compile(r"non.*|no|not|without|notumou?r|nofindings?")
_WORD = re.compile(r"\d+(?:\.\d+)?|[A-Z]+(?![a-z])|[^\W\d_][a-z]*")


def select_positive_classes(classes: Sequence[str], diseased: Sequence[str] = ()) -> list[str]:
    """Select the classes that count as disease.

    Args:
        classes: All class names, in the run's order.
        diseased: The classes that the user named, if any.

    Returns:
        `diseased` if it is not empty. Otherwise the classes whose names do not read as healthy. If the names do not
        decide, the second of two classes, and none of three or more.
    """
    if diseased:
        return list(diseased)
    # A negation decides only where no name is explicitly healthy: "non-small-cell" beside "normal" is a disease.
    for is_healthy in (_has_healthy_name, _has_negated_name):
        positive_classes = [name for name in classes if not is_healthy(name)]
        if 0 < len(positive_classes) < len(classes):
            return positive_classes
    return [classes[1]] if len(classes) == 2 else []


def select_diagnostic_rows(is_diseased: np.ndarray, is_alarm: np.ndarray) -> dict[str, np.ndarray]:
    """Map each diagnostic metric to the mask of its denominator; it counts where `is_diseased` equals `is_alarm`."""
    return dict(zip(DIAGNOSTIC_METRICS, (is_diseased, ~is_diseased, is_alarm, ~is_alarm), strict=True))


def _has_healthy_name(name: str) -> bool:
    has_healthy_word = bool(_HEALTHY_WORDS.intersection(_split_words(name)))
    return (has_healthy_word and not _has_negated_name(name)) or name.endswith(("-", "\N{MINUS SIGN}"))


def _has_negated_name(name: str) -> bool:
    return any(_NEGATION.fullmatch(word) and word != "none" for word in _split_words(name))


def _split_words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]
