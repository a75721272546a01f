"""Detection and removal of an endoscope's overlays: a green position box, text and a black border.

Images are uint8 RGB. Coordinates are fractions of the frame's width and height.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np

# The tissue that every layout of Kvasir shows: an octagon, without the corner that the position box can cover.
COMMON_VIEW = [
    (0.25, 0.05), (0.78, 0.05), (0.92, 0.28), (0.92, 0.72), (0.78, 0.95),
    (0.36, 0.95), (0.36, 0.65), (0.08, 0.65), (0.08, 0.33),
]  # fmt: skip
TEXT_COLUMN = 0.3  # the fraction of the frame, from the left, in which text lies over tissue

SEARCH_HEIGHT = 384  # text is detected at this image height, to which the sizes in `_find_text` refer
LOW_CONTRAST, MEDIUM_CONTRAST, HIGH_CONTRAST = 18, 40, 60  # grey levels above the surroundings
MIN_SHARPNESS = 16  # grey levels above a blurred copy
MAX_TEXT_FRACTION = 0.25  # of a grey scan's anatomy
BLACK_LEVEL, PALE_LEVEL, GLARE_LEVEL = 32, 160, 205  # grey levels


def overlay_mask(image: np.ndarray) -> np.ndarray:
    """Return a mask of `image` that is True on the position box, the text and the black border.

    Example:
        >>> image = np.pad(np.full((60, 60, 3), (190, 100, 80), np.uint8), [(2, 2), (2, 2), (0, 0)])
        >>> overlay_mask(image)[32, :4].tolist()
        [True, True, False, False]
    """
    return find_position_box(image) | _find_text(image) | _find_border(image)


def hide_text(image: np.ndarray) -> np.ndarray:
    """Return a copy of `image` with lines of light text inpainted.

    Example:
        >>> image = np.full((288, 360, 3), (190, 100, 80), np.uint8)
        >>> _ = cv2.putText(image, "SURNAME, Name", (10, 100), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (255, 255, 255))
        >>> bool(hide_text(image)[..., 2].max() < 100 < image[..., 2].max())
        True
    """
    return _inpaint_mask(image, _find_text(image))


def without_overlays(image: np.ndarray) -> np.ndarray:
    """Return a copy of `image` with no trace of its layout. No pixel changes position.

    Blanking an overlay only where there is one would leave its shape as a feature. So every frame is blanked outside
    `COMMON_VIEW`, and thin bright marks in the text column are inpainted, specular highlights included.

    Example:
        >>> without_overlays(np.full((64, 64, 3), 120, np.uint8))[[0, 32], 32, 0].tolist()
        [0, 120]
    """
    height, width = image.shape[:2]
    view, edge = _get_common_view(height, width), math.ceil(TEXT_COLUMN * width)
    column = image[:, :edge]
    marks = _dilate_mask(_compute_stroke_contrast(column, max(height // 32, 3)) > MEDIUM_CONTRAST, 3, 3)
    cleaned = np.hstack([_inpaint_mask(column, marks | ~view[:, :edge]), image[:, edge:]])
    return _apply_mask(cleaned, view)


def transform_inside_view(images: np.ndarray, transform: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return `images` from `without_overlays` after `transform`, with the common view in its original position.

    The blank region is inpainted first, so that none of it moves into the view, over which networks pool.
    """
    view = _get_common_view(*images.shape[1:3])
    filled = np.stack([_inpaint_mask(image, ~view) for image in images])
    return transform(filled) * view[..., None]


without_overlays.transform_visible_region = transform_inside_view  # type: ignore[attr-defined]


@lru_cache(maxsize=4)
def _get_common_view(height: int, width: int) -> np.ndarray:
    corners = np.round(np.multiply(COMMON_VIEW, (width, height))).astype(np.int32)
    return cv2.fillPoly(np.zeros((height, width), np.uint8), [corners], 1) > 0


def find_position_box(image: np.ndarray) -> np.ndarray:
    """Return a mask of large, uniformly green rectangles in `image`. Dyed tissue is neither uniform nor rectangular."""
    green = cv2.inRange(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), (76, 170, 130), (88, 255, 220))
    box = np.zeros(green.shape, bool)
    for left, top, width, height, area in cv2.connectedComponentsWithStats(green)[2][1:]:
        if area > max(0.01 * green.size, 0.75 * width * height):
            box[top : top + height, left : left + width] = True
    return _dilate_mask(box, 3, 3)


def _find_border(image: np.ndarray) -> np.ndarray:
    """Mask the neutral black that touches the frame's edge. The dark lumen is tinted, or enclosed."""
    brightest, darkest = _compute_channel_extremes(image)
    black = (brightest <= BLACK_LEVEL) & (brightest - darkest <= 8)
    _, components = cv2.connectedComponents(np.pad(black, 1, constant_values=True).view(np.uint8))
    return components[1:-1, 1:-1] == components[0, 0]


