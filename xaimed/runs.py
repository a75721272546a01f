"""Opening, scoring and comparing finished runs."""

from pathlib import Path
from typing import Any

import pandas as pd

from common.errors import InputError
from common.outputs import check_inputs_outside, resolve_output_path, write_output_directory
from common.runs.directory import RunDirectory
from common.runs.run import Data, Run
from xaimed.options import Merge, list_inputs, parse_merges


def load_run(folder: Run | str | Path) -> Run:
    """Open a finished run. The components that it holds must be registered.

    Args:
        folder: The run directory.

    Returns:
        The run.

    Example:
        >>> load_run("xaimed-demo").record["paper"]["name"]
        'ceoe-net'
    """
    return folder if isinstance(folder, Run) else Run(folder)


def evaluate(
    run: Run | str | Path, data: Data, out: str | Path, *, labels: Any = None, merge: Merge = None
) -> pd.DataFrame:
    """Score a run on other labelled data, without the images and subjects that it trained on.

    Args:
        run: A run or its directory.
        data: Paths of directories, archives, images or manifests, or a manifest as a DataFrame.
        out: The directory for the report.
        labels: A table of labels.
        merge: A class of the run -> the labels in `data` that belong to it.

    Returns:
        The metrics.

    Example:
        >>> metrics = evaluate("runs/a", "other-site", "external", merge={"AD": ["Dementia"]})  # doctest: +SKIP
    """
    from common.pipeline import external

    run = load_run(run)
    with write_output_directory(
        out, "evaluate", [run.directory.path, *list_inputs(data, {"labels": labels})]
    ) as staging:
        dataset = run.read(data, labels=labels, labelled=True)
        check_inputs_outside(resolve_output_path(out), dataset.sources)
        return external.evaluate_run(run, dataset, staging, parse_merges(merge))


def compare(first: Run | str | Path, second: Run | str | Path) -> pd.DataFrame:
    """Compare the model `final` of two runs on the cases that both tested.

    Args:
        first: A run or its directory.
        second: Another.

    Returns:
        The paired difference in each metric, with its interval.

    Example:
        >>> compare("xaimed-demo", "xaimed-demo").difference.abs().max().item()
        0.0
    """
    from common.evaluation.compare import compare_results

    runs = [run.directory if isinstance(run, Run) else RunDirectory(run) for run in (first, second)]
    splits = [split for split in runs[0].split_names if split in runs[1].split_names]
    if not splits:
        raise InputError("One run is split by subject and the other by image. Compare runs with the same --split.")
    diseased = runs[0].record["settings"]["diseased"] or runs[1].record["settings"]["diseased"]
    tables = [compare_results(runs[0].load_results(s), runs[1].load_results(s), diseased=diseased) for s in splits]
    return pd.concat(tables, ignore_index=True)
