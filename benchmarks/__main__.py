"""Time xaimed beside its peers, on the same work, and print a table of ratios. See docs/speed.md."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import reading, work
from benchmarks.measure import Measurement, measure_command, measure_function


def describe_agreement(result: np.ndarray, peer_result: np.ndarray) -> str:
    """Format the agreement of `result` and `peer_result`: the median correlation of maps, else the maximum error."""
    if result.ndim < 3:
        return "" if np.isnan(result).all() else f"differ by {np.abs(result - peer_result).max():.2g}"
    map_pairs = zip(result, peer_result, strict=True)
    return f"correlate at {np.median([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in map_pairs if np.ptp(b)]):.3f}"


@dataclass(frozen=True)
class Row:
    group: str
    title: str
    ours: str
    peer: str
    target: float


# In order: the first run leaves the directory that the rows after it read.
ROWS = [
    Row("frozen", "frozen layers, against a plain fit", "ours:train_frozen_on_subset", "peers:fit_with_keras", 10),
    Row(
        "frozen",
        "frozen layers, against features cached by hand",
        "ours:train_frozen",
        "peers:fit_on_cached_features",
        2,
    ),
    Row("tuning", "fine-tuning steps, against a plain fit", "ours:run_tuning_steps", "peers:run_tuning_steps", 1.5),
    Row("run", "a second run, against the first", "ours:train_second_run", "ours:train_first_run", 10),
    Row("run", "predicting many files", "ours:predict_all", "peers:predict_all", 2),
    Row("run", "predicting one file", "ours:predict_one", "peers:predict_one", 3),
    Row(
        "run",
        "LIME of every model, against lime on each",
        "ours:explain_all_with_lime",
        "peers:explain_each_with_lime",
        8,
    ),
    Row("lime", "LIME of one model, against lime", "ours:explain_with_lime", "peers:explain_with_lime", 3),
    Row("gradcam", "Grad-CAM, against tf-explain", "ours:explain_with_gradcam", "peers:explain_with_tf_explain", 8),
    Row("gradcam", "Grad-CAM, against Xplique", "ours:explain_with_gradcam", "peers:explain_with_xplique", 2),
    Row(
        "gradcam",
        "Grad-CAM, against pytorch-grad-cam",
        "ours:explain_with_gradcam",
        "peers:explain_with_pytorch_grad_cam",
        2,
    ),
    Row("chaos", "chaotic evolution", "ours:run_chaotic_evolution", "peers:run_chaotic_evolution", 50),
    Row("dicom", "reading DICOM, first time", "ours:read_dicom", "peers:read_dicom", 1.7),
    Row("dicom", "reading DICOM again", "ours:read_dicom#again", "peers:read_dicom", 20),
]


def run_round(rows: list[Row], directory: Path, interpreters: dict[str, str]) -> dict[str, Measurement]:
    """Measure `rows` once in `directory`, from no cache and no run. `interpreters` maps functions to their Python."""
    for old_directory in [*directory.glob("cache-*"), *directory.glob("run-*")]:
        shutil.rmtree(old_directory)
    # xaimed replaces an output file only if its cache records having written it, and that cache is now gone.
    (directory / "predictions.csv").unlink(missing_ok=True)
    measurements: dict[str, Measurement] = {}
    for row in rows:
        # A group's rows use one cache. For `predict`, the files must be uncached and the members cached.
        cache = directory / f"cache-{row.group}"
        if row.ours == "ours:predict_all":
            for namespace_directory in [*cache.glob("store/pixels-*"), cache / "store" / "readings"]:
                shutil.rmtree(namespace_directory)
        elif row.group == "frozen":
            shutil.rmtree(cache, ignore_errors=True)
        # Otherwise the first implementation would load the page cache for both.
        for path in (directory / ("dicom-files" if row.group == "dicom" else "phantoms")).rglob("*.dcm"):
            path.read_bytes()
        for name in (row.peer, row.ours):
            if name not in measurements:
                with suppress(subprocess.CalledProcessError):  # as when a peer is not installed
                    function = f"benchmarks.{name.partition('#')[0]}"
                    python = interpreters.get(name, sys.executable)
                    measurements[name] = measure_function(function, directory, cache, python)
    return measurements


def format_row(row: Row, rounds: list[dict[str, Measurement]]) -> str:
    """Format `row` from the fastest of `rounds` for each implementation, since other load can only slow it."""
    if failed := [name for name in (row.ours, row.peer) if not all(name in measurements for measurements in rounds)]:
        return f"| {row.title} | not measured: {failed[0]} failed |"
    ours, peer = (
        min((measurements[name] for measurements in rounds), key=lambda m: m.seconds) for name in (row.ours, row.peer)
    )
    ratios = [measurements[row.peer].seconds / measurements[row.ours].seconds for measurements in rounds]
    ratio = f"**{peer.seconds / ours.seconds:.3g}** ({min(ratios):.3g} to {max(ratios):.3g})"
    times, memory = f"{ours.seconds:.3g} | {peer.seconds:.3g}", f"{ours.peak_gb:.1f} | {peer.peak_gb:.1f}"
    agreement = describe_agreement(ours.result, peer.result)
    return f"| {row.title} | {times} | {ratio} | {row.target} | {memory} | {agreement} |"


def main() -> None:
    groups = list(dict.fromkeys(row.group for row in ROWS))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--xplique", metavar="PYTHON", default=sys.executable, help="an interpreter that has xplique")
    parser.add_argument("--torch", metavar="PYTHON", default=sys.executable, help="one that has grad-cam and timm")
    options = parser.parse_args()
    interpreters = {"peers:explain_with_xplique": options.xplique, "peers:explain_with_pytorch_grad_cam": options.torch}

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name) / "work"
        code = f"import pathlib, benchmarks.work as work; work.prepare_files(pathlib.Path({str(directory)!r}))"
        measure_command([sys.executable, "-c", code], Path(name) / "cache")
        if "dicom" in options.only:
            reading.make_files(directory / "dicom-files", work.DICOM_FILES)
        rows = [row for row in ROWS if row.group in options.only]
        rounds = [run_round(rows, directory, interpreters) for _ in range(options.rounds)]
    print("| work | xaimed, s | peer, s | ratio | target | xaimed, GB | peer, GB | results |\n" + "|---" * 8 + "|")
    print(*(format_row(row, rounds) for row in rows), sep="\n")


if __name__ == "__main__":
    main()
