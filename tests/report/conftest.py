import pytest

from common.report.run_page import write_report
from tests.report.stored_runs import SEPARATIONS, SPECIAL_CLASS_NAMES, write_run


@pytest.fixture(scope="session")
def reproduced_run(tmp_path_factory):
    """A run under both splits, with its report."""
    return write_report(write_run(tmp_path_factory.mktemp("reproduced_run"))).parent


@pytest.fixture(scope="session")
def special_names_run(tmp_path_factory):
    """A run with seven members and eight classes whose names hold special characters, with its report."""
    separations = SEPARATIONS | dict.fromkeys(["efficientnetb0", "mobilenetv2", "densenet201", "vit-b16"], 1.0)
    return write_report(
        write_run(tmp_path_factory.mktemp("special_names_run"), SPECIAL_CLASS_NAMES, ["subject"], separations)
    ).parent
