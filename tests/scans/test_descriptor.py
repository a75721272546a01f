import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.errors import InputError
from common.scans.descriptor import (
    BAND_COUNT,
    COLOUR,
    LAYOUT,
    SIDE,
    TEXTURE,
    WIDTH,
    compute_pixel_attributions,
    describe,
)
from tests.scans.cohorts import draw_brain


def generate_noise(seed, size=SIDE):
    """Return a batch of one random image of `size` pixels, from `seed`."""
    return np.random.default_rng(seed).integers(0, 256, (1, size, size, 3), np.uint8)


@given(st.integers(0, 999), st.integers(1, 300))
def test_every_histogram_sums_to_one_at_any_size(seed, size):
    row = describe(generate_noise(seed, size))[0]
    assert row.shape == (WIDTH,)
    for histograms in (row[LAYOUT].reshape(-1, BAND_COUNT), row[TEXTURE].reshape(3, -1), row[None, COLOUR]):
        np.testing.assert_allclose(histograms.sum(axis=1), 1, atol=1e-5)


def test_the_descriptor_is_invariant_to_horizontal_flips_only():
    image = generate_noise(0)
    image[:, :60, :60] //= 3
    np.testing.assert_allclose(describe(image[:, :, ::-1]), describe(image), atol=1e-3)
    assert np.abs(describe(image[:, ::-1]) - describe(image)).max() > 0.1


def test_the_descriptor_is_invariant_to_the_intensity_scale():
    dim = draw_brain(np.random.default_rng(0), size=SIDE)[None] // 2
    np.testing.assert_allclose(describe(dim), describe(2 * dim), atol=1e-6)


def test_an_isolated_dark_pixel_has_eight_brighter_neighbours():
    image = np.full((1, SIDE, SIDE, 3), 200, np.uint8)
    image[0, 100, 100] = 120
    dark, medium, bright = describe(image)[0, TEXTURE].reshape(3, 3, 10)[0] * SIDE**2
    assert not dark.any()
    assert medium == pytest.approx(np.eye(10)[8])
    assert bright == pytest.approx(np.eye(10)[0] * (SIDE**2 - 1))


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_image_has_a_finite_descriptor(level):
    assert np.isfinite(describe(np.full((1, 32, 32, 3), level, np.uint8))).all()


@pytest.mark.parametrize("pixels", [np.zeros((1, 8, 8, 3)), np.zeros((8, 8, 3), np.uint8)])
def test_other_types_and_shapes_are_rejected(pixels):
    with pytest.raises(InputError, match="pixels must be uint8"):
        describe(pixels)


@pytest.mark.parametrize("size", [32, 100, 224, 299])
def test_pixel_attributions_sum_to_the_linear_score(size):
    rng = np.random.default_rng(size)
    image, reference, weights = draw_brain(rng, size=size), describe(generate_noise(0))[0], rng.normal(size=WIDTH)
    score = weights @ (describe(image[None])[0] - reference)
    assert compute_pixel_attributions(image, weights, reference).sum() == pytest.approx(score, abs=0.02)
