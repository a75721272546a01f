import errno
import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import xaimed
from common.pipeline import members, preflight, saving
from common.runs.directory import open_run_directory
from tests.tiny import NO_NETWORK, build_small_backbone, format_arguments, run_python
from xaimed.cli import main


def build_arguments(phantoms, out, options):
    return ["train", "ceoe-net", str(phantoms), "--out", str(out), *format_arguments(options)]


def inject_error(monkeypatch, module, name, call, error):
    original, calls = getattr(module, name), []

    def call_or_raise(*arguments):
        calls.append(arguments)
        if len(calls) == call:
            raise error
        return original(*arguments)

    monkeypatch.setattr(module, name, call_or_raise)
    return calls


def test_after_ctrl_c_and_a_full_disk_the_same_command_ends_as_the_uninterrupted_run(
    run, phantoms, options, tmp_path, monkeypatch, no_report, capsys
):
    fits = inject_error(monkeypatch, members, "fit_member", 5, KeyboardInterrupt())
    inject_error(monkeypatch, saving, "compute_file_digest", 2, OSError(errno.ENOSPC, "No space left on device"))
    assert main(build_arguments(phantoms, tmp_path, options)) == 130
    with pytest.raises(xaimed.InputError, match="not finished"):
        xaimed.load_run(tmp_path)
    assert main(build_arguments(phantoms, tmp_path, options)) == 2
    assert "No space left" in capsys.readouterr().err.splitlines()[-1]
    assert main(build_arguments(phantoms, tmp_path, options)) == 0
    assert len(fits) == 6 + 1  # two members on two folds and the refit, and the one that was stopped
    pd.testing.assert_frame_equal(xaimed.load_run(tmp_path).metrics, run.metrics)


def test_a_job_ended_by_its_scheduler_leaves_no_lock_and_resumes_offline(phantoms, frozen_options, tmp_path, no_report):
    uninterrupted = xaimed.train("ceoe-net", phantoms, out=tmp_path / "unbroken", **frozen_options)
    arguments = build_arguments(phantoms, tmp_path / "run", frozen_options)
    with subprocess.Popen([sys.executable, "-m", "xaimed", *arguments], stderr=subprocess.DEVNULL) as job:
        while job.poll() is None and not (tmp_path / "run" / "run.json").exists():
            time.sleep(0.05)
        job.terminate()
    done = run_python(NO_NETWORK + "from xaimed.cli import main; sys.exit(main(sys.argv[1:]))", *arguments)
    assert "Resuming" in done.stderr and "tensorflow" not in done.stderr.lower()
    pd.testing.assert_frame_equal(xaimed.load_run(tmp_path / "run").metrics, uninterrupted.metrics)


@pytest.mark.slow
def test_the_demo_killed_twenty_times_gives_the_uninterrupted_runs_metrics(tmp_path):
    demo = [sys.executable, "-m", "xaimed", "demo", "--out"]
    started = time.perf_counter()
    subprocess.run([*demo, tmp_path / "unbroken"], check=True)
    # Short enough that twenty attempts seldom finish it, and long enough that they get past the imports.
    longest = (time.perf_counter() - started) / 4
    for seconds in np.random.default_rng(0).uniform(0, longest, 20):
        with subprocess.Popen([*demo, tmp_path / "killed"]) as job:
            time.sleep(seconds)
            assert job.poll() in (None, 0)
            job.kill()
    subprocess.run([*demo, tmp_path / "killed"], check=True)
    assert (tmp_path / "killed" / "metrics.csv").read_text() == (tmp_path / "unbroken" / "metrics.csv").read_text()


def test_a_finished_run_is_never_overwritten(run, phantoms, new_phantoms, options):
    before = (run.folder / "predictions.csv").stat().st_mtime_ns
    with pytest.raises(xaimed.InputError, match="finished run with other seed"):
        xaimed.train("ceoe-net", phantoms, out=run.folder, seed=1, **options)
    with pytest.raises(xaimed.InputError, match="finished run with other data"):
        xaimed.train("ceoe-net", new_phantoms, out=run.folder, **options)
    with pytest.raises(xaimed.InputError, match="would replace or contain the input"):
        xaimed.evaluate(run, new_phantoms, run.folder)
    assert (run.folder / "predictions.csv").stat().st_mtime_ns == before


def test_changed_weights_are_never_mixed_into_a_stopped_run(phantoms, frozen_options, tmp_path, monkeypatch):
    options = frozen_options | {"members": tmp_path / "own.keras"}
    inject_error(monkeypatch, members, "fit_member", 1, KeyboardInterrupt())
    build_small_backbone(0).save(options["members"])
    assert main(build_arguments(phantoms, tmp_path / "run", options)) == 130
    build_small_backbone(1).save(options["members"])
    with pytest.raises(xaimed.InputError, match="unfinished run with other weights"):
        xaimed.train("ceoe-net", phantoms, out=tmp_path / "run", **options)


def test_a_directory_in_use_or_with_other_files_is_refused(phantoms, frozen_options, tmp_path):
    with open_run_directory(tmp_path).lock(), pytest.raises(xaimed.InputError, match="Another process"):
        xaimed.train("ceoe-net", phantoms, out=tmp_path, **frozen_options)
    (tmp_path / "thesis.docx").write_text("mine")
    with pytest.raises(xaimed.InputError, match="was not created by"):
        xaimed.train("ceoe-net", phantoms, out=tmp_path, **frozen_options)


def test_a_failing_report_does_not_cost_the_models(phantoms, frozen_options, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("common.pipeline.train.list_report_studies", lambda experiment: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        xaimed.train("ceoe-net", phantoms, out=tmp_path, **frozen_options)
    assert "are saved" in capsys.readouterr().err
    assert len(xaimed.load_run(tmp_path).predict(phantoms)) == 72


def test_a_disk_that_is_too_small_stops_the_run_before_it_starts(phantoms, frozen_options, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(preflight.shutil, "disk_usage", lambda path: usage)
    with pytest.raises(xaimed.InputError, match="MB free"):
        xaimed.train("ceoe-net", phantoms, out=tmp_path / "run", **frozen_options)
    assert not (tmp_path / "run").exists()


def test_a_dry_run_forecasts_and_writes_nothing(phantoms, options, tmp_path):
    forecast = xaimed.train(
        "ceoe-net", phantoms, out=tmp_path / "run", dry_run=True, gamma=0.9, **options | {"epochs": 9999}
    )
    assert forecast.set_index("member").images_to_compute.to_dict() == {"tiny-plain": 0, "own": 72}
    assert (forecast.training_minutes_at_most > 0).all() and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 99}, "format 99.*Upgrade"), ({"classes": ["a", "b", "c"]}, "not as its run")]
)
def test_a_newer_or_altered_record_is_refused(run, tmp_path, change, message):
    (tmp_path / "run.json").write_text(json.dumps(json.loads((run.folder / "run.json").read_text()) | change))
    with pytest.raises(xaimed.InputError, match=message):
        xaimed.load_run(tmp_path)
