"""Running independent stages, in sequence in this process or on a Dask cluster.

A stage writes its output atomically and skips what exists, so it is idempotent.
"""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

from common.console import track_progress
from common.errors import InputError

Stage = Callable[[], None]
CONNECT_TIMEOUT_SECONDS = 10


def run_stages(stages: Sequence[Stage], scheduler: str | None, label: str) -> None:
    """Run `stages`, through the Dask `scheduler` if there is one, under a progress bar titled `label`."""
    if scheduler is None:
        for stage in track_progress(stages, label, unit="stage"):
            stage()
        return
    with _connect_to_scheduler(scheduler) as client:
        import cloudpickle
        from distributed import as_completed

        # As bytes, so that the scheduler imports neither TensorFlow nor a user's code.
        futures = [client.submit(_run_pickled_stage, cloudpickle.dumps(stage), pure=False) for stage in stages]
        for future in track_progress(as_completed(futures, loop=client.loop), label, len(futures), "stage"):
            future.result()


def check_scheduler(scheduler: str | None) -> None:
    """Raise InputError unless `scheduler` is None, or is reachable and has only single-threaded workers."""
    if scheduler is None:
        return
    with _connect_to_scheduler(scheduler) as client:
        threads = client.nthreads()
    if any(count > 1 for count in threads.values()):
        # Keras keeps its seed and its precision per process.
        raise InputError(
            "A Dask worker has several threads, whose stages would share one seed. Start each with --nthreads 1."
        )


def _run_pickled_stage(content: bytes) -> None:
    pickle.loads(content)()


def _connect_to_scheduler(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask. Install xaimed with its `cluster` extra.") from None
    try:
        return Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"No Dask scheduler responds at {scheduler}. Start one, or check the address.") from None
