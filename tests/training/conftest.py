import pytest

from common.data.dataset import read_dataset


@pytest.fixture(scope="session")
def dataset(phantoms):
    return read_dataset(phantoms, size=32)
