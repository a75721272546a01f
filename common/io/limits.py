"""Size limits for inputs. The sizes in a header are checked before any memory is allocated."""

MAX_IMAGE_PIXELS = 150_000_000
MAX_FRAME_COUNT = 10_000
MAX_FILE_PIXELS = 1_000_000_000
MAX_FILE_BYTES = 4_000_000_000
MAX_TABLE_BYTES = 200_000_000
MAX_ARCHIVE_BYTES = 2_000_000_000_000
MAX_DOWNLOAD_BYTES = 20_000_000_000
MAX_COMPRESSION_RATIO = 200  # padding reaches 1,000
MIN_BYTES_FOR_RATIO = 100_000_000


class UnusableFileError(Exception):
    """The reason for excluding a file, as "kind" or "kind: detail"."""


def check_limit(amount: int, limit: int, unit: str) -> None:
    """Raise UnusableFileError if `amount` exceeds `limit`. `unit` names both in the message."""
    if amount > limit:
        raise UnusableFileError(f"too large: {amount:,} {unit}, and the limit is {limit:,}")


def check_expansion(packed_size: int, size: int) -> None:
    """Raise UnusableFileError if a file is too large once unpacked, or is large and consists of padding.

    Args:
        packed_size: The bytes that it occupies.
        size: The bytes that it unpacks to, or a lower bound.
    """
    check_limit(size, MAX_FILE_BYTES, "bytes once unpacked")
    if size > max(MIN_BYTES_FOR_RATIO, MAX_COMPRESSION_RATIO * packed_size):
        raise UnusableFileError(
            f"too large: {packed_size:,} bytes unpack to over {MAX_COMPRESSION_RATIO} times as many"
        )


def check_shape(frame_count: int, height: int, width: int) -> None:
    """Raise UnusableFileError if `frame_count` frames of `height` by `width` pixels are empty or exceed a limit."""
    if min(frame_count, height, width) < 1:
        raise UnusableFileError("damaged: its header describes an empty image")
    check_limit(height * width, MAX_IMAGE_PIXELS, "pixels in an image")
    check_limit(frame_count, MAX_FRAME_COUNT, "frames")
    check_limit(frame_count * height * width, MAX_FILE_PIXELS, "pixels in total")
