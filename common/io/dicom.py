"""One DICOM file: its frames as displayed, and their geometry in patient coordinates."""

import functools
import io
import logging
import warnings
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset, uid
from pydicom.datadict import keyword_dict
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, iter_pixels
from pydicom.tag import Tag

from common.io import jpeg_plugin, limits
from common.io.intensity import apply_window, is_underexposed, stretch_inliers, stretch_intensity
from common.io.limits import UnusableFileError

# Most real headers violate the standard somewhere, and pydicom's warnings and log quote their values.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").propagate = False

_NATIVE_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_PIXEL_TAGS = (b"\xe0\x7f\x10\0", b"\xe0\x7f\x08\0", b"\xe0\x7f\x09\0", b"\x7f\xe0\0\x10")
_ZERO_PADDING = bytes(2**16)
# Only these elements are parsed, and those of the groups that describe and hold the pixels.
_KEYWORDS = """EchoNumbers ImageOrientationPatient ImagePositionPatient ImageType InstanceNumber PatientAge PatientID
    PatientBirthDate PatientName PatientSex PerFrameFunctionalGroupsSequence PixelPresentation PresentationLUTShape
    SeriesDescription SeriesInstanceUID SharedFunctionalGroupsSequence StudyDate StudyInstanceUID"""
_TAGS = {keyword: keyword_dict[keyword] for keyword in _KEYWORDS.split()}
_TAGS |= {keyword: tag for keyword, tag in keyword_dict.items() if tag >> 16 in (0x0028, 0x7FE0)}


class FrameGeometry(NamedTuple):
    """A frame in patient coordinates (left, posterior, superior), in millimetres. `depth` is along `normal`."""

    origin: np.ndarray
    row_step: np.ndarray
    column_step: np.ndarray
    normal: np.ndarray
    depth: float


