"""The `endoscopy` domain."""

from typing import Any

import numpy as np

from common.data.domain import Domain
from common.preprocessing.endoscopy import find_position_box


def run_shortcut_study(experiment: Any) -> Any:
    """Return the overlay study of `experiment`. It is imported here, since reading data needs no TensorFlow."""
    from gi_xai.endoscopy.shortcut import measure_shortcut

    return measure_shortcut(experiment)


class Endoscopy(Domain):
    """Frames from gastrointestinal endoscopy. The directory and column names are HyperKvasir's."""

    name = "endoscopy"
    wrapper_directories = (
        "(upper|lower)-gi-tract",
        "anatomical-landmarks|pathological-findings|quality-of-mucosal-views|therapeutic-interventions",
    )
    column_names = {"path": ["videofile"], "label": ["finding"]}  # noqa: RUF012 (read-only)
    studies = {"shortcut": run_shortcut_study}  # noqa: RUF012 (read-only)

    def find_overlay(self, image: np.ndarray) -> np.ndarray | None:
        """Return a mask of the green box in `image` that shows the endoscope's position, or None."""
        return mask if (mask := find_position_box(image)).any() else None
