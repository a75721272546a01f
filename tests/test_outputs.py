"""No write modifies or removes a file of the user's."""

import errno
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xaimed
from common import cache
from common.data.phantoms import write_phantoms
from common.ensembling import storage
from common.ensembling.voting import HardVote
from common.errors import InputError
from common.models.registry import find_backbone
from common.models.weights import save_weights
from common.outputs import write_output_directory, write_output_file
from tests.tiny import QUICK_CEOE, format_arguments
from xaimed.cli import main

STORED_RUN = Path(__file__).with_name("stored_runs") / "format-1" / "ceoe-net"
OUTPUT_NAMES = ["report.html", "metrics.csv", "index.html", "audit.json", "figures/scores.png", "maps/a.npy", "a.txt"]
OUTPUT_KINDS = ["new", "file", "directory", "input", "input file", "parent", "link", "file link", "run", "run file"]
COMMANDS = {
    "manifest": "manifest {data}",
    "predict": "predict {run} {data}",
    "compare": "compare {run} {run}",
    "audit": "audit {data}",
    "evaluate": "evaluate {run} {data}",
    "explain": "explain {run} {data} --model scan-model --limit 1",
    "train": "train ceoe-net {data} --members {backbone} " + " ".join(format_arguments(QUICK_CEOE)),
    "demo": "demo --set members={backbone} " + " ".join(format_arguments(QUICK_CEOE)),
    "download": "download ceoe-net --members tiny-plain",
}


