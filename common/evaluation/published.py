"""A paper's numbers beside a run's."""

from pathlib import Path

import pandas as pd

from common.data.plan import PROTOCOLS
from common.runs.directory import RunDirectory
from common.runs.record import PaperRecord


def compare_with_published(run_directory: str | Path) -> pd.DataFrame:
    """Return the published scores of the paper beside those of the run in `run_directory`."""
    run = RunDirectory(run_directory)
    return join_published_scores(run.record["paper"], run.read_table("metrics.csv"))


def join_published_scores(paper: PaperRecord, metrics: pd.DataFrame) -> pd.DataFrame:
    """Join each score that `paper` published with its rows in `metrics`. The papers score single images."""
    table = pd.DataFrame(paper["published"], columns=["model", "metric", "where", "value"])
    table = table.rename(columns={"value": "published"})
    for split, protocol in PROTOCOLS.items():
        measured = metrics[(metrics["split"] == split) & (metrics["level"] == "image")]
        if len(measured):
            title = f"measured, {protocol}"
            names = {"value": title, "low": f"{title} low", "high": f"{title} high"}
            names["majority_baseline"] = f"majority baseline, {protocol}"
            table = table.merge(measured[["model", "metric", *names]].rename(columns=names))
    return table.assign(**{"published on": paper["data"]})
