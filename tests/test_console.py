import time

from common import console


def test_progress_in_a_log_consists_of_complete_lines(capsys, monkeypatch):
    monkeypatch.setattr(console, "LOG_INTERVAL_SECONDS", 0.001)
    for _ in console.track_progress(range(3), "Reading"):
        time.sleep(0.02)
    log = capsys.readouterr().err
    assert log.startswith("Reading: 1 of 3, ") and "\r" not in log
    assert all(line.endswith(" left\n") for line in log.splitlines(keepends=True))


def test_a_short_job_logs_no_progress(capsys):
    assert list(console.track_progress(range(3), "Reading")) == [0, 1, 2]
    assert capsys.readouterr().err == ""
