"""A pydicom decoder for the JPEG family, on imagecodecs.

Of pydicom's built-in plug-ins, those for 12-bit and lossless JPEG are under the GPL (pylibjpeg-libjpeg), or can
abort the process on a damaged file (GDCM).
"""

import struct

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

NAME = "imagecodecs"
SYNTAXES = {*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes}
SYNTAXES -= {uid.JPEG2000MCLossless, uid.JPEG2000MC}  # pydicom has no decoder to attach these to
_FRAME_MARKERS = {0xC0, 0xC1, 0xC2, 0xC3, 0xF7}


def is_available(syntax: str) -> bool:
    """Return whether this plug-in decodes the transfer syntax `syntax`. pydicom calls it by this name."""
    return syntax in SYNTAXES


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytearray:
    """Decode one frame.

    Args:
        stream: The compressed frame.
        runner: pydicom's decoding state, which holds the header's dimensions and receives the output's layout.

    Returns:
        The pixel bytes, with interleaved channels.

    Raises:
        ValueError: `stream` is truncated, or its dimensions differ from the header's. A decoder allocates
            whatever its stream declares, and only the header has been checked against the limits.
    """
    is_jpeg_2000 = runner.transfer_syntax in uid.JPEG2000TransferSyntaxes
    shape = _read_jpeg_2000_shape(stream) if is_jpeg_2000 else _read_jpeg_shape(stream)
    if shape != (runner.rows, runner.columns, runner.samples_per_pixel):
        raise ValueError("the compressed image and the header differ in size")
    if b"\xff\xd9" not in stream[-64:]:
        raise ValueError("the compressed image is truncated")

    if is_jpeg_2000:
        pixels = imagecodecs.jpeg2k_decode(stream, planar=False)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(stream)
    else:  # equal colour spaces leave the conversion to pydicom, which has the header
        colour_space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(stream, colorspace=colour_space, outcolorspace=colour_space)
    runner.set_options(planar_configuration=0, bits_allocated=8 * pixels.itemsize)  # type: ignore[arg-type]
    return bytearray(np.ascontiguousarray(pixels).data)


def _read_jpeg_shape(stream: bytes) -> tuple[int, ...]:
    start = 2
    while (marker := stream[start + 1]) not in _FRAME_MARKERS:
        start += 1 if marker == 0xFF else 2 + int.from_bytes(stream[start + 2 : start + 4])
    return struct.unpack_from(">HHB", stream, start + 5)


def _read_jpeg_2000_shape(stream: bytes) -> tuple[int, ...]:
    start = stream.index(b"\xff\x4f\xff\x51") + 8
    right, bottom, left, top, channels = struct.unpack_from(">4I16xH", stream, start)
    return bottom - top, right - left, channels


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(NAME, (__name__, decode_frame.__name__))
