import keras_hub
import numpy as np
import pytest

from common.backend import keras, tf
from common.cache import CacheNamespace
from common.models import engine
from tests.tiny import NO_NETWORK, build_small_backbone, run_python

PIXELS = np.random.default_rng(1).uniform(0, 255, (5, 32, 32, 3)).astype(np.float32)


def build_swin():
    return keras_hub.models.SwinTransformerBackbone((32, 32, 3), 8, (2, 2), (1, 2), window_size=4)


@pytest.mark.parametrize("build", [build_small_backbone, build_swin])
def test_the_compiled_model_matches_tensorflow_at_any_batch_size(build, monkeypatch):
    monkeypatch.setattr(engine, "has_gpu", lambda: False)
    model = build()
    forward = engine.compile_model(model)
    assert isinstance(forward, engine.OpenVinoForward)
    np.testing.assert_allclose(forward(PIXELS)[0], model(PIXELS), atol=1e-4)
    np.testing.assert_array_equal(forward(PIXELS)[0][3], forward(PIXELS[3:4])[0][0])


def test_a_model_that_cannot_be_converted_runs_in_tensorflow():
    image = keras.Input((32, 32, 3))
    model = keras.Model(image, keras.layers.Lambda(lambda x: tf.math.digamma(x + 1))(image))
    np.testing.assert_allclose(engine.compile_model(model)(PIXELS)[0], model(PIXELS), atol=1e-5)


def test_bf16_stays_close_to_fp32_or_falls_back_to_it():
    model = build_small_backbone()
    fp32_output, bf16_output = (engine.compile_model(model)(PIXELS, precision)[0] for precision in ("fp32", "bf16"))
    assert np.abs(bf16_output - fp32_output).max() <= (
        0.05 * fp32_output.max() if engine.resolve_precision("bf16") == "bf16" else 0
    )


@pytest.mark.skipif(engine.has_gpu(), reason="a GPU runs through TensorFlow")
def test_a_cached_conversion_runs_without_tensorflow_or_telemetry():
    expected = engine.compile_once("cached", build_small_backbone)(np.ones((1, 32, 32, 3)))[0].sum()
    process = run_python(
        NO_NETWORK + "import numpy as np; from common.models import engine\n"
        "print(engine.compile_once('cached', None)(np.ones((1, 32, 32, 3)))[0].sum())\n"
        "assert not [name for name in sys.modules if name == 'tensorflow' or 'telemetry' in name]"
    )
    assert float(process.stdout) == pytest.approx(expected)


@pytest.mark.skipif(engine.has_gpu(), reason="a GPU runs through TensorFlow")
def test_one_conversion_serves_both_precisions_and_is_repeated_if_corrupted():
    model = build_small_backbone()
    first = engine.compile_once("twice", lambda: model)
    second = engine.compile_once("twice", lambda: pytest.fail("converted again"))
    for precision in ("bf16", "fp32"):
        np.testing.assert_array_equal(second(PIXELS, precision)[0], first(PIXELS, precision)[0])
    for entry in CacheNamespace("converted").directory.glob("*.bin"):
        entry.write_bytes(entry.read_bytes()[:-9])
    np.testing.assert_allclose(engine.compile_once("twice", lambda: model)(PIXELS)[0], model(PIXELS), atol=1e-4)
