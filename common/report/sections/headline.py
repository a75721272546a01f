"""The result and the protocol behind it, in plain words."""

from collections.abc import Iterator

import numpy as np

from common.console import format_count
from common.evaluation.compare import compute_paired_differences
from common.evaluation.formatting import METRIC_TITLES, format_estimate, format_interval, join_names, terminate_sentence
from common.evaluation.published import join_published_scores
from common.evaluation.summary import compare_with_majority
from common.figures import truncate_name
from common.report.blocks import Block, FigureBlock, Headline, Note, Table, Text
from common.report.plots import plot_scores
from common.report.scored import ScoredSplit
from common.report.stored_run import StoredRun
from common.runs.results import FINAL

Card = tuple[str, str, str]


def build_headline_blocks(run: StoredRun) -> Iterator[Block]:
    """Yield the main scores of `run`, its protocol and its cautions, and the published scores if it reproduces them."""
    main, is_reproduction = run.splits[0], run.record["command"] == "reproduce"
    cards = [*build_score_cards(main), *(build_score_cards(scored)[0] for scored in run.splits[1:])]
    yield Headline([*cards, *(_build_published_cards(run) if is_reproduction else [])])
    if main.is_image_split:
        yield Text(f"With images split at random, as in the papers, {describe_outcome(main)}")
    else:
        units = "subjects" if main.context.has_subject_ids else "image groups"
        yield Text(f"On {units} that it had never seen, {describe_outcome(main)}")
        yield Text(f"{_describe_split(run, units)} No model was fitted, tuned or chosen on the {units} that test it.")
    if "scan" in main.levels and "scan-model" in main.results.scan_probabilities:
        yield _compare_with_scan_model(main)
    if count := len(run.record["departures"]):
        yield Text(f"This run differs from the paper's method: Methods lists {format_count(count, 'departure')}.")
    yield from (Note(_describe_leak(run, scored)) for scored in run.splits if scored.is_image_split)
    yield from main.list_cautions()
    yield draw_scores(run.splits)
    if is_reproduction:
        yield from _build_published_tables(run)


def draw_scores(splits: list[ScoredSplit]) -> FigureBlock:
    """Draw every model's accuracy and AUC under each of `splits`."""
    caption = "Every model's result. Lines are 95% intervals, by subject. Dotted lines mark the majority baseline."
    return FigureBlock("scores", caption, plot_scores(splits))


def build_score_cards(scored: ScoredSplit) -> list[Card]:
    """Build the cards of `final` in `scored`: accuracy, then AUC, sensitivity and specificity where defined."""
    level, test_set, cards = scored.main_level, scored.context.describe_test_set(scored.results), []
    baseline_title = f"always predicting {truncate_name(scored.get_majority_class(level))} scores"
    titles = {"accuracy": f"accuracy {test_set}", "auc": f"{scored.get_metric_title('auc')} {test_set}"}
    if names := scored.positive_classes:
        disease = join_names(names, "or") if len(names) <= 2 else f"any of {len(names)} diseased classes"
        titles |= {name: f"{name} for {disease}{scored.protocol_suffix}" for name in ("sensitivity", "specificity")}
    for metric, title in titles.items():
        estimate, number_format = scored.get_estimate(metric, level), ".3f" if metric == "auc" else ".1%"
        if np.isfinite(estimate["value"]):
            value, baseline = (format(estimate[name], number_format) for name in ("value", "majority_baseline"))
            detail = f"Per {level}; {format_interval(estimate, number_format)}; {baseline_title} {baseline}"
            cards.append((title[0].upper() + title[1:], value, detail))
    return cards


def describe_outcome(scored: ScoredSplit) -> str:
    """Describe the accuracy of `final` in `scored`, as the end of a sentence, and compare it with the baseline."""
    cases, accuracy = scored.results.get_level(level := scored.main_level), scored.get_estimate("accuracy", level)
    return (
        f"the final model gave the right class for {cases.is_correct(FINAL).sum():,} of "
        f"{format_count(len(cases.y), level)} ({accuracy['value']:.1%}) from "
        f"{scored.context.format_subject_count(cases.rows)}. "
        + compare_with_majority(accuracy["low"], accuracy["majority_baseline"])
    )


def _compare_with_scan_model(scored: ScoredSplit) -> Text | Note:
    """State what the networks add to the scan model, which is a caution unless the gain excludes zero."""
    gain = compute_paired_differences(scored.results.per_scan, FINAL, "scan-model", scored.context.seed).loc["accuracy"]
    text = (
        "Per scan, the final model blends the networks with scan-model, a linear model on pixel histograms. Alone, "
        f"scan-model has an accuracy of {format_estimate(scored.get_estimate('accuracy', 'scan', 'scan-model'))}"
        f"{scored.protocol_suffix}. The final model differs from that by {100 * gain['difference']:+.1f} percentage "
        f"points ({format_interval(100 * gain, '+.1f')})"
    )
    return Text(f"{text}.") if gain["low"] > 0 else Note(f"{text}, so the networks are not shown to add accuracy.")


def _describe_split(run: StoredRun, units: str) -> str:
    if (count := run.splits[0].results.rows["fold"].nunique()) > 1:
        return (
            f"The {units} were split into {count} folds, and each was tested once, by models trained on the others. "
            f"The saved model was then trained in the same way with all {units}, so it has no test score of its own."
        )
    return f"The {units} were split once into a training, a held-out and a test part, with none in two."


def _describe_leak(run: StoredRun, scored: ScoredSplit) -> str:
    subjects, fold_roles = run.manifest["subject"], run.manifest.filter(regex=r"^image_fold_[1-9]")
    is_leaked = np.concatenate([subjects[r == "test"].isin(subjects[r == "fit"]) for _, r in fold_roles.items()])
    if not is_leaked.any():
        return (
            "The papers' protocol splits images at random. Here no test image is known to share its "
            "subject with training, but frames of one patient that nothing links may still be on both sides."
        )
    hint = "Run with --split subject for numbers that do."
    if scored.is_secondary:
        hint = "Numbers from that protocol are labelled so wherever they appear; all others keep subjects apart."
    return (
        f"The papers' protocol splits images at random, so {is_leaked.mean():.0%} of its test images came from "
        "a subject who was also in training. A model can score well there by recognising the subject. Those "
        f"numbers, per image or per scan, do not hold for a new patient. {hint}"
    )


def _build_published_cards(run: StoredRun) -> list[Card]:
    paper = run.record["paper"]
    claims = [c for c in paper["published"] if c["metric"] == "accuracy" and c["model"] in (FINAL, run.record["final"])]
    detail = f"Measured by the authors on {paper['data']}"
    return [("Published accuracy", f"{claim['value']:.1%}", detail) for claim in claims[:1]]


def _build_published_tables(run: StoredRun) -> Iterator[Block]:
    paper = run.record["paper"]
    table = join_published_scores(paper, run.metrics).drop(columns="published on")
    table["metric"] = table["metric"].map(METRIC_TITLES)
    is_final = table["model"].isin([FINAL, run.record["final"]])
    source = terminate_sentence(f"The published numbers were measured by the paper's authors on {paper['data']}")
    caveat = f"{source} They can be compared only with the papers' protocol, and only if this run's data is the same."
    caveat += " Small figures are 95% intervals, by subject."
    if is_final.any():
        yield Table("published", f"Published against measured, per image. {caveat}", table[is_final])
    if not is_final.all():
        caption = f"Published against measured for the other models, per image. {caveat}"
        yield Table("published-others", caption, table[~is_final], collapsed=True)
