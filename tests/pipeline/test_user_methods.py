"""A user's paper, layer, step and combiner work from a script, and a run refers to them only by name."""

import inspect
import json
import os
import zipfile
from typing import ClassVar

import keras
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import xaimed
from common import components
from common.models.heads import logits
from common.preprocessing.step import Preprocessing
from tests.pipeline.user_method import GatedProbe, GeometricMean, invert_pixels
from tests.tiny import QUICK, run_python
from xaimed.cli import main
from xaimed.papers import resolve_paper
from xaimed.training import DEFAULTS

CALL_MAIN = "import sys; from xaimed.cli import main; print('status', main(sys.argv[1:]))"


@pytest.fixture(scope="module")
def user_options(custom_backbone):
    return QUICK | {"members": custom_backbone}


@pytest.fixture(scope="module")
def user_run(phantoms, user_options, tmp_path_factory):
    table = xaimed.manifest(phantoms)[["path", "label", "subject"]]
    return xaimed.train(GatedProbe, table, out=tmp_path_factory.mktemp("user"), studies="noise", **user_options)


@pytest.fixture
def registry(monkeypatch):
    """Restores the registry after a test that changes it."""
    for name, component in components.COMPONENTS.items():
        monkeypatch.setitem(components.COMPONENTS, name, component)


def test_a_users_paper_gets_a_report_and_reloads_with_its_test_predictions(user_run):
    expected = user_run.predictions.set_index("path").filter(regex="^p_")
    table = xaimed.load_run(user_run.folder).predict(list(expected.index))
    np.testing.assert_allclose(table.filter(regex="^p_"), expected, atol=1e-4)
    page = user_run.report.read_text(encoding="utf-8")
    assert all(text in page for text in ("GatedProbe", "Where the models look", "Robustness to noise", "geometric"))


def test_a_scikit_learn_combiner_predicts_as_scikit_learn_does(user_run):
    held_out, test = (user_run.directory.load_results("subject", part) for part in ("held_out", "test"))
    reference = LogisticRegression(C=10).fit(held_out.probabilities["gated"].astype(float), held_out.y)
    stored = user_run.directory.load_estimator("logistic").predict_proba(test.probabilities["gated"][:, None])
    np.testing.assert_allclose(stored, reference.predict_proba(test.probabilities["gated"]), atol=1e-6)


def test_a_run_holds_names_and_versions_but_no_module_path_or_pickle(user_run):
    versions = {entry["name"]: entry["version"] for entry in user_run.record["components"]}
    assert versions == {"invert_pixels": 1, "ChannelGate": 1, "geometric-mean": 3}
    texts = [json.dumps(user_run.record), zipfile.ZipFile(user_run.folder / "models/gated.keras").read("config.json")]
    for path in user_run.folder.glob("models/*.npz"):
        with np.load(path, allow_pickle=False) as arrays:
            texts += [array.tobytes() for array in arrays.values()]
    assert not [text for text in map(str, texts) if "user_method" in text or "common." in text]


def test_elsewhere_the_missing_name_is_reported_and_scores_can_still_be_compared(user_run, phantoms):
    check = "; assert 'tests.pipeline.user_method' not in sys.modules"
    result = run_python(CALL_MAIN + check, "predict", user_run.folder, phantoms)
    assert "status 2" in result.stdout and "'invert_pixels' is not registered" in result.stderr
    assert "status 0" in run_python(CALL_MAIN + check, "compare", user_run.folder, user_run.folder).stdout


def test_another_version_is_refused_and_other_code_is_reported(user_run, registry, capsys):
    xaimed.register_component(lambda image: image, name="invert_pixels")
    xaimed.load_run(user_run.folder)
    assert "the code of 'invert_pixels' differs" in capsys.readouterr().err
    xaimed.register_component(GeometricMean, name="geometric-mean", version=4)
    with pytest.raises(xaimed.InputError, match="'geometric-mean' must have version=3; got 4"):
        xaimed.load_run(user_run.folder)


