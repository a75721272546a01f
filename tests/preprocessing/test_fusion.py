import cv2
import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st

from common.data.phantoms import generate_phantom_scan
from common.preprocessing.augmentation import flip_randomly, flips_rotation_and_jitter
from common.preprocessing.fusion import fuse, fuse_wavelets

SIDES = st.integers(9, 40)
BRAIN = generate_phantom_scan("atrophy", 1, 65, np.random.default_rng(0))[0][0]


def generate_noise(height, width, seed):
    """Return a random grey image of `height` and `width`, from `seed`."""
    return np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8)


def stretch_contrast(image):
    """Return `image` scaled to the range 0 to 255."""
    return (image - image.min()) * 255 / np.ptp(image)


@given(SIDES, SIDES, st.integers(0, 99))
def test_mean_fusion_is_the_rescaled_pixel_average_and_the_mean_of_the_wavelet_coefficients(height, width, seed):
    image = generate_noise(height, width, seed)
    copies = [cv2.createCLAHE(2, (8, 8)).apply(image).astype(float), np.rint(255 * np.sqrt(image / 255))]
    (first, layout), (second, _) = (pywt.coeffs_to_array(pywt.wavedec2(copy, "db1")) for copy in copies)
    by_wavelets = pywt.waverec2(pywt.array_to_coeffs((first + second) / 2, layout, "wavedec2"), "db1")
    assert np.abs(fuse(image) - stretch_contrast(sum(copies) / 2)).max() <= 0.501
    assert np.abs(fuse(image) - stretch_contrast(by_wavelets[:height, :width])).max() <= 0.501


@pytest.mark.parametrize("rule", ["min", "max"])
def test_an_odd_sized_image_fused_with_itself_is_unchanged(rule):
    image = generate_noise(33, 31, 0)
    image[0, :2] = 0, 255
    np.testing.assert_array_equal(fuse_wavelets(image, image, rule), image)


def test_the_min_and_max_rules_select_the_detail_coefficients():
    # One Haar level. Details along the rows: -100 and +20; down the columns: 0 and -60; diagonal: 0.
    first, second = np.array([[0, 100], [0, 100]]), np.array([[20, 0], [80, 60]])
    np.testing.assert_array_equal(fuse_wavelets(first, second, "max"), [[255, 0], [255, 0]])
    np.testing.assert_array_equal(fuse_wavelets(first, second, "min"), [[0, 159], [96, 255]])


def test_uint8_uint16_and_float_inputs_give_the_same_image():
    as_bytes = np.rint(BRAIN * 255).astype(np.uint8)
    for other in (as_bytes.astype(np.uint16) * 257, (as_bytes / 255).astype(np.float32)):
        np.testing.assert_array_equal(fuse(other), fuse(as_bytes))


def test_colour_is_fused_on_its_luminance():
    grey = np.rint(BRAIN * 255).astype(np.uint8)
    np.testing.assert_array_equal(fuse(np.dstack([grey] * 3)), np.dstack([fuse(grey)] * 3))
    reddish = np.dstack([grey // 2 + 60, grey // 2, grey // 2])
    red, green, _ = fuse(reddish).astype(int).transpose(2, 0, 1)
    unclipped = (green > 0) & (red < 255)
    assert unclipped.mean() > 0.25 and np.abs(red - green - 60)[unclipped].max() <= 2


def test_a_blank_image_stays_blank():
    assert not fuse(np.full((16, 16), 7, np.uint8), "max").any()


def test_flips_give_exactly_the_four_views():
    image = np.dstack([generate_noise(8, 8, 1)] * 3)
    views = {view.tobytes() for view in flip_randomly(np.stack([image] * 40), np.random.default_rng(0))}
    assert views == {view.tobytes() for view in (image, image[::-1], image[:, ::-1], image[::-1, ::-1])}


def test_jitter_is_determined_by_its_seed():
    images = np.stack([np.dstack([generate_noise(16, 16, seed) for seed in range(3)])] * 2)
    first, repeated, other = (flips_rotation_and_jitter(images, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert first.dtype == np.uint8 and (first == repeated).all() and (first != other).any()
