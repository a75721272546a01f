"""The errors of `final`: missed disease, false alarms, and the members that classified them correctly."""

from collections.abc import Iterator

import numpy as np

from common.console import format_count
from common.evaluation import mistakes
from common.evaluation.classes import tabulate_alarms
from common.evaluation.formatting import include_if, join_names
from common.evaluation.metrics import predict_majority_class
from common.evaluation.summary import describe_thresholds
from common.report.blocks import Block, Heading, Note, Text
from common.report.privacy import WITH_IDS
from common.report.scored import BASELINE, ScoredSplit
from common.runs.results import FINAL

MAX_ERROR_TYPES, MAX_ERROR_INSTANCES = 10, 25


def build_alarm_blocks(scored: ScoredSplit) -> Iterator[Block]:
    """Yield the sensitivity and false-alarm rate of each decision rule, if `scored` has a positive class."""
    if not scored.positive_classes:
        return
    yield Heading("Missed disease and false alarms")
    for text, is_caution in describe_thresholds(scored.results, scored.context):
        yield Note(text) if is_caution else Text(text)
    definition = f"An alarm is a prediction of {join_names(scored.positive_classes, 'or')}."
    for level in scored.levels:
        cases = scored.results.get_level(level)
        rules = {"likeliest class": cases.get_predictions(FINAL)}
        if cases.decisions is not None:
            rules["sensitivity threshold"] = cases.decisions
        rules[BASELINE] = predict_majority_class(cases).argmax(axis=1)
        caption = f"Missed disease and false alarms of the final model, per {level}. {definition}"
        table = tabulate_alarms(cases, rules, scored.positive_classes)
        table.loc[table["rule"] == BASELINE, table.columns.str.endswith((" low", " high"))] = np.nan  # a fixed rule
        yield scored.create_table(f"alarms-per-{level}", caption, table, collapsed=level != scored.main_level)


def build_error_blocks(scored: ScoredSplit, show_ids: bool) -> Iterator[Block]:
    """Yield the analyses of the misclassified images of `scored`. Their paths and subjects need `show_ids`."""
    results, diseased = scored.results, scored.positive_classes
    if (instances := mistakes.list_error_instances(results, FINAL)).empty:
        return
    if not scored.is_secondary:
        yield Heading("Errors")
        yield Text(
            f"The final model is wrong on {len(instances):,} of "
            f"{format_count(len(results.y), 'image')}{scored.protocol_suffix}. At least one member was right on "
            f"{(instances['share of members'] > 0).sum():,} of those. Only the true label tells which member, so "
            "this is not a gain that a model can have, and the best members below are chosen in hindsight."
        )
    patterns = mistakes.tabulate_error_patterns(results, FINAL, diseased)
    limit = include_if(len(patterns) > MAX_ERROR_TYPES, f" Only the {MAX_ERROR_TYPES} most frequent are listed.")
    caption = f"Types of error per image, and the members that do best on each.{limit}"
    yield scored.create_table("error-patterns", caption, patterns.head(MAX_ERROR_TYPES))

    table = mistakes.rescue_table(results, FINAL).head(MAX_ERROR_TYPES)
    table.loc["any", "any", len(instances)] = mistakes.score_members_on_errors(results, FINAL)["accuracy"]
    caption = f"Which member rescues which error. Each member's accuracy on the images that final gets wrong.{limit}"
    yield scored.create_table("rescues", caption, table, collapsed=True)

    if diseased and (patterns["effect"] == "missed disease").any():
        true_classes, predicted_classes = diseased, [name for name in results.classes if name not in diseased]
        definition = f"the images of {join_names(diseased, 'or')} that were taken for healthy"
    else:
        true_classes, predicted_classes = ([patterns[column].iloc[0]] for column in mistakes.ERROR_TYPE_COLUMNS)
        definition = f"the most frequent type: {true_classes[0]} taken for {predicted_classes[0]}"
    caption = f"Each member on the critical errors, per image. These are {definition}."
    table = mistakes.score_members_on_errors(results, FINAL, true_classes, predicted_classes)
    yield scored.create_table("critical-errors", caption, table, collapsed=True)

    table, name = instances.head(MAX_ERROR_INSTANCES), "error-instances"
    if show_ids:
        table, name = results.rows[["path", "frame", "subject"]].join(table, how="right"), name + WITH_IDS
    advice = "Such an image may have a wrong label, or be a slice or frame that does not show what its label names."
    caption = f"The most confident errors, per image. At most {MAX_ERROR_INSTANCES} are listed. {advice}"
    yield scored.create_table(name, caption, table, collapsed=True)
