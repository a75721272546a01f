import subprocess
import sys

import pytest

import xaimed
from tests.data.layouts import write_images
from tests.tiny import run_python
from xaimed.cli import main
from xaimed.options import parse_settings
from xaimed.papers import resolve_paper
from xaimed.training import DEFAULTS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set epoks=3", "Did you mean 'epochs'"),
        ("--set epochs=many", "epochs='many'"),
        ("--set epochs", "KEY=VALUE"),
        ("--members resnet5", "Did you mean 'resnet50'"),
        ("--members tiny-plain,tiny-plain", "Name each member once"),
        ("--members lost.keras", "lost.keras is not a file"),
        ("--study atention", "Did you mean 'attention'"),
        ("--sensitivity 0.9", "needs the diseased classes"),
        ("--diseased lesions", "Did you mean 'lesion'"),
        ("--merge all=atrophy,healthy,lesion", "two classes"),
        ("--folds 50", "Too few subjects"),
        ("--weights nowhere", "No weights for densenet121"),
        ("--config nothing.toml", "nothing.toml"),
        ("--fold 3", "Unrecognized arguments: --fold"),
    ],
)
def test_a_usage_error_is_one_line_and_nothing_is_written(phantoms, tmp_path, capsys, options, message):
    assert main(["train", "ceoe-net", str(phantoms), "--out", str(tmp_path / "run"), *options.split()]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_options_win_over_set_and_set_over_the_config_file(tmp_path):
    (tmp_path / "a.toml").write_text('seed = 1\nepochs = 1\nbatch-size = 1\n[merge]\nIll = ["a", "b"]')
    values = parse_settings({"config": tmp_path / "a.toml", "set": ["seed=2", "epochs=2"], "seed": 3, "folds": None})
    paper = resolve_paper("ceoe-net", values, DEFAULTS["train"])
    assert (paper.batch_size, paper.epochs, paper.config.seed, paper.config.merge) == (1, 2, 3, {"Ill": ["a", "b"]})


def test_help_imports_nothing_heavy_and_reading_data_no_tensorflow(phantoms, tmp_path):
    done = run_python(
        "import contextlib, sys; from xaimed.cli import main\n"
        "with contextlib.suppress(SystemExit): main(['--version'])\n"
        "assert not {'numpy', 'pandas'} & set(sys.modules)\n"
        "assert main(['manifest', sys.argv[1]]) == 0 and main(['audit', sys.argv[1], '--out', sys.argv[2]]) == 0\n"
        "assert 'tensorflow' not in sys.modules",
        phantoms,
        tmp_path,
    )
    assert done.stdout.splitlines()[0] == f"xaimed {xaimed.__version__}"
    assert len(done.stdout.splitlines()) == 1 + 1 + 72


def test_a_users_module_that_hides_ours_is_named(tmp_path):
    (tmp_path / "common.py").write_text("print('executed')")
    command = [sys.executable, "-c", "import xaimed"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.stderr.splitlines()[-1].startswith(f"ImportError: {tmp_path / 'common.py'} hides xaimed's own")
    assert result.stdout == ""


def test_a_redirected_table_is_utf_8_whatever_the_locale(tmp_path, monkeypatch):
    write_images(tmp_path, "轻度/1.png", "正常/2.png")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    result = subprocess.run([sys.executable, "-m", "xaimed", "manifest", tmp_path], capture_output=True, check=True)
    assert ",轻度," in result.stdout.decode("utf-8")