def _find_text(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    frame = _resize_image(image, SEARCH_HEIGHT, max(round(width * SEARCH_HEIGHT / height), 1))
    contrast = _compute_stroke_contrast(frame, 9)
    brightest, darkest = _compute_channel_extremes(frame)
    is_grey = np.mean(brightest - darkest > 12) < 0.05
    search_mask = ~_find_anatomy_hull(brightest) if is_grey else np.ones(contrast.shape, bool)
    on_anatomy = _find_text_on_anatomy(frame, contrast, search_mask) if is_grey else False
    contrast *= search_mask
    column = np.arange(frame.shape[1]) < TEXT_COLUMN * frame.shape[1]
    # On pale tissue, the same text is barely lighter than its background, or darker.
    luminance = cv2.blur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (9, 9)) * (search_mask & column)
    dark_contrast = _compute_stroke_contrast(~frame, 9) * (luminance > PALE_LEVEL)

    # Specular highlights resemble a short word, so short words are accepted only on black and in the text column.
    is_text_region = column | (brightest - contrast <= BLACK_LEVEL)
    lines = (
        _find_text_lines(contrast, HIGH_CONTRAST, length=51, height=5, strokes=6)
        | _find_text_lines(contrast, HIGH_CONTRAST, length=101, height=9, strokes=8)
        | _find_text_lines(contrast * is_text_region, MEDIUM_CONTRAST, length=21, height=3, strokes=3)
        | _find_text_lines(contrast * (luminance > PALE_LEVEL), LOW_CONTRAST, length=21, height=3, strokes=3)
        | _find_text_lines(dark_contrast, LOW_CONTRAST, length=21, height=3, strokes=3)
    )
    # A word can be too short to form a line, and glare splits a line, so marks near either are masked too.
    marks = (contrast > np.where(is_text_region, LOW_CONTRAST, HIGH_CONTRAST)) | (dark_contrast > LOW_CONTRAST)
    text = _dilate_mask(lines | marks & _dilate_mask(lines | (luminance > GLARE_LEVEL), 81, 61), 7, 5) & search_mask
    return _resize_image((text | on_anatomy).astype(np.float32), height, width) > 0


def _find_text_on_anatomy(frame: np.ndarray, contrast: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return a mask of the text that touches a grey scan's anatomy. Its strokes are sharper than any tissue's."""
    grey = frame[..., 0].astype(np.float32)
    is_sharp = cv2.dilate((grey - cv2.GaussianBlur(grey, (0, 0), 0.8) > MIN_SHARPNESS).view(np.uint8), np.ones((3, 3)))
    strokes = contrast * is_sharp
    lines = _find_text_lines(strokes, MEDIUM_CONTRAST, length=31, height=4, strokes=5)
    lines |= _find_text_lines(strokes, MEDIUM_CONTRAST, length=71, height=9, strokes=6)
    lines &= _dilate_mask(~background, 41, 21)
    if lines.sum() > MAX_TEXT_FRACTION * (~background).sum():  # noise or speckle, which is as sharp
        return np.zeros_like(lines)
    return _dilate_mask(lines | (strokes > LOW_CONTRAST) & _dilate_mask(lines, 121, 61), 15, 7)


def _find_text_lines(contrast: np.ndarray, min_contrast: int, length: int, height: int, strokes: int) -> np.ndarray:
    """Mask horizontal bands of `length` and `height` whose rows each cross `strokes` strokes, with no wide gap."""
    stroke_mask = (contrast > np.maximum(cv2.dilate(contrast, np.ones((3, 5))) // 2, min_contrast)).view(np.uint8)
    starts = (np.diff(stroke_mask, axis=1, prepend=0) == 1).view(np.uint8)
    is_dense = cv2.boxFilter(starts, cv2.CV_32F, (length, height), normalize=False) >= strokes * height
    joined = cv2.morphologyEx(stroke_mask, cv2.MORPH_CLOSE, np.ones((1, max(length // 4, 13))))
    continuous = cv2.erode(joined, np.ones((height, length)))
    return _dilate_mask(is_dense & (continuous > 0), length, height)


def _find_anatomy_hull(grey: np.ndarray) -> np.ndarray:
    """Mask the convex hull of the bright shapes that are too tall to be letters."""
    shapes = cv2.findContours((grey > 20).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    tall_shapes = [shape for shape in shapes if cv2.boundingRect(shape)[3] > len(grey) / 6]
    hull = np.zeros_like(grey)
    return (cv2.fillConvexPoly(hull, cv2.convexHull(np.vstack(tall_shapes)), 1) if tall_shapes else hull) > 0


def _inpaint_mask(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Replace the masked pixels with a blur of the others, so that the result does not depend on them."""
    height, width = mask.shape
    coarse_size = 48, max(round(48 * width / height), 1)
    colour_and_weight = np.dstack([_apply_mask(image, ~mask), ~mask]).astype(np.float32)
    downsampled = _resize_image(colour_and_weight, *coarse_size)
    # The wide blur fills the centre of large masked regions.
    blur = cv2.GaussianBlur(downsampled, (0, 0), 0.7) + 0.01 * cv2.GaussianBlur(downsampled, (0, 0), 4)
    fill = (blur[..., :3] / np.maximum(blur[..., 3:], 1e-9)).round().astype(np.uint8)
    return cv2.copyTo(_resize_image(fill, height, width), mask.view(np.uint8), image.copy())


def _compute_stroke_contrast(image: np.ndarray, max_width: int) -> np.ndarray:
    """Return the contrast of bright marks thinner than `max_width`, in the channel where it is highest."""
    return _compute_channel_extremes(cv2.morphologyEx(image, cv2.MORPH_TOPHAT, np.ones((max_width, max_width))))[0]


def _compute_channel_extremes(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    channels = cv2.split(image)
    return np.max(channels, axis=0), np.min(channels, axis=0)


def _apply_mask(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return cv2.bitwise_and(image, image, mask=mask.view(np.uint8))


def _dilate_mask(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((height, width))) > 0


def _resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    method = cv2.INTER_AREA if height < len(image) else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method)
