import doctest
import importlib
import inspect
import re
import shlex
from pathlib import Path

import pytest

import xaimed
from common.config import Config
from common.models.registry import BACKBONES
from common.paper import Paper
from tests.tiny import QUICK
from xaimed.papers import PAPERS, resolve_paper
from xaimed.parser import build_parser

ROOT = Path(__file__).parents[1]
SOURCE_PATHS = [path for name in ("xaimed", "common", "alz_xai", "gi_xai") for path in (ROOT / name).rglob("*.py")]
EXAMPLE_PATHS = sorted(path for path in SOURCE_PATHS if ">>>" in path.read_text(encoding="utf-8"))


def read_page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def extract_python_blocks(name):
    return re.findall(r"```python\n(.*?)```", read_page(name), re.DOTALL)


@pytest.mark.parametrize(
    ("name", "assertion"),
    [
        ("python", "result.maps.shape == (3, 96, 96)"),
        ("explanations", "result.maps.shape == (1, 64, 64) and result.maps.any()"),
        ("scans", "len(contributions) == len(maps) == 6 and not unfamiliar.any()"),
        ("your-own-method", "len(run.predict(table, per='scan')) == 60 and run.report.is_file()"),
        ("ensembles", "combiner.weights_.shape == (3,)"),
    ],
)
def test_a_pages_python_runs_beside_the_demo(name, assertion, demo, monkeypatch):
    monkeypatch.chdir(demo.folder.parent)
    names = {"__name__": "__main__"}
    exec("\n".join(extract_python_blocks(name)), names)
    assert eval(assertion, names)


def test_the_commands_in_the_docs_use_real_options():
    text = "".join(path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    commands = re.findall(r"^xaimed ([^\[\n]+)$", "".join(text.split("```")[1::2]), re.MULTILINE)
    assert len(commands) > 15
    for command in commands:
        assert build_parser().parse_args(shlex.split(command, comments=True)).command == command.split()[0]


def test_a_paper_added_to_the_registry_trains_by_name(phantoms, custom_backbone, monkeypatch):
    monkeypatch.setitem(PAPERS, "gated-probe", "tests.pipeline.user_method:GatedProbe")
    assert (
        xaimed.train("gated-probe", phantoms, members=custom_backbone, dry_run=True, **QUICK).member.item() == "gated"
    )


@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: str(path.relative_to(ROOT)))
def test_the_examples_in_docstrings_run_beside_the_demo(path, demo, monkeypatch):
    monkeypatch.chdir(demo.folder.parent)
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    assert doctest.testmod(module, optionflags=doctest.NORMALIZE_WHITESPACE).failed == 0


@pytest.mark.parametrize("name", sorted(set(xaimed.__all__) - {"__version__", "InputError"}))
def test_the_python_api_has_examples(name):
    assert ">>>" in inspect.getdoc(getattr(xaimed, name))


@pytest.mark.parametrize("paper", PAPERS)
def test_every_setting_study_and_backbone_is_documented(paper):
    instance = resolve_paper(paper, {}, {})
    shared = {*Config.model_fields, *Paper.model_fields, *(backbone.name for backbone in BACKBONES)} - {"config"}
    specific = {*type(instance).model_fields, *instance.own_studies} - shared - {"config"}
    assert [name for name in shared if f"`{name}`" not in read_page("settings")] == []
    assert [name for name in specific if f"`{name}`" not in read_page(paper)] == []


def test_links_between_the_pages_resolve():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", path.read_text(encoding="utf-8")):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"
