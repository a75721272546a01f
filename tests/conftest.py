import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.claims"]

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XAIMED_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def public_data():
    if "XAIMED_TEST_DATA" not in os.environ:
        pytest.skip("needs real images: set XAIMED_TEST_DATA to the directory of public test data")
    return Path(os.environ["XAIMED_TEST_DATA"])


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """The manifest of 24 subjects with three slices each."""
    from common.data.phantoms import write_phantoms

    return write_phantoms(tmp_path_factory.mktemp("data") / "phantoms", subjects_per_class=8, slices=3, size=48)


@pytest.fixture(scope="session")
def custom_backbone(tmp_path_factory):
    """A user's pretrained backbone, as a .keras file."""
    from tests.tiny import build_small_backbone

    path = tmp_path_factory.mktemp("backbone") / "own.keras"
    build_small_backbone().save(path)
    return str(path)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    import xaimed

    return xaimed.demo(tmp_path_factory.mktemp("demo") / "xaimed-demo")


@pytest.fixture
def no_report(monkeypatch):
    """Most of a tiny run's time goes into its figures."""
    monkeypatch.setattr("common.pipeline.train._write_report", lambda experiment: None)