def test_an_edited_step_gets_new_features_and_never_reuses_a_run(user_run, phantoms, user_options, registry, tmp_path):
    step = xaimed.register_component(lambda image: 254 - image // 2, name="invert_pixels")
    edited = type("GatedProbe", (GatedProbe,), {"preprocessing": lambda self: step, "__module__": __name__})
    assert xaimed.train(edited, phantoms, dry_run=True, **user_options).images_to_compute.item() == 72
    with pytest.raises(xaimed.InputError, match="finished run with other code"):
        xaimed.train(edited, phantoms, out=user_run.folder, **user_options)
    xaimed.register_component(invert_pixels)
    assert xaimed.train(GatedProbe, phantoms, dry_run=True, **user_options).images_to_compute.item() == 0


class UnregisteredLayer(keras.Layer):
    def call(self, x):
        return x


@pytest.mark.parametrize(
    ("method", "function", "message"),
    [
        ("build_ensembles", lambda *_: {"forest": RandomForestClassifier(2)}, "Tree object, which only pickle"),
        ("build_ensembles", lambda *_: {"svc": LinearSVC()}, "must have predict_proba"),
        ("build_ensembles", lambda *_: {"final": LogisticRegression()}, "would be named 'final'"),
        ("build_ensembles", lambda *_: {"../up": LogisticRegression()}, "plain file name"),
        ("build_ensembles", lambda *_: {}, "no ensembles"),
        ("preprocessing", lambda _: np.flipud, "cannot store flipud"),
        ("preprocessing", lambda _: Preprocessing(kind="absent"), "'absent' is not registered"),
        ("apply_head", lambda _, x, count: logits(UnregisteredLayer()(x[0]), count), "cannot store UnregisteredLayer"),
        ("apply_head", lambda _, x, count: logits(keras.layers.Lambda(lambda v: v)(x[0]), count), "Lambda"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_training(method, function, message, phantoms, user_options, tmp_path):
    paper = type("Variant", (GatedProbe,), {method: function, "__module__": __name__})
    with pytest.raises(xaimed.InputError, match=message):
        xaimed.train(paper, phantoms, out=tmp_path / "run", **user_options)
    assert not (tmp_path / "run").exists()


def test_a_package_provides_a_paper_and_its_components_to_the_command_line(user_run, phantoms, tmp_path):
    (metadata := tmp_path / "gated-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: gated\nVersion: 1\n")
    module = "tests.pipeline.user_method"
    (metadata / "entry_points.txt").write_text(
        f"[xaimed.papers]\ngated-probe = {module}:GatedProbe\n"
        f"[xaimed.components]\ninvert_pixels = {module}:invert_pixels\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", ".")])}
    code = (
        "import sys; from xaimed.cli import main\n"
        "assert main(['predict', *sys.argv[1:]]) == 0\n"
        "assert main(['train', 'gated-probe', sys.argv[2], '--members', 'tiny-plain', '--dry-run']) == 0"
    )
    lines = run_python(code, user_run.folder, phantoms, env=environment).stdout.splitlines()
    assert len(lines) == 1 + 72 + 2 and lines[-1].startswith("gated,")
    assert main(["train", "gated-probe", str(phantoms), "--dry-run"]) == 2


def test_a_dask_worker_receives_components_from_a_script(user_run, phantoms, user_options, tmp_path, no_report):
    source = inspect.getsource(inspect.getmodule(GatedProbe))
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        options = user_options | {"out": str(tmp_path), "scheduler": cluster.scheduler_address}
        run_python(
            f"{source}\nfrom common.pipeline import train\ntrain._write_report = id\n"
            f"xaimed.train(GatedProbe, {str(phantoms)!r}, **{options!r})"
        )
    actual, expected = (run.predictions.filter(regex="^p_") for run in (xaimed.load_run(tmp_path), user_run))
    pd.testing.assert_frame_equal(actual, expected, atol=1e-3)


def test_the_users_value_overrides_the_recipes_then_the_papers_then_the_commands():
    class Layered(GatedProbe):
        defaults: ClassVar = {"seed": 1, "folds": 2, "held_out_fraction": 0.3}
        fast: ClassVar = {"seed": 2, "folds": 3}

    config = resolve_paper(Layered, {"seed": 3}, DEFAULTS["train"]).config
    assert (config.seed, config.folds, config.held_out_fraction, config.calibrate) == (3, 3, 0.3, True)
    paper = resolve_paper(Layered(epochs=7, batch_size=2), {"batch_size": 4}, DEFAULTS["train"])
    assert (paper.epochs, paper.batch_size, paper.config.whole_series) == (7, 4, True)
    assert resolve_paper(Layered, {}, DEFAULTS["reproduce"]).config.folds == 2


@pytest.mark.parametrize(("paper", "message"), [(xaimed.Paper, "must define build_ensembles and"), (3, "subclass")])
def test_something_that_is_not_a_complete_paper_is_refused(paper, message, phantoms):
    with pytest.raises(xaimed.InputError, match=message):
        xaimed.train(paper, phantoms, dry_run=True)
