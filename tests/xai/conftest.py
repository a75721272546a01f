import pytest

from common.backend import keras
from tests.xai.toys import ToyRun, build_colour_model


@pytest.fixture(autouse=True)
def seeded_weights():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def run():
    networks = {"keen": build_colour_model(80), "mild": build_colour_model(40)}
    return ToyRun(networks | {"no-blue": build_colour_model(60, channels=(0, 1))})
