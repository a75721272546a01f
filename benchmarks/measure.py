"""One implementation in a separate process: its duration, its peak memory and its result."""

import os
import pkgutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_gb: float
    result: np.ndarray


def measure_function(function: str, directory: Path, cache: Path, python: str = sys.executable) -> Measurement:
    """Measure a benchmark function in a new process.

    Args:
        function: `module:function`. It is called with `directory` and a `Timer`.
        directory: The workload's files.
        cache: The value of XAIMED_CACHE.
        python: The interpreter.

    Returns:
        The measurement. Its seconds are the timer's if the function used it, and else those of the process.
    """
    result_path = directory / "result.npz"
    command = [python, "-m", "benchmarks.measure", function, str(directory), str(result_path)]
    seconds, peak_gb = measure_command(command, cache)
    with np.load(result_path) as arrays:
        return Measurement(float(arrays["seconds"].sum()) or seconds, peak_gb, arrays["result"])


def measure_command(command: list[str], cache: Path, expected_status: int = 0) -> tuple[float, float]:
    """Return the seconds and peak gigabytes of `command`, which uses `cache` and must exit with `expected_status`."""
    import psutil

    start_time, peak_bytes = time.perf_counter(), 0
    environment = os.environ | {"XAIMED_CACHE": str(cache), "TF_CPP_MIN_LOG_LEVEL": "3"}
    process = psutil.Popen(command, env=environment, stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode != expected_status:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start_time, peak_bytes / 1e9


class Timer:
    """`with timer():` marks the part of a benchmark function that is timed."""

    def __init__(self) -> None:
        self.durations: list[float] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.durations.append(time.perf_counter() - start_time)


if __name__ == "__main__":
    timer = Timer()
    result = pkgutil.resolve_name(sys.argv[1])(Path(sys.argv[2]), timer)
    np.savez(sys.argv[3], result=result, seconds=timer.durations)
