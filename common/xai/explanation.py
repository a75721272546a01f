"""The result type of every attribution method."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from matplotlib.figure import Figure

from common.preprocessing.concealment import blur_beyond_legibility
from common.xai import drawing
from common.xai.methods import INTEGRATED, LIME, OCCLUSION, Method, Options
from common.xai.overlap import resize_mask

MAX_PLOTTED_IMAGE_COUNT = 12


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The maps of one model by one method. A notebook displays it as `plot()`.

    Attributes:
        maps: float32 (n, H, W), or (n, D, H, W) for volumes. Higher means more evidence for the target.
        branches: The same by branch, where Grad-CAM or HiResCAM finds several.
        targets: The index of the class that each map explains, (n,).
        probabilities: The model's predictions, (n, classes).
        classes: The class names.
        images: The uint8 RGB images to draw on.
        model: The name of the member or ensemble.
        method: The attribution method.
        options: Its options.
        visible_mask: The pixels that preprocessing keeps, at the model's input size, or None for all.
        concealed_indices: The images that are drawn blurred, since they hold burned-in text.
        paths: For a run, each image's file.
        frames: For a run, each image's frame index in its file.
        unfamiliar: For a run, whether each image is unlike the training images.
        trained_on: For a run, whether it trained on each image or its subject.

    Example:
        >>> import xaimed
        >>> run = xaimed.load_run("xaimed-demo")
        >>> explanation = xaimed.explain(run, run.predictions.path[0], target="lesion")
        >>> explanation.maps.ndim, explanation.classes[explanation.targets[0]]
        (3, 'lesion')
    """

    maps: np.ndarray
    branches: dict[str, np.ndarray]
    targets: np.ndarray
    probabilities: np.ndarray
    classes: list[str]
    images: Sequence[np.ndarray]
    model: str
    method: Method
    options: Options
    visible_mask: np.ndarray | None = None
    concealed_indices: frozenset[int] = frozenset()
    paths: Sequence[str] = ()
    frames: Sequence[int] = ()
    unfamiliar: Sequence[bool] = ()
    trained_on: Sequence[bool] = ()

    @property
    def signed(self) -> bool:
        """Whether the maps also hold evidence against the target, as negative values."""
        return self.method.signed or (self.method.reads == "features" and self.options.signed)

    @property
    def has_evidence(self) -> np.ndarray:
        """For each image, whether any pixel supports the target. If none does, an unsigned map is all zero."""
        return self.maps.reshape(len(self.maps), -1).max(axis=1) > 0

    def resize_maps(self, size: Sequence[int]) -> Self:
        """Return a copy whose maps, and those of its branches, have the height and width `size`."""
        stacks = {"": self.maps} | self.branches
        resized = {name: np.stack([self._resize_map(values, size) for values in maps]) for name, maps in stacks.items()}
        return replace(self, maps=resized.pop(""), branches=resized)

    def conceal_images(self, is_annotated: np.ndarray) -> Self:
        """Return a copy that draws the images marked in `is_annotated` blurred, and their maps, which trace letters."""
        indices = frozenset(np.flatnonzero(is_annotated).tolist())
        images = [blur_beyond_legibility(image) if i in indices else image for i, image in enumerate(self.images)]
        return replace(self, images=images, concealed_indices=indices)

    def on_picture(self, index: int, branch: str | None = None) -> np.ndarray:
        """Return the map of the image at `index`, or that of its `branch`, at the size of the original image.

        Example:
            >>> import xaimed
            >>> run = xaimed.load_run("xaimed-demo")
            >>> explanation = xaimed.explain(run, run.predictions.path[0])
            >>> explanation.on_picture(0).shape == explanation.images[0].shape[:2]
            True
        """
        return self._resize_map(self._get_map(index, branch), self.images[index].shape[:-1])

    def overlay(self, index: int, branch: str | None = None) -> np.ndarray:
        """Draw one map on its image. Of a volume, draw the slice along the first axis that holds the peak of `maps`.

        Args:
            index: The image's index.
            branch: A key of `branches`, or None for the full model.

        Returns:
            uint8 RGB. A small image is enlarged to 600 pixels, to print well.

        Example:
            >>> import xaimed
            >>> run = xaimed.load_run("xaimed-demo")
            >>> xaimed.explain(run, run.predictions.path[0]).overlay(0).shape
            (600, 600, 3)
        """
        image, values = (self._select_slice(a, index) for a in (self.images[index], self._get_map(index, branch)))
        image = drawing.scale_image(image, max(drawing.PANEL_PIXELS, *image.shape))
        values, method = self._resize_map(values, image.shape[:2]), self.method
        if index in self.concealed_indices:  # drawn smooth, without LIME's outlines
            values, method = self._clear_blanked_pixels(blur_beyond_legibility(values)), OCCLUSION
        return drawing.draw_overlay(image, values, method, self.signed)

    def create_panel(self, index: int, title: str, branch: str | None = None) -> drawing.Panel:
        """Return the overlay for `index` and `branch` as a panel, whose `title` also says if there is no evidence."""
        if self._get_map(index, branch).max() <= 0:
            title = f"{title}\nno evidence".lstrip()
        return drawing.Panel(self.overlay(index, branch), title, self.signed)

    def describe_target(self, index: int) -> str:
        """Return the name and the probability of the class that the map at `index` explains."""
        target = self.targets[index]
        return f"{drawing.format_label(self.classes[target])} ({self.probabilities[index, target]:.0%})"

    def plot(self, indices: Sequence[int] | None = None) -> Figure:
        """Return a figure of the images at `indices`, by default the first 12, each beside its maps.

        Example:
            >>> import xaimed
            >>> run = xaimed.load_run("xaimed-demo")
            >>> xaimed.explain(run, run.predictions.path[0]).plot().savefig("gradcam.png")
        """
        groups = [
            [
                drawing.Panel(self._select_slice(self.images[i], i), self._format_image_title(i)),
                self.create_panel(i, f"{self.method.title}\n{self.describe_target(i)}"),
                *(self.create_panel(i, drawing.format_label(branch), branch) for branch in self.branches),
            ]
            for i in (range(len(self.maps))[:MAX_PLOTTED_IMAGE_COUNT] if indices is None else indices)
        ]
        return drawing.draw_panel_grid(drawing.pack_rows(groups))

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.plot().savefig(png, format="png", dpi=110)
        return png.getvalue()

    def __repr__(self) -> str:
        remark = f", {count} with no evidence" if (count := np.count_nonzero(~self.has_evidence)) else ""
        return f"<Explanation of {self.model} by {self.method.title}: maps of shape {self.maps.shape}{remark}>"

    def _get_map(self, index: int, branch: str | None) -> np.ndarray:
        return (self.maps if branch is None else self.branches[branch])[index]

    def _find_peak_slice(self, index: int) -> int:
        values = self.maps[index]
        return int((values == values.max()).sum(axis=(1, 2)).argmax())  # LIME's peak spans several slices

    def _select_slice(self, array: np.ndarray, index: int) -> np.ndarray:
        return array[self._find_peak_slice(index)] if self.maps.ndim == 4 else array

    def _format_image_title(self, index: int) -> str:
        title = f"Image {index}" + (f", slice {self._find_peak_slice(index)}" if self.maps.ndim == 4 else "")
        return title + ("\nUNFAMILIAR" if any(self.unfamiliar[index : index + 1]) else "")

    def _clear_blanked_pixels(self, values: np.ndarray) -> np.ndarray:
        return values if self.visible_mask is None else values * resize_mask(self.visible_mask, values.shape)

    def _resize_map(self, values: np.ndarray, size: Sequence[int]) -> np.ndarray:
        if values.shape == tuple(size):
            return values.copy()
        smooth = cv2.INTER_AREA if size[0] * size[1] < values.size else cv2.INTER_LINEAR
        interpolation = cv2.INTER_NEAREST_EXACT if self.method is LIME else smooth
        resized = self._clear_blanked_pixels(cv2.resize(values, (size[1], size[0]), interpolation=interpolation))
        return resized * (values.size / resized.size) if self.method is INTEGRATED else resized  # keeps the sum
