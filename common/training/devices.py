"""The devices and the precision that training uses."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from common.backend import keras, tf


@functools.cache
def get_strategy() -> tf.distribute.Strategy:
    """Return a MirroredStrategy over the visible GPUs or logical CPUs, or the default strategy for a single CPU."""
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if not is_on_gpu() and len(devices) == 1:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy([device.name for device in devices])


def is_on_gpu() -> bool:
    """Return whether TensorFlow has a visible GPU."""
    return bool(tf.config.get_visible_devices("GPU"))


def describe_devices() -> str:
    """Return the names of the visible GPUs, or "CPU"."""
    gpus = tf.config.get_visible_devices("GPU")
    names = [tf.config.experimental.get_device_details(gpu).get("device_name", "GPU") for gpu in gpus]
    return ", ".join(names) or "CPU"


def get_training_policy() -> str:
    """Return the name of the Keras dtype policy for training."""
    return "mixed_float16" if is_on_gpu() else "float32"


@contextmanager
def open_training_scope() -> Iterator[None]:
    """Mirror the layers that are created inside the context, and give them mixed precision on a GPU."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(get_training_policy())
    try:
        with get_strategy().scope():
            yield
    finally:
        keras.config.set_dtype_policy(previous_policy)
