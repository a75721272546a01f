"""TensorFlow and Keras, imported without their log noise. Every other module imports them from here."""

import logging
import os
import sys
import warnings
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# Reuse the buffers of one training step in the next, instead of requesting new pages from the operating system.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")

# TensorFlow's start-up notices are written by C++ code before any log level applies, so redirect the descriptor.
sys.stderr.flush()
_stderr_descriptor = os.dup(2)
with Path(os.devnull).open("w") as _null_device:
    os.dup2(_null_device.fileno(), 2)
try:
    import keras
    import tensorflow as tf
finally:
    os.dup2(_stderr_descriptor, 2)
    os.close(_stderr_descriptor)

tf.get_logger().setLevel(logging.ERROR)
# keras-hub's Swin passes its window mask in a way that Keras mistakes for a discarded sequence mask.
warnings.filterwarnings("ignore", message="Layer 'attn'.*mask")

__all__ = ["keras", "tf"]
