import pytest

from common.scans.model import ScanModel
from tests.scans.cohorts import simulate_cohort


@pytest.fixture(scope="session")
def training():
    return simulate_cohort([0, 1] * 30, seed=0)


@pytest.fixture(scope="session")
def model(training):
    return ScanModel(2).fit(*training)
