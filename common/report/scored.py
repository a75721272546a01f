"""One split's results as a page shows them. Every table and figure of the papers' protocol is labelled here."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from common.data.plan import PROTOCOLS
from common.evaluation.bootstrap import label_estimate
from common.evaluation.diagnosis import select_positive_classes
from common.evaluation.formatting import get_metric_title, include_if
from common.evaluation.summary import ScoringContext, list_cautions
from common.figures import MUTED
from common.report.blocks import FigureBlock, Note, Table
from common.runs.results import FINAL, Results

BASELINE = "majority baseline"


@dataclass(eq=False)
class ScoredSplit:
    """The test results of one split, with their scores."""

    results: Results
    metrics: pd.DataFrame  # this split's rows of metrics.csv
    context: ScoringContext = field(default_factory=ScoringContext)
    is_secondary: bool = False  # a second split, whose tables and figures are all collapsed

    def __post_init__(self) -> None:
        self.positive_classes = select_positive_classes(self.results.classes, self.context.diseased)
        self.levels, self.main_level = self.results.reported_levels, self.results.reported_levels[0]
        self.is_image_split = self.results.split == "image"
        self.protocol_suffix = include_if(self.is_image_split, f" under the {PROTOCOLS['image']}")  # follows a score

    def list_cautions(self) -> list[Note]:
        """List what a reader must know before trusting the scores."""
        return [Note(text) for text in list_cautions(self.results, self.context)]

    def list_models(self, level: str) -> list[str]:
        """List the models that predict at `level`: members, then ensembles, then `final`."""
        return sorted(self.results.get_level(level).probabilities, key=lambda model: model == FINAL)

    def get_majority_class(self, level: str) -> str:
        """Get the class that the majority baseline predicts at `level`: the first of the most frequent ones."""
        return self.results.classes[np.bincount(self.results.get_level(level).y).argmax()]

    def get_metric_title(self, metric: str) -> str:
        """Get the title of `metric` for this number of classes."""
        return get_metric_title(metric, len(self.results.classes))

    def get_estimate(self, metric: str, level: str, model: str = FINAL) -> pd.Series:
        """Get the value, low, high and majority_baseline of `metric` for `model` at `level`."""
        is_match = (self.metrics[["metric", "level", "model"]] == [metric, level, model]).all(axis=1)
        return self.metrics.loc[is_match, ["value", "low", "high", "majority_baseline"]].iloc[0]

    def tabulate_scores(self, metrics: list[str], level: str) -> pd.DataFrame:
        """Tabulate `metrics` at `level` with their intervals, indexed by model. The majority baseline comes last."""
        rows = self.metrics[self.metrics["level"] == level].set_index(["metric", "model"]).sort_index()
        columns: dict = {}
        for metric in metrics:
            columns |= label_estimate(title := self.get_metric_title(metric), rows.loc[metric])
            columns[title] = pd.Series({**columns[title], BASELINE: rows.loc[metric, "majority_baseline"].iloc[0]})
        return pd.DataFrame(columns).loc[[*self.list_models(level), BASELINE]].rename_axis("model")

    def create_table(self, name: str, caption: str, frame: pd.DataFrame, collapsed: bool = False) -> Table:
        """Create a Table of `frame`, with the protocol in `name` and `caption`. A secondary one is `collapsed`."""
        if any(column.rpartition(" ")[2] == "high" for column in frame.select_dtypes(float)):
            caption += " Small figures are 95% intervals, by subject."
        return Table(*self._add_protocol(name, caption), frame, collapsed or self.is_secondary)

    def create_figure(self, name: str, caption: str, figure: Figure) -> FigureBlock:
        """Create a FigureBlock, with the protocol in `name`, `caption` and `figure`, which may be used on its own."""
        if self.is_image_split:
            figure.suptitle("Papers' protocol: images split at random", x=0.005, ha="left", color=MUTED)
        return FigureBlock(*self._add_protocol(name, caption), figure, self.is_secondary)

    def _add_protocol(self, name: str, caption: str) -> tuple[str, str]:
        if not self.is_image_split:
            return name, caption
        title, _, details = caption.partition(". ")
        return f"papers-protocol-{name}", f"{title.rstrip('.')} ({PROTOCOLS['image']}). {details}".strip()