class Dicom:
    """A DICOM image, parsed from `content`. Raises UnusableFileError if it has no pixels or exceeds a limit."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.dataset, self._syntax = parse_dataset(content, list(_TAGS.values()))
        self._elements = dict(zip(map(int, self.dataset.keys()), self.dataset.values(), strict=True))  # faster lookup
        encodings = self.dataset.original_character_set
        self._encodings = (encodings,) if isinstance(encodings, str) else tuple(encodings)
        if not self.get_value("Rows"):
            is_image = "Image" in uid.UID(self.dataset.file_meta.get("MediaStorageSOPClassUID") or "").name
            raise UnusableFileError("damaged: it has no pixels" if is_image else "not an image: DICOM without pixels")
        self.shape = (int(self.get_value("NumberOfFrames") or 1), self.get_value("Rows"), self.get_value("Columns"))
        limits.check_shape(*self.shape)
        self._photometric = self.get_value("PhotometricInterpretation") or "MONOCHROME2"
        self._is_greyscale = self._photometric.startswith("MONOCHROME")
        # A MONOCHROME1 file states INVERSE to describe its one inversion, not to add a second.
        self._is_inverted = self._photometric == "MONOCHROME1" or self.get_value("PresentationLUTShape") == "INVERSE"

    def get_value(self, keyword: str) -> Any:
        """Return the value of the top-level element `keyword`, or None if it is absent. It must be in `_TAGS`."""
        element = self._elements.get(tag := _TAGS[keyword])
        if isinstance(element, RawDataElement):
            return _convert_element(tag, element[1:4], element[5:], self._encodings)  # without its file offset
        return element and element.value

    def iterate_frames(self, min_max: bool = False) -> Iterator[np.ndarray]:
        """Yield each frame as displayed, in uint8. With `min_max`, the header's window is ignored."""
        for index, frame in enumerate(self._iterate_stored_frames()):
            if self._is_greyscale:
                values = self._apply_rescale(frame, index)
                pixels = stretch_intensity(values) if min_max else self._apply_window(values, index)
                yield 255 - pixels if self._is_inverted else pixels
            elif self._photometric == "PALETTE COLOR":
                rgb = apply_color_lut(frame, self.dataset)[..., :3]
                yield apply_window(rgb, 0, 255 if rgb.max() < 256 else 65535)
            elif is_underexposed(frame, bit_count := self.get_value("BitsStored")):
                yield stretch_inliers(frame)
            else:
                yield apply_window(frame, 0, 2**bit_count - 1)

    def iterate_intensities(self) -> Iterator[np.ndarray]:
        """Yield each greyscale frame in float32, on a scale common to its series. Higher values are brighter."""
        for index, frame in enumerate(self._iterate_stored_frames()):
            yield (-1 if self._is_inverted else 1) * self._apply_rescale(frame, index).astype(np.float32)

    def list_geometries(self) -> list[FrameGeometry]:
        """Return each frame's geometry, or an empty list unless every frame is greyscale and has one."""
        geometries = []
        for index in range(self.shape[0]):
            origin = np.array(self._get_numbers("ImagePositionPatient", "PlanePositionSequence", index))
            axes = np.array(self._get_numbers("ImageOrientationPatient", "PlaneOrientationSequence", index))
            spacing = self._get_numbers("PixelSpacing", "PixelMeasuresSequence", index)
            if (len(origin), len(axes), len(spacing)) != (3, 6, 2) or not self._is_greyscale:
                return []
            normal = np.cross(axes[:3], axes[3:])
            depth = round(float(origin @ normal), 2)
            geometries.append(FrameGeometry(origin, axes[3:] * spacing[0], axes[:3] * spacing[1], normal, depth))
        return geometries

    def check_pixels(self) -> None:
        """Raise an exception if the first frame cannot be decoded."""
        next(self._iterate_stored_frames())

    def _iterate_stored_frames(self) -> Iterator[np.ndarray]:
        """Uncompressed greyscale, the common case, bypasses the cost of pydicom's general decoder."""
        content = getattr(self._elements.get(_TAGS["PixelData"]), "value", None)
        bit_count = self.get_value("BitsAllocated")
        if not (content and self._syntax in _NATIVE_SYNTAXES and self._is_greyscale and bit_count in (8, 16)):
            plugin = jpeg_plugin.NAME if self._syntax in jpeg_plugin.SYNTAXES else ""
            return iter_pixels(self.dataset, decoding_plugin=plugin, allow_excess_frames=False)
        if len(content) < self.shape[0] * self.shape[1] * self.shape[2] * bit_count // 8:
            raise UnusableFileError("damaged: its pixel data is truncated")
        dtype = f"<{'i' if self.get_value('PixelRepresentation') else 'u'}{bit_count // 8}"
        frames = np.ndarray(self.shape, dtype, content)
        unused_bits = bit_count - (self.get_value("BitsStored") or bit_count)
        return iter(frames << unused_bits >> unused_bits if unused_bits else frames)

    def _apply_rescale(self, frame: np.ndarray, index: int) -> np.ndarray:
        if _TAGS["ModalityLUTSequence"] in self._elements:
            return apply_modality_lut(frame, self.dataset)
        slope = self._get_numbers("RescaleSlope", "PixelValueTransformationSequence", index) or [1]
        intercept = self._get_numbers("RescaleIntercept", "PixelValueTransformationSequence", index) or [0]
        return frame if (slope, intercept) == ([1], [0]) else frame * (slope[0] or 1.0) + intercept[0]

    def _apply_window(self, values: np.ndarray, index: int) -> np.ndarray:
        centres = self._get_numbers("WindowCenter", "FrameVOILUTSequence", index)
        widths = self._get_numbers("WindowWidth", "FrameVOILUTSequence", index)
        function = self._get_frame_value("VOILUTFunction", "FrameVOILUTSequence", index)
        if centres and widths and widths[0] > (0 if function in ("SIGMOID", "LINEAR_EXACT") else 1):
            centre, radius = centres[0], widths[0] / 2
            if function == "SIGMOID":  # PS3.3 C.11.2.1.3.1, as a tanh, which cannot overflow
                pixels = apply_window(np.tanh((values - centre) / radius), -1, 1)
            else:
                pixels = apply_window(values, centre - radius, centre + radius - (function != "LINEAR_EXACT"))
            if pixels.min() < pixels.max():  # a window outside the range of the values was copied from another image
                return pixels
        if _TAGS["VOILUTSequence"] in self._elements:
            return stretch_intensity(apply_voi(values.astype(np.int32), self.dataset))
        return stretch_inliers(values)

    def _get_frame_value(self, keyword: str, group: str, index: int) -> Any:
        """An enhanced file stores a frame's value in the frame's functional `group`, or in a shared one."""
        value = self.get_value(keyword)
        for name, item in ("SharedFunctionalGroupsSequence", 0), ("PerFrameFunctionalGroupsSequence", index):
            if _TAGS[name] in self._elements and (items := self.dataset[name].value) and items[item].get(group):
                value = items[item][group][0].get(keyword, value)
        return value

    def _get_numbers(self, keyword: str, group: str, index: int) -> list[float]:
        value = self._get_frame_value(keyword, group, index)
        return [float(item) for item in (value if isinstance(value, MultiValue) else [value]) if item not in (None, "")]


def parse_dataset(content: bytes, tags: list | None = None) -> tuple[Dataset, str]:
    """Return the data set in `content`, with only `tags` unless that is None, and its transfer syntax.

    pydicom parses every 8 zero bytes as an element, so a zero-filled file would take minutes. Unlike `dcmread`,
    `read_partial` can stop where such padding starts. It also inflates a deflated file with no size limit.
    """
    if content.endswith(_ZERO_PADDING) and not any(tag in content for tag in _PIXEL_TAGS):
        raise UnusableFileError("damaged: it is filled with zeros and has no pixels")
    if uid.DeflatedExplicitVRLittleEndian.encode() in content[:1024]:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        for start in range(144 + int.from_bytes(content[140:144], "little"), len(content), 2**16):  # after group 2
            size += len(inflater.decompress(content[start : start + 2**16]))
            limits.check_expansion(len(content), size)
    dataset = read_partial(io.BytesIO(content), lambda tag, _, size: not (size or tag), force=True, specific_tags=tags)
    if not (syntax := getattr(dataset.file_meta.get(keyword_dict["TransferSyntaxUID"]), "value", None)):
        syntax = dataset.file_meta.TransferSyntaxUID = _NATIVE_SYNTAXES[bool(dataset.original_encoding[0])]
    return dataset, syntax


@functools.lru_cache(maxsize=4096)
def _convert_element(tag: int, content: Any, layout: Any, encodings: tuple[str, ...]) -> Any:
    """Cached, because conversion takes longer than decoding a slice, and files of one scanner repeat most values."""
    fields: Any = (Tag(tag), *content, 0, *layout)
    return convert_raw_data_element(RawDataElement(*fields), encoding=list(encodings)).value
