"""The page of `xaimed evaluate`: a finished run, scored on other data."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from common.evaluation.summary import ScoringContext
from common.report.blocks import Headline, Note, Section, Text
from common.report.page import write_page
from common.report.privacy import hide_locations
from common.report.scored import ScoredSplit
from common.report.sections import confounds, data, errors, headline, scores
from common.runs.results import Results


def write_evaluation(
    results: Results, metrics: pd.DataFrame, output_directory: Path, context: ScoringContext, notes: Sequence[str] = ()
) -> Path:
    """Write the report of an external validation.

    Args:
        results: The run's predictions on the new data.
        metrics: Their scores, from `tabulate_metrics`.
        output_directory: Receives report.html, figures/ and tables/.
        context: The scoring context.
        notes: Warnings to show under the headline.

    Returns:
        The path of report.html.
    """
    scored = ScoredSplit(results, metrics, context)
    outcome = Text(f"On the new data, {headline.describe_outcome(scored)} Nothing was fitted to this data.")
    warnings = [*(Note(hide_locations(note)) for note in notes), *scored.list_cautions()]
    cards = Headline(headline.build_score_cards(scored))
    sections = [
        Section("Result", [cards, outcome, *warnings, headline.draw_scores([scored])]),
        Section("Data", [data.build_class_count_table(results.rows)]),
        Section("Scores", list(scores.build_score_tables(scored))),
        Section("Classes", [*scores.build_class_blocks(scored, None, []), *errors.build_alarm_blocks(scored)]),
        Section("Curves", list(scores.build_curve_blocks(scored, None))),
        Section("Age, sex and site", list(confounds.build_subgroup_blocks(scored, results.rows))),
    ]
    subtitle = f"A finished run, scored on {data.describe_size(results.rows, context)}"
    return write_page(output_directory / "report.html", "External validation", subtitle, sections)