def read_files(directory):
    """Return the content of each file below `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_visible_files(directory):
    """Return the relative paths of the files below `directory` that are not hidden."""
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*") if path.is_file())


def write_files(directory, contents):
    """Write `contents`, bytes by relative path, below `directory`."""
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def write_outputs(path, contents, purpose="test"):
    """Write `contents` to the output directory `path`, as the command `purpose` would."""
    with write_output_directory(path, purpose) as staging_directory:
        write_files(staging_directory, contents)


def get_mode(path):
    """Return the permission bits of `path`."""
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans") / "scans"
    return write_phantoms(directory, subjects_per_class=4, slices=2, size=48, seed=5).parent / "images"


@pytest.mark.parametrize("kind", OUTPUT_KINDS)
@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_loses_a_byte_whatever_its_output_path(command, kind, scans, custom_backbone, tmp_path, no_report):
    random = np.random.default_rng([list(COMMANDS).index(command), OUTPUT_KINDS.index(kind)])
    data, run = shutil.copytree(scans, tmp_path / "study/scans"), shutil.copytree(STORED_RUN, tmp_path / "run")
    write_files(tmp_path / "mine", {name: random.bytes(20) for name in OUTPUT_NAMES})
    (tmp_path / "link").symlink_to(tmp_path / "mine")
    (tmp_path / "link.csv").symlink_to(tmp_path / "mine/metrics.csv")
    output_paths = ["new/out", "mine/metrics.csv", "mine", data, next(data.rglob("*.dcm")), "study", "link", "link.csv"]
    output_path = tmp_path / [*output_paths, run, run / "predictions.csv"][OUTPUT_KINDS.index(kind)]
    before = read_files(tmp_path)

    arguments = COMMANDS[command].format(data=data, run=run, backbone=custom_backbone).split()
    status = main([*arguments, "--out", str(output_path)])

    assert before.items() <= read_files(tmp_path).items()
    assert (tmp_path / "link").is_symlink() and (tmp_path / "link.csv").is_symlink()
    if command != "download":  # it only ever adds to a directory
        assert status == (0 if kind == "new" else 2)


FILES = st.dictionaries(st.sampled_from(OUTPUT_NAMES), st.binary(min_size=1, max_size=4), max_size=4)


@given(st.lists(st.tuples(st.sampled_from(["user", "xaimed", "failure", "other command"]), FILES), max_size=6))
def test_any_sequence_of_writers_keeps_the_users_files_and_one_complete_set_of_outputs(steps):
    with tempfile.TemporaryDirectory() as root:
        directory, user_files, outputs = Path(root, "out"), {}, {"report.html": b"first"}
        write_outputs(directory, outputs)
        for writer, contents in steps:
            if writer == "user":
                contents = {name: b"user's " + content for name, content in contents.items()}
                write_files(directory, contents)
                user_files |= contents
                continue
            purpose = "other" if writer == "other command" else "test"
            with suppress(InputError, ZeroDivisionError):
                with write_output_directory(directory, purpose) as staging_directory:
                    write_files(staging_directory, contents)
                    assert writer != "failure" or 1 / 0
                assert writer == "xaimed"
                outputs = contents
        assert {name: (directory / name).read_bytes() for name in list_visible_files(directory)} == outputs | user_files


def test_a_failure_while_moving_the_outputs_restores_the_old_ones(tmp_path, monkeypatch):
    write_outputs(tmp_path, {"a": b"old", "b": b"old"})
    replace_path = Path.replace

    def fail_on_new_b(source, destination):
        if source.parts[-2:] == ("new", "b"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace_path(source, destination)

    monkeypatch.setattr(Path, "replace", fail_on_new_b)
    with pytest.raises(OSError, match=f"No space left on device: '{tmp_path}'"):
        write_outputs(tmp_path, {"a": b"new", "b": b"new"})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == b"old"
    monkeypatch.undo()
    write_outputs(tmp_path, {"c": b"new"})
    assert list_visible_files(tmp_path) == ["c"]


@pytest.mark.parametrize("write_output", [write_output_directory, write_output_file])
def test_a_second_writer_is_refused(write_output, tmp_path):
    with write_output(tmp_path / "out", "test") as path:
        with pytest.raises(InputError, match="Another process"), write_output(tmp_path / "out", "test"):
            pass
        path.touch()


@pytest.mark.parametrize("command", ["manifest", "audit"])
def test_an_unwritable_output_is_refused_by_name_before_the_work(command, tmp_path, capsys):
    (tmp_path / "file").write_text("mine")
    assert main([command, "missing-data", "--out", str(tmp_path / "file/out")]) == 2
    assert f"Cannot write {tmp_path / 'file/out'}" in capsys.readouterr().err


def test_a_table_is_replaced_only_by_the_same_command_and_keeps_its_mode(scans, tmp_path):
    table = tmp_path / "table.csv"
    assert main(["manifest", str(scans), "--out", str(table)]) == 0
    table.chmod(0o600)
    assert main(["manifest", str(scans / "lesion"), "--out", str(table)]) == 0
    assert get_mode(table) == 0o600 and "healthy" not in table.read_text() and list(tmp_path.iterdir()) == [table]
    assert main(["manifest", str(table), "--out", str(table)]) == 2
    assert main(["compare", str(STORED_RUN), str(STORED_RUN), "--out", str(table)]) == 2
    table.write_text(table.read_text() + "corrected\n")
    assert main(["manifest", str(scans), "--out", str(table)]) == 2
    assert "corrected" in table.read_text()


def test_a_second_audit_leaves_no_stale_file_and_keeps_modes(scans, tmp_path):
    xaimed.audit(scans, out=tmp_path)
    (tmp_path / "groups.csv").chmod(0o600)
    assert (tmp_path / "tables/nearest_neighbour.csv").exists()
    xaimed.audit(scans / "lesion", out=tmp_path)
    assert not (tmp_path / "tables/nearest_neighbour.csv").exists() and get_mode(tmp_path / "groups.csv") == 0o600


def test_a_report_keeps_the_users_files_in_a_run(tmp_path, capsys):
    run = shutil.copytree(STORED_RUN, tmp_path / "run")
    write_files(
        run, {"tables/mine.csv": b"mine", "report.html": b"of an earlier release", "tables/a-with-ids.csv": b"7"}
    )
    assert main(["report", str(run)]) == 0
    assert (run / "tables/mine.csv").read_bytes() == b"mine" and not (run / "tables/a-with-ids.csv").exists()
    (run / "tables/data.tex").write_text("edited for the manuscript")
    assert main(["report", str(run)]) == 2 and "data.tex was edited" in capsys.readouterr().err
    assert (run / "tables/data.tex").read_text() == "edited for the manuscript"


def test_the_python_writers_replace_nothing_of_the_users(tmp_path):
    write_files(tmp_path, {"mine.npz": b"mine", "timm--resnet18.a1_in1k/notes.txt": b"mine"})
    before = read_files(tmp_path)
    with pytest.raises(InputError, match="was not created by"):
        write_phantoms(tmp_path, subjects_per_class=1)
    with pytest.raises(InputError, match="was not written by"):
        storage.save(HardVote(), tmp_path / "mine.npz")
    save_weights(find_backbone("resnet18", prefer_hub=True), tmp_path)
    assert read_files(tmp_path) == before


def test_a_tilde_is_the_home_directory(scans, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    xaimed.audit(scans, out="~/x")
    assert main(["manifest", str(scans), "--out=~/y.csv"]) == 0
    shutil.copytree(STORED_RUN, tmp_path / "home/run")
    assert xaimed.load_run("~/run").classes
    assert {"x/audit.html", "y.csv"} <= set(list_visible_files(tmp_path / "home")) and not (tmp_path / "~").exists()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")
def test_the_cache_is_private_even_if_it_was_not_before(scans, tmp_path, monkeypatch):
    monkeypatch.setenv("XAIMED_CACHE", str(tmp_path))
    cache.get_cache_directory().mkdir(mode=0o755)
    xaimed.manifest(scans)
    paths = [
        cache.get_cache_directory(),
        *cache.get_cache_directory().glob("*/"),
        *cache.get_cache_directory().glob("*/*"),
    ]
    assert len(paths) > 24 and not any(get_mode(path) & 0o077 for path in paths)
