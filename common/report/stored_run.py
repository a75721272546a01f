"""A run directory, with what its report derives from the files."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from common.evaluation.metrics import compute_scores, tabulate_metrics
from common.evaluation.summary import ScoringContext
from common.files import report_damaged_file
from common.report import privacy
from common.report.blocks import Section
from common.report.scored import ScoredSplit
from common.runs.directory import RunDirectory
from common.runs.results import Results


class StoredRun(RunDirectory):
    """The run at `path`, as a report shows it: with subject ids and paths only if `show_ids`."""

    def __init__(self, path: str | Path, show_ids: bool = False) -> None:
        super().__init__(path)
        self.show_ids = show_ids

    @cached_property
    def splits(self) -> list[ScoredSplit]:
        """Each split's test results with their scores, the main split first."""
        context = ScoringContext.from_run(self.record, self.manifest)
        return [
            ScoredSplit(results, tabulate_metrics(results, context.seed, context.diseased), context, index > 0)
            for index, results in enumerate(map(self.load_results, self.split_names))
        ]

    @property
    def metrics(self) -> pd.DataFrame:
        """The content of metrics.csv, computed from the stored test results."""
        return pd.concat([scored.metrics for scored in self.splits], ignore_index=True)

    @cached_property
    def held_out(self) -> dict[str, Results]:
        """Each split's held-out results."""
        return {split: self.load_results(split, "held_out") for split in self.split_names}

    @cached_property
    def costs(self) -> pd.DataFrame:
        """The size and time of each member."""
        return self.read_table("results/costs.csv").set_index("member")

    @cached_property
    def sections(self) -> dict[str, Section]:
        """The sections that the studies stored, by name."""
        sections = {}
        for name, directory in self.list_sections().items():
            with report_damaged_file(directory):
                section = Section.load(directory)
            sections[name] = section if self.show_ids else privacy.anonymise_section(section, self._locations)
        return sections

    def find_best_member(self, split: str) -> str:
        """Find the member that is most accurate on the held-out rows of `split`. It has no effect on `final`."""
        held_out = self.held_out[split]
        scores = {member: compute_scores(held_out.y, held_out.probabilities[member]) for member in held_out.members}
        return max(scores, key=lambda member: (scores[member]["accuracy"], -scores[member]["brier"]))

    def redact_text(self, text: str) -> str:
        """Return `text` from run.json with its paths hidden, unless ids are shown."""
        return text if self.show_ids else privacy.hide_locations(text, self._locations)

    @cached_property
    def _locations(self) -> list[str]:
        values = _iterate_values([self.record["settings"], self.record["reading"], self.record["weights"]])
        return [value for value in values if privacy.is_location(value) and value not in self.record["classes"]]


def _iterate_values(nested: Any) -> Iterator[Any]:
    if isinstance(nested, dict | list):
        for part in nested.values() if isinstance(nested, dict) else nested:
            yield from _iterate_values(part)
    else:
        yield nested
