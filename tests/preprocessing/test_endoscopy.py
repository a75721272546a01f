from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.data.plan import Fold
from common.evaluation.shortcut import shortcut_scores
from common.preprocessing.endoscopy import hide_text, overlay_mask, without_overlays

PINK, DYED, GLARING, GREEN = (190, 100, 80), (30, 140, 150), (252, 250, 248), (22, 165, 137)
BOX = np.s_[386:562, 36:246]


def make_frame(colour=PINK, box=False, seed=0):
    """Return a 720 x 576 frame of tissue in `colour`, textured by `seed`, with a black border and an optional `box`."""
    texture = cv2.resize(np.random.default_rng(seed).normal(0, 6, (12, 15)), (720, 576))
    image = np.zeros((576, 720, 3), np.uint8)
    image[22:554, 50:670] = (colour + texture[22:554, 50:670, None]).clip(0, 255)
    image[400:554, 50:670] = PINK
    if box:
        image[BOX] = GREEN
    return image


def draw_text(image, origin=(56, 200), scale=0.6):
    """Return `image` with a name and a date drawn at `origin` and `scale`, and the mask of that text."""
    text_mask = np.zeros(image.shape[:2], np.uint8)
    for line, text in enumerate(["SURNAME, Name", "12/03/1961"]):
        cv2.putText(
            text_mask, text, (origin[0], origin[1] + round(40 * scale * line)), cv2.FONT_HERSHEY_SIMPLEX, scale, 255, 1
        )
    opacity = text_mask[..., None] / 255
    return (image * (1 - opacity) + 215 * opacity).astype(np.uint8), text_mask > 127


def resize_image(image, width=224, height=224):
    """Return `image` at `width` x `height`."""
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def measure_legibility(image, blank, text_mask):
    """Return the contrast of `text_mask` against the gaps between letters in `image` minus `blank`, in grey levels."""
    gaps = (cv2.dilate(text_mask.view(np.uint8), np.ones((7, 7))) > 0) & ~text_mask
    difference = resize_image(image, 720, 576).astype(float) - blank
    return np.abs(difference[text_mask].mean(axis=0) - difference[gaps].mean(axis=0)).max()


def test_the_mask_covers_the_box_the_text_and_the_border_but_no_tissue():
    image, text_mask = draw_text(make_frame(box=True))
    cv2.circle(image, (450, 300), 60, (0, 0, 0), -1)  # the lumen
    mask = overlay_mask(image)
    assert mask[BOX].all() and mask[text_mask].all() and mask[:22].all() and mask[:, 670:].all()
    assert not mask[30:550, 260:660].any()


def test_dyed_tissue_is_not_detected_as_a_box():
    image = make_frame()
    cv2.ellipse(image, (360, 288), (200, 70), 40, 0, 360, GREEN, -1)
    assert not overlay_mask(image)[30:550, 60:660].any()


@pytest.mark.parametrize("size", [(360, 288), (720, 576), (1920, 1080)])
@pytest.mark.parametrize(
    ("colour", "origin"),
    [(PINK, (80, 200)), (DYED, (20, 90)), (GLARING, (80, 200)), (PINK, (480, 60)), (PINK, (300, 300))],
)
def test_text_cannot_be_read_after_hiding(size, colour, origin):
    blank = make_frame(colour)
    image, text_mask = draw_text(blank, origin)
    image = resize_image(image, *size)
    assert measure_legibility(image, blank, text_mask) > 10
    assert (
        measure_legibility(hide_text(image), blank, text_mask) < 3
    )  # inpainting also blurs the border that a line crosses


@pytest.mark.parametrize("origin", [(80, 200), (300, 200)])
def test_large_text_is_hidden_too(origin):
    image, text_mask = draw_text(make_frame(), origin, scale=1.2)
    assert measure_legibility(hide_text(image), make_frame(), text_mask) < 2


def test_tissue_with_a_few_highlights_is_unchanged():
    image = make_frame()
    for x, y in np.random.default_rng(0).integers(80, 520, (25, 2)).tolist():
        cv2.circle(image, (x, y), 3, (255, 255, 255), -1)
    np.testing.assert_array_equal(hide_text(image), image)


