"""Small models and settings that the tests of the pipeline share."""

import subprocess
import sys

from common.backend import keras

QUICK = {"image_size": 32, "epochs": 2, "batch_size": 16, "folds": 1}
QUICK_CEOE = QUICK | {"hidden_units": 8, "population": 10, "chaotic_samples": 5}


def build_small_backbone(seed=0):
    keras.utils.set_random_seed(seed)
    image = keras.Input((32, 32, 3))
    x = keras.layers.Conv2D(8, 3, 2, activation="relu")(keras.layers.Rescaling(1 / 64, -2)(image))
    x = keras.layers.Add()([x, keras.layers.Conv2D(8, 3, padding="same")(x)])
    x = keras.layers.BatchNormalization()(keras.layers.Conv2D(16, 3, 2)(x))
    return keras.Model(image, keras.layers.ReLU()(x))


def format_arguments(settings):
    return [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]


def run_python(code, *arguments, env=None):
    """Run code in a new process, and return what it printed."""
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done


# Prefixed to such code, this ends the process at any attempt to reach the network.
NO_NETWORK = """
import os, sys
def refuse_network(event, details):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("tried to reach", details, file=sys.stderr, flush=True)
        os._exit(9)
sys.addaudithook(refuse_network)
"""
