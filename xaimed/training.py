"""`train`, `reproduce` and `demo`: one pipeline under three sets of defaults."""

from pathlib import Path
from typing import Any

from common.data.phantoms import write_phantoms
from common.errors import InputError
from common.paper import Paper
from common.runs.directory import find_record, open_run_directory
from common.runs.run import Data, Run
from xaimed.options import parse_settings
from xaimed.papers import resolve_paper

_TRAIN_DEFAULTS = {"recipe": "fast", "held_out_fraction": 0.15, "calibrate": True, "scan_model": True}
DEFAULTS: dict[str, dict[str, Any]] = {
    "train": _TRAIN_DEFAULTS,
    "reproduce": {"recipe": "paper", "split": "both"},
    "demo": _TRAIN_DEFAULTS,
}
DEMO_SETTINGS = {
    "members": ("tiny-plain", "tiny-residual", "tiny-dense"),
    "image_size": 64,
    "folds": 1,
    "test_fraction": 0.3,
    "epochs": 20,
    "batch_size": 16,
    "learning_rate": 3e-3,
    "stft_window": 16,
    "hidden_units": 0,
}


def train(paper: str | type[Paper] | Paper, data: Data, out: str | Path | None = None, **options: Any) -> Any:
    """Train a method on your data, with subjects kept apart. The same call resumes a stopped run.

    Args:
        paper: A name in `xaimed.papers.PAPERS`, or a subclass of `Paper` or an instance of one.
        data: Paths of directories, archives, images or manifests, or a manifest as a DataFrame.
        out: The run directory.
        **options: The command line's options, and any setting in docs/settings.md.

    Returns:
        The `Run` or, with `dry_run=True`, a DataFrame that forecasts time and disk use.

    Example:
        >>> train("ceoe-net", "xaimed-demo/phantoms/manifest.csv", members="tiny-plain", dry_run=True).member[0]
        'tiny-plain'
    """
    return _start_run("train", paper, data, out, options)


def reproduce(paper: str | type[Paper] | Paper, data: Data, out: str | Path | None = None, **options: Any) -> Any:
    """Train a paper's exact recipe, both under its own protocol and with subjects kept apart.

    Args:
        paper: As for `train`.
        data: As for `train`.
        out: The run directory.
        **options: As for `train`.

    Returns:
        The `Run` or, with `dry_run=True`, the forecast.

    Example:
        >>> run = reproduce("gi-hybrid", "kvasir-v2", "runs/gi")  # doctest: +SKIP
    """
    return _start_run("reproduce", paper, data, out, options)


def demo(out: str | Path = "xaimed-demo", **options: Any) -> Run:
    """Run the whole job on generated brain phantoms, with three small members and no download.

    Args:
        out: The run directory. The phantoms are written into it.
        **options: As for `train`.

    Returns:
        The run.

    Example:
        >>> demo().report.name
        'report.html'
    """
    directory = open_run_directory(out)
    if find_record(directory.path) is None:
        with directory.lock():
            directory.record_purpose()
            write_phantoms(directory.path / "phantoms")
    data = directory.path / "phantoms" / "manifest.csv"
    return _start_run("demo", "ceoe-net", data, directory.path, DEMO_SETTINGS | parse_settings(options))


def _start_run(command: str, method: Any, data: Data, out: str | Path | None, options: dict[str, Any]) -> Any:
    is_dry_run = options.pop("dry_run", False)
    if out is None and not is_dry_run:
        raise InputError("A run needs an output directory. Pass one with --out.")
    paper = resolve_paper(method, parse_settings(options), DEFAULTS[command])
    from common.pipeline.train import forecast_training, train_paper

    if out is None or is_dry_run:
        return forecast_training(paper, data, open_run_directory(out).path if out else Path("run").absolute(), command)
    return train_paper(paper, data, open_run_directory(out), command)
