import pytest

import xaimed
from common.data.phantoms import write_phantoms
from tests.tiny import QUICK_CEOE


@pytest.fixture(scope="session")
def options(custom_backbone):
    """Those of `run`: a member that trains from scratch beside a frozen one, cross-validated."""
    return QUICK_CEOE | {"members": f"tiny-plain,{custom_backbone}", "folds": 2}


@pytest.fixture(scope="session")
def run(phantoms, options, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    return xaimed.train("ceoe-net", phantoms, out=out, **options)


@pytest.fixture(scope="session")
def frozen_options(custom_backbone):
    """The options of the quickest run there is."""
    return QUICK_CEOE | {"members": custom_backbone}


@pytest.fixture(scope="session")
def new_phantoms(tmp_path_factory):
    return write_phantoms(
        tmp_path_factory.mktemp("data") / "strangers", subjects_per_class=3, slices=3, size=48, seed=1
    )
