"""The record that each step of reading a data set adds to."""

from dataclasses import dataclass

from common.io.headers import Header
from common.io.images import Source

Reasons = dict[str, str]
"""Path -> why it is excluded."""


@dataclass(slots=True)
class Sample:
    """An image, a multi-frame file, a volume or a series. An empty string means unknown."""

    source: Source
    header: Header
    digests: list[str]
    """One for each frame. Empty until the source is decoded. A blank frame has an empty digest."""
    root: str = ""
    """The directory or zip that it was found in. Empty if the user named this file or series."""
    frame: int | None = None
    """The single frame that a manifest lists."""
    label: str = ""
    subject: str = ""
    subject_source: str = "none"
    scan: str = ""
    visit: str = ""
    date: str = ""
    image_id: str = ""
    given_split: str = ""
    age: str = ""
    sex: str = ""
    site: str = ""
    reason: str = ""
    """Why it cannot be decoded, if it cannot."""
    position: tuple[int, int] = (0, 0)
    """Where the caller first named it: the index of the argument, and the line if that is a manifest."""

    @property
    def path(self) -> str:
        """The path of the source."""
        return self.source.path

    @property
    def file_name(self) -> str:
        """The last component of `path`."""
        return self.path.rpartition("/")[2]
