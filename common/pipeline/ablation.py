"""Training a paper again with some settings changed, on the same folds, and tabulating the scores."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from common.data.plan import PROTOCOLS
from common.evaluation.bootstrap import label_estimate
from common.evaluation.formatting import METRIC_TITLES
from common.evaluation.metrics import compute_baseline_scores, estimate_metrics
from common.pipeline.combining import combine_members, concatenate_results, read_history
from common.pipeline.costs import measure_milliseconds
from common.pipeline.experiment import Experiment
from common.pipeline.members import train_members
from common.runs.results import FINAL, Results


def compare_variants(experiment: Experiment, variants: dict[str, dict[str, Any]], timed: bool = False) -> pd.DataFrame:
    """Train and score variants of a paper on the same folds. One that changes nothing reuses the run's own members.

    Args:
        experiment: The run.
        variants: A label -> the settings that differ.
        timed: Add the time of training and of inference.

    Returns:
        A row for each variant, protocol and model.
    """
    tables, test_folds = [], [fold for fold in experiment.folds if len(fold.test)]
    for label, changes in variants.items():
        paper = experiment.paper.resolve_settings(experiment.paper.get_settings() | changes)
        train_members(variant := replace(experiment, paper=paper, folds=test_folds))
        by_split = [
            [combine_members(variant, fold) for fold in variant.get_test_folds(split)] for split in variant.splits
        ]
        test = [concatenate_results([fold.test for fold in folds if fold.test]) for folds in by_split]
        held_out = [concatenate_results([fold.held_out for fold in folds]) for folds in by_split]
        table = tabulate_scores(test, paper.config.seed)
        table["held-out accuracy"] = [
            results.is_correct(m).mean() for results in held_out for m in _list_models(results)
        ]
        if timed:
            table["training, s per fold"] = read_history(variant).seconds.sum() / len(test_folds)
            table["inference, ms"] = sum(sum(measure_milliseconds(variant, member)) for member in variant.members)
        tables.append(table.assign(variant=label))
    table = pd.concat(tables, ignore_index=True)
    return table[["variant", *table.columns[:-1]]]


def tabulate_scores(splits: Iterable[Results], seed: int) -> pd.DataFrame:
    """Return the scores per image of each model in `splits`, with intervals that are drawn from `seed`."""
    rows = []
    for results in splits:
        protocol = PROTOCOLS[results.split] + (" (leaks)" if results.split == "image" else "")
        baseline = compute_baseline_scores(results)
        for model in _list_models(results):
            by_metric = estimate_metrics(results, model, seed)
            row: dict[str, Any] = {"protocol": protocol, "unit": "image", "model": model}
            row |= label_estimate("accuracy", by_metric["accuracy"]) | {"majority baseline": baseline["accuracy"]}
            for metric in ("precision", "recall", "f1", "mcc"):
                row |= label_estimate(METRIC_TITLES[metric], by_metric[metric])
            rows.append(row)
    return pd.DataFrame(rows)


def _list_models(results: Results) -> list[str]:
    return [model for model in results.probabilities if model != FINAL]