def test_on_a_grey_scan_the_text_is_removed_and_the_anatomy_is_unchanged():
    head = cv2.circle(np.zeros((576, 720), np.uint8), (400, 300), 200, 1, -1) > 0
    texture = np.random.default_rng(0).integers(40, 255, (144, 180), np.uint8).repeat(4, 0).repeat(4, 1)
    blank = np.dstack([texture * head] * 3)
    np.testing.assert_array_equal(hide_text(draw_text(blank, (10, 30))[0])[..., 0] > 8, head)
    np.testing.assert_array_equal(hide_text(draw_text(blank, (10, 30))[0])[head], blank[head])


@pytest.mark.parametrize("origin", [(60, 50), (300, 300)])
def test_text_on_a_radiograph_that_fills_the_frame_is_hidden(origin):
    blank = np.dstack([make_frame()[30:550, 60:660, 1]] * 3)
    blank = resize_image(blank, 720, 576)
    image, text_mask = draw_text(blank, origin)
    assert measure_legibility(image, blank, text_mask) > 10
    assert measure_legibility(hide_text(image), blank, text_mask) < 3


def test_a_preprocessed_frame_does_not_reveal_whether_it_had_overlays():
    clean = resize_image(make_frame())
    marked = resize_image(draw_text(make_frame(box=True))[0])
    borderless = clean.copy()
    borderless[~clean.any(axis=2)] = PINK
    for other in (marked, borderless):
        difference = np.abs(without_overlays(other).astype(int) - without_overlays(clean))
        assert difference.mean() < 0.2 and np.mean(difference > 30) < 0.001


def test_preprocessing_moves_no_pixel():
    image = np.random.default_rng(0).integers(1, 256, (224, 224, 3), np.uint8)
    np.testing.assert_array_equal(without_overlays(image)[15:210, 85:170], image[15:210, 85:170])


@given(height=st.integers(1, 90), width=st.integers(1, 90), max_level=st.sampled_from([1, 256]))
def test_any_size_is_accepted_and_the_input_is_unchanged(height, width, max_level):
    image = np.random.default_rng(0).integers(0, max_level, (height, width, 3), np.uint8)
    image.flags.writeable = False
    assert overlay_mask(image).shape == (height, width)
    for result in (hide_text(image), without_overlays(image)):
        assert (result.shape, result.dtype) == (image.shape, np.uint8)


def measure_shortcut(images, labels, prepare):
    """Return the accuracy of predicting `labels` from `images` before and after `prepare`, and by chance."""
    pixels = np.stack([resize_image(image) for image in images])
    dataset = SimpleNamespace(
        rows=pd.DataFrame({"label": labels, "subject": range(len(labels))}), pixels=pixels.__getitem__
    )
    halves = np.arange(0, len(labels), 2), np.arange(1, len(labels), 2)
    folds = [Fold("image", n + 1, halves[n][1:], halves[n][:1], halves[1 - n]) for n in range(2)]
    return shortcut_scores(dataset, folds, lambda batch: np.stack(list(map(prepare, batch))))["accuracy"].tolist()


def test_a_box_that_correlates_with_the_class_is_a_shortcut_until_all_frames_are_blanked_equally():
    labels = ["polyp"] * 4 + ["normal"] * 8
    images = [make_frame(box=label == "polyp", seed=seed) for seed, label in enumerate(labels)]
    assert measure_shortcut(images, labels, without_overlays) == pytest.approx([1, 2 / 3, 2 / 3])
    assert measure_shortcut(images, labels, lambda image: image * ~overlay_mask(image)[..., None])[1] == 1


def test_tissue_colour_is_not_scored_as_a_shortcut():
    labels = ["dyed"] * 4 + ["normal"] * 8
    images = [make_frame(DYED if label == "dyed" else PINK)[30:550, 60:660] for label in labels]
    assert measure_shortcut(images, labels, without_overlays) == pytest.approx([2 / 3] * 3)


def read_images(paths):
    """Return the RGB images at `paths`, in sorted order."""
    return [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in sorted(paths)]


def test_preprocessing_removes_over_half_of_the_shortcut_in_real_frames(public_data):
    paths = sorted((public_data / "kvasir-few").glob("*/*"))
    before, after, chance = measure_shortcut(read_images(paths), [path.parent.name for path in paths], without_overlays)
    assert before > 2 * chance
    assert after - chance < (before - chance) / 2


def test_real_brain_slices_are_unchanged(public_data):
    for image in read_images(sorted((public_data / "oasis-slices").rglob("*.jpg"))[::120]):
        np.testing.assert_array_equal(hide_text(image), image)
