"""pytest's options for checking the papers' accuracies, and its summary of which published claims were checked."""

import pytest


def pytest_addoption(parser):
    group = parser.getgroup("published", "checking the papers' published accuracies")
    group.addoption("--paper-run", action="append", default=[], metavar="RUN", help="a finished `xaimed reproduce` run")
    group.addoption(
        "--paper-data", action="append", default=[], metavar="PAPER=DATA", help="reproduce PAPER on DATA first"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (claim := item.get_closest_marker("claim")) and (report.when == "call" or not report.passed):
        report.claim = claim.args[0]
    return report


def pytest_terminal_summary(terminalreporter):
    verdicts = {}
    for outcome, verdict in {
        "passed": "checked",
        "skipped": "NOT CHECKED",
        "error": "FAILED",
        "failed": "FAILED",
    }.items():
        for report in terminalreporter.stats.get(outcome, []):
            if claim := getattr(report, "claim", None):
                reason = f" ({report.longrepr[2].removeprefix('Skipped: ')})" if report.skipped else ""
                verdicts[claim] = f"{verdict}: {claim}{reason}"
    if verdicts:
        terminalreporter.section("published claims")
        for claim in sorted(verdicts):
            terminalreporter.line(verdicts[claim])
