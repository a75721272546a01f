"""A methods paragraph for a manuscript, and all that is needed to repeat the run."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from common.console import format_count
from common.evaluation.bootstrap import RESAMPLE_COUNT
from common.evaluation.formatting import include_if, join_names, terminate_sentence
from common.report.blocks import Block, Bullets, Heading, Table, Text
from common.report.privacy import HIDDEN, LOCATION_SETTINGS
from common.report.scored import ScoredSplit
from common.report.sections.data import SUBJECT_SOURCES, count_left_out, describe_size
from common.report.sections.models import describe_final_steps
from common.report.stored_run import StoredRun

_SCHEDULE = {"epochs": "up to {} epochs", "batch_size": "batches of {}", "learning_rate": "a learning rate of {}"}


def build_method_blocks(run: StoredRun) -> Iterator[Block]:
    """Yield the methods paragraph of `run`, its departures from the paper, its citations and its settings."""
    record = run.record
    yield Text(compose_methods_paragraph(run))
    yield Heading("Departures from the paper")
    departures = [run.redact_text(departure) for departure in record["departures"]]
    yield Bullets(departures) if departures else Text("The run records none.")
    yield Heading("To cite")
    source = record["data"]["source"] or {}
    yield Bullets([text for text in (record["paper"]["citation"], source.get("citation")) if text])
    yield Heading("To repeat the run")
    settings = dict(record["reading"] | record["settings"], seed=record["seed"], preprocessing=record["preprocessing"])
    versions = {"xaimed": record["xaimed"], **record["libraries"]}
    for name, caption, titles, values in (
        ("settings", "Settings.", ["setting", "value"], settings),
        ("weights", "Where the weights came from.", ["backbone", "source"], record["weights"]),
        ("libraries", "Software versions.", ["library", "version"], versions),
    ):
        if values:
            rows = [_format_setting(run, key, value) for key, value in _flatten_settings(values)]
            yield Table(name, caption, pd.DataFrame(rows, columns=titles), collapsed=True)


def compose_methods_paragraph(run: StoredRun) -> str:
    """Compose a methods paragraph from the record and the manifest of `run`."""
    record, main = run.record, run.splits[0]
    settings, source = record["settings"], record["data"]["source"] or {}
    origin = "generated phantoms" if record["data"]["synthetic"] else source.get("title")
    classes = f"{format_count(len(record['classes']), 'class')} ({join_names(record['classes'])})"
    left_out = [f"{files:,} ({reason})" for reason, files in count_left_out(run).to_numpy()]
    schedule = [text.format(settings[key]) for key, text in _SCHEDULE.items() if settings.get(key)]
    size = describe_size(run.manifest, main.context)
    sentences = [
        f"We used {include_if(origin, f'{origin}: ')}{size}, in {classes}.",
        *(f"The class {name} merged {join_names(labels)}." for name, labels in record["reading"]["merge"].items()),
        SUBJECT_SOURCES[record["data"]["subject_source"]],
        f"Files left out, by reason: {join_names(left_out)}." if left_out else "No file was left out.",
        f"Images were resized to {settings['image_size']} pixels a side.",
        *map(run.redact_text, record["method"]),
        *describe_final_steps(run),
        f"Training used {join_names(schedule)}." if schedule else "",
        *(_describe_split(run, scored) for scored in run.splits),
        include_if(main.results.rows["fold"].nunique() > 1, "The folds' test predictions were pooled and scored once."),
        "No model was fitted or chosen on the rows that test it.",
        f"The unit of the main scores was the {main.main_level}.",
        f"The positive class was {join_names(main.positive_classes, 'or')}." if main.positive_classes else "",
        "Intervals are 95% intervals with the subject as the sampling unit; they do not cover the randomness of "
        "training. Those of proportions and of the Brier score are Clopper-Pearson intervals, extended to clustered "
        "images by matching moments. Those of other scores and of paired differences "
        f"are percentiles of {RESAMPLE_COUNT:,} Bayesian bootstrap resamples, with an unfavourable pseudo-subject "
        "added for the lower bound and a favourable one for the upper bound.",
        f"The analysis was run with xaimed {record['xaimed']} (recipe {settings['recipe']}, seed {record['seed']}).",
        source.get("acknowledgement") or "",
    ]
    return " ".join(terminate_sentence(text) for text in sentences if text)


def _describe_split(run: StoredRun, scored: ScoredSplit) -> str:
    fold_roles = run.manifest.filter(regex=rf"^{scored.results.split}_fold_[1-9]")
    fractions = fold_roles.stack().value_counts(normalize=True).reindex(["fit", "held_out", "test"], fill_value=0)
    design = (
        f"into {fold_roles.shape[1]} folds for cross-validation, each with" if fold_roles.shape[1] > 1 else "once, with"
    )
    parts = "{:.0%} of the images for fitting, {:.0%} held out and {:.0%} for testing".format(*fractions)
    if scored.is_image_split:
        return f"Under the papers' protocol, images were split without regard to subject {design} {parts}."
    return f"The data was split by subject {design} {parts}."


def _format_setting(run: StoredRun, key: str, value: str) -> tuple[str, str]:
    is_private = key.rpartition(".")[2] in LOCATION_SETTINGS and value != "none" and not run.show_ids
    return run.redact_text(key), HIDDEN if is_private else run.redact_text(value)


def _flatten_settings(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield f"{prefix}{key}", ", ".join(map(str, value)) if isinstance(value, list) else str(value)
