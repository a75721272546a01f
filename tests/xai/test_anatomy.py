import cv2
import numpy as np
import pytest
from PIL import Image

from common.data.phantoms import generate_phantom_scan
from common.preprocessing.anatomy import compute_anatomy_masks


def compute_mask(image):
    return compute_anatomy_masks(image[None])[0]


def test_a_head_mask_has_no_holes_and_excludes_text():
    [scan], planted = generate_phantom_scan("atrophy", 1, 224, np.random.default_rng(0))
    image = (255 * np.dstack([scan] * 3)).astype(np.uint8)
    cv2.putText(image, "ID 42", (2, 12), cv2.FONT_HERSHEY_PLAIN, 0.8, (255, 255, 255))
    mask = compute_mask(image)
    assert mask[planted].all() and mask[scan > 0.6].mean() > 0.99
    assert mask[80:140, 80:140].all()  # the ventricles
    assert not mask[:20, :45].any() and 0.45 < mask.mean() < 0.62


def test_a_field_of_view_excludes_the_border_and_the_position_box():
    frame = cv2.circle(np.zeros((224, 224, 3), np.uint8), (112, 112), 110, (200, 110, 90), -1)
    cv2.circle(frame, (140, 80), 25, (3, 0, 0), -1)
    frame[150:, :75] = (20, 165, 138)
    mask = compute_mask(frame)
    assert mask[80, 140] and not mask[155:, :70].any() and not mask[:20, :20].any()


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize("size", [(3, 3), (40, 64)])
def test_a_uniform_image_is_all_anatomy(level, size):
    assert compute_mask(np.full((*size, 3), level, np.uint8)).all()


def test_real_polyps_and_brains_lie_inside_the_mask(public_data):
    for path in sorted((public_data / "kvasir-seg/images").iterdir())[::25]:
        polyp = np.asarray(Image.open(public_data / f"kvasir-seg/masks/{path.stem}.png").convert("L")) > 127
        assert compute_mask(np.asarray(Image.open(path)))[polyp].mean() > 0.9
    for path in sorted((public_data / "oasis-slices/images").rglob("*.jpg"))[::240]:
        image = np.asarray(Image.open(path).convert("RGB"))
        mask = compute_mask(image)
        assert mask[image[..., 0] > 60].mean() > 0.99 and mask.mean() < 0.65
