"""The exception for errors in a user's input."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """An error in the data or the settings. Its message is one line: the cause, then a hint."""


def create_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return the error for a `name` of the given `kind` that is not in `valid_names`, with the closest match."""
    choices = sorted(valid_names)
    matches = difflib.get_close_matches(name, choices, n=1)
    hint = f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(choices)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def summarise_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, short enough to quote in an InputError."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
