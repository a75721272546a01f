"""Messages and progress bars. Both go to standard error, so that standard output can hold a table."""

import sys
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 30


def print_message(message: str) -> None:
    """Print `message` to standard error, above any progress bar."""
    (tqdm.write if _is_interactive() else print)(message, file=sys.stderr)


def format_count(number: int, noun: str) -> str:
    """Return `number` followed by `noun`, in the plural unless it is 1."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def track_progress(items: Iterable[Any] | None, label: str, total: int | None = None, unit: str = "image") -> tqdm:
    """Create a progress bar with the remaining time. Short jobs display none, and a log file gets few lines.

    Args:
        items: The iterable to wrap, or None if the caller calls `update`.
        label: The name of the job.
        total: The number of steps, if `items` has no length.
        unit: The name of one step.

    Returns:
        The bar, which is an iterable and a context manager.
    """
    if _is_interactive():
        return tqdm(items, desc=label, total=total, unit=unit, leave=False, delay=0.5, mininterval=0.5)
    timing = {"delay": LOG_INTERVAL_SECONDS, "mininterval": LOG_INTERVAL_SECONDS, "maxinterval": 120}
    log, line_format = SimpleNamespace(write=_write_log_line), "{desc}: {n} of {total}, {remaining} left"
    return tqdm(items, desc=label, total=total, leave=False, file=log, bar_format=line_format, position=0, **timing)


def _is_interactive() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def _write_log_line(text: str) -> None:
    """Write progress as complete lines, without carriage returns, since a file cannot be redrawn."""
    if text.strip():
        print(text.strip(), file=sys.stderr)
