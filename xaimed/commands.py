"""What each command prints. The work is done by the Python functions that they call."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

import xaimed
from common.cache import get_cache_directory, get_cache_limit, measure_cache_size, trim_cache
from common.console import print_message
from common.files import write_csv
from common.outputs import Inputs, write_output_file
from xaimed.options import list_inputs


def run_demo(**options: Any) -> None:
    """Run the demo with `options`, and print its scores."""
    _print_summary(xaimed.demo(**options))


def run_train(**options: Any) -> None:
    """Train with `options`, and print the scores or the forecast."""
    _print_summary(xaimed.train(**options))


def run_reproduce(**options: Any) -> None:
    """Reproduce with `options`, and print the published scores beside the measured."""
    from common.evaluation.published import compare_with_published

    run = xaimed.reproduce(**options)
    _print_summary(run)
    if not options["dry_run"]:
        write_csv(compare_with_published(run.directory.path).round(4), None)


def run_predict(run: str, data: list[str], out: Path | None, **options: Any) -> None:
    """Write the predictions of `run` for `data`, under `options`, to `out` or to standard output."""
    with _open_table_output(out, "predict", [run, *data]) as path:
        write_csv(xaimed.load_run(run).predict(data, **options), path)


def run_explain(run: str, data: list[str], out: Path, method: list[str], **options: Any) -> None:
    """Write the maps of `run` for `data` into `out`, by each `method` and under `options`."""
    loaded_run = xaimed.load_run(run)
    from xaimed.explaining import write_maps

    print_message(f"Maps: {write_maps(out, loaded_run, data, method, **options)}")


def run_evaluate(out: Path, **options: Any) -> None:
    """Evaluate with `options`, and write the report into `out`."""
    xaimed.evaluate(out=out, **options)
    print_message(f"Report: {out / 'report.html'}")


def run_compare(run: str, other: str, out: Path | None) -> None:
    """Write the differences between `run` and `other` to `out` or to standard output."""
    with _open_table_output(out, "compare", [run, other]) as path:
        write_csv(xaimed.compare(run, other), path)


def run_audit(out: Path, show_ids: bool, **options: Any) -> int:
    """Write an audit under `options` into `out`, with ids if `show_ids`. Return 1 if the data's own split leaks."""
    result = xaimed.audit(out=out, show_ids=show_ids or None, **options)
    print_message(f"{result.message}\nAudit: {out / 'audit.html'}")
    return int(result.leaks)


def run_manifest(data: list[str], out: Path | None, **options: Any) -> None:
    """Write the manifest of `data`, read under `options`, to `out` or to standard output."""
    with _open_table_output(out, "manifest", list_inputs(data, options)) as path:
        write_csv(xaimed.manifest(data, **options), path)


def run_report(run: str, show_ids: bool) -> None:
    """Rebuild the report of `run`, with ids if `show_ids`."""
    from common.report.run_page import write_report
    from common.runs.directory import RunDirectory, open_run_directory

    with open_run_directory(RunDirectory(run).path).lock() as directory:
        print_message(f"Report: {write_report(directory.path, show_ids)}")


def run_download(**options: Any) -> None:
    """Download what `options` name, and print where it is."""
    print_message(f"Saved in {xaimed.download(**options)}")


def run_cache(clear: bool) -> None:
    """Print the cache's directory and size, after emptying it if `clear`."""
    if clear:
        trim_cache(0)
    size, limit = measure_cache_size() / 1e9, get_cache_limit() / 1e9
    print_message(f"{get_cache_directory()} holds {size:.2f} GB, and is trimmed to {limit:g} GB.")


@contextmanager
def _open_table_output(out: Path | None, purpose: str, inputs: Inputs) -> Iterator[Path | None]:
    """Yield the path to write a table to, or None for standard output. `out` is checked before the work."""
    with nullcontext() if out is None else write_output_file(out, purpose, inputs) as path:
        yield path


def _print_summary(run: Any) -> None:
    if isinstance(run, pd.DataFrame):  # the forecast of a dry run
        write_csv(run, None)
    else:
        from common.evaluation.summary import ScoringContext, summarize_results

        context = ScoringContext.from_run(run.record, run.manifest)
        for split in run.splits:
            print_message("\n".join(summarize_results(run.results(split), context)))
        print_message(f"Report: {run.report}")
