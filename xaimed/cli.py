"""The `xaimed` command: parse, call the Python function of the same name, and turn errors into one line."""

import io
import os
import sys
from collections.abc import Sequence

from common.errors import InputError
from xaimed.parser import build_parser

USAGE_ERROR_STATUS, INTERRUPTED_STATUS = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line.

    Args:
        arguments: What follows `xaimed`; by default, this process's arguments.

    Returns:
        The exit status: 0, 1 for an audit that finds a leak, 2 for bad input, or 130 after an interrupt.

    Example:
        >>> main(["report", "xaimed-demo"])
        0
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected table is the same bytes on every system
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    try:
        options = vars(build_parser().parse_args(arguments))
        from xaimed import commands

        return getattr(commands, f"run_{options.pop('command')}")(**options) or 0
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, OSError) as error:
        print(f"xaimed: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return USAGE_ERROR_STATUS
    except KeyboardInterrupt:
        print("xaimed: Stopped. The same command resumes from here.", file=sys.stderr)
        return INTERRUPTED_STATUS
