"""report.html, made from the files of a run alone."""

from collections.abc import Iterator
from pathlib import Path

from common.files import write_csv
from common.report.blocks import Block, Heading, Section, Text
from common.report.page import write_page
from common.report.privacy import WITH_IDS
from common.report.scored import ScoredSplit
from common.report.sections import confounds, data, errors, headline, methods, models, scores
from common.report.stored_run import StoredRun
from common.runs.directory import open_run_directory

OUTPUT_PATTERNS = ("report.html", "metrics.csv", "figures/*", "tables/*")


def write_report(run_directory: str | Path, show_ids: bool = False) -> Path:
    """Write a run's report.html, metrics.csv, figures/ and tables/.

    Args:
        run_directory: A finished run, whose lock the caller holds.
        show_ids: Whether subject ids and paths appear.

    Returns:
        The path of report.html.
    """
    run = StoredRun(run_directory, show_ids)
    paper, command = run.record["paper"], run.record["command"]
    arguments = command if command == "demo" else f"{command} {paper['name']}"
    subtitle = f"Results of xaimed {arguments}, {run.record['settings']['recipe']} recipe"
    with open_run_directory(run.path).replace_files(OUTPUT_PATTERNS, f"tables/*{WITH_IDS}.*") as staging_directory:
        write_csv(run.metrics, staging_directory / "metrics.csv")  # so that the file and the page agree
        write_page(staging_directory / "report.html", paper["title"], subtitle, list(_build_sections(run)))
    return run.path / "report.html"


def _build_sections(run: StoredRun) -> Iterator[Section]:
    main, *secondary_splits = run.splits
    yield Section("Result", list(headline.build_headline_blocks(run)))
    yield Section("Data", list(data.build_data_blocks(run)))
    yield from _build_analyses(run, main)
    subgroups = confounds.build_subgroup_blocks(main, run.manifest)
    yield Section("Age, sex and site", [*subgroups, *confounds.build_covariate_blocks(main, run.manifest)])
    names = sorted(run.sections.keys() - {"ensembles"}, key=lambda name: (name != "maps", name))
    yield from (run.sections[name] for name in names)
    for scored in secondary_splits:
        purpose = "They are for comparison with the paper, and do not hold for a new patient."
        blocks: list[Block] = [Text(f"The same analyses with images split at random. {purpose}")]
        blocks += scored.list_cautions()
        for section in _build_analyses(run, scored):  # each section's title replaces its headings
            blocks += [Heading(section.title), *(block for block in section.blocks if not isinstance(block, Heading))]
        yield Section("Under the papers' protocol", blocks)
    yield Section("Methods", list(methods.build_method_blocks(run)))


def _build_analyses(run: StoredRun, scored: ScoredSplit) -> Iterator[Section]:
    ensemble, best_member = run.record["final"], run.find_best_member(scored.results.split)
    other_ensembles = [m for m in run.record["ensembles"] if m != ensemble and m in scored.results.probabilities]
    yield Section("Members", list(models.build_member_blocks(run, scored)))
    yield Section("Ensembles", list(models.build_ensemble_blocks(run, scored)))
    blocks = [*scores.build_class_blocks(scored, best_member, other_ensembles[:1]), *errors.build_alarm_blocks(scored)]
    yield Section("Classes and errors", [*blocks, *errors.build_error_blocks(scored, run.show_ids)])
    curves = scores.build_curve_blocks(scored, best_member)
    yield Section("Curves", [*curves, *models.build_training_blocks(run, scored)])
