"""No page or figure shows an identifier by default."""

import cv2
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import xaimed
from common.data.phantoms import generate_phantom_scan
from tests.data.layouts import write_dicom
from xaimed.cli import main

SIZE = 192


def draw_ink():
    ink = np.zeros((SIZE, SIZE), np.uint8)
    for line, text in enumerate(["DOE JANE", "1961-03-12", "MRN 4471902"]):
        cv2.putText(ink, text, (40, 80 + 20 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255, 1)
    return ink > 127


def measure_legibility(image):
    """The correlation of the image's fine detail with the ink's."""
    grey = cv2.resize(np.asarray(image)[..., :3].mean(axis=2), (SIZE, SIZE), interpolation=cv2.INTER_AREA)
    details = [(values - cv2.GaussianBlur(values, (0, 0), 2)).ravel() for values in (grey, draw_ink().astype(float))]
    return abs(np.corrcoef(*details)[0, 1]) if details[0].any() else 0


@pytest.fixture(scope="module")
def annotated_data(tmp_path_factory):
    """Dark text across the anatomy, which no detector here finds. One subject is in both train and test."""
    directory = tmp_path_factory.mktemp("annotated")
    for number in range(8):
        label = ("healthy", "lesion")[number % 2]
        for index, image in enumerate(generate_phantom_scan(label, 2, SIZE, np.random.default_rng(number))[0]):
            path = directory / ("test" if number == index == 0 else "train") / label / f"secret{number}-{index}.dcm"
            pixels = (4095 * image * ~draw_ink()).astype(np.uint16)
            write_dicom(path, pixels, PatientID=f"secret{number}", BurnedInAnnotation="YES")
    return directory


@pytest.fixture
def drawn_content(monkeypatch):
    """Every image and text of the figures that are saved."""
    images, texts, save_figure = [], [], Figure.savefig

    def record_figure(figure, *arguments, **options):
        images.extend(image.get_array() for axes in figure.axes for image in axes.images)
        texts.extend(text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text")))
        save_figure(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", record_figure)
    return images, texts


def read_page_text(directory):
    paths = [*directory.glob("*.html"), *directory.glob("tables/*")]
    return " ".join(path.read_text(encoding="utf-8") for path in paths)


def test_declared_text_and_file_names_are_in_no_page_or_figure(annotated_data, frozen_options, tmp_path, drawn_content):
    images, texts = drawn_content
    run = xaimed.train("ceoe-net", annotated_data, out=tmp_path / "run", **frozen_options | {"image_size": SIZE})
    explain = ["explain", str(run.folder), str(annotated_data), "--limit", "1", "--samples", "4"]
    assert main([*explain, "--out", str(tmp_path / "maps"), "--method", "integrated-gradients,lime"]) == 0
    assert main(["audit", str(annotated_data), "--out", str(tmp_path / "audit")]) == 1
    overlays = [Image.open(path) for path in tmp_path.glob("maps/overlays/*.png")]
    overlays.append(xaimed.explain(run, next(annotated_data.rglob("*.dcm")), "saliency").overlay(0))

    assert len(images) > 10 and max(map(measure_legibility, images + overlays)) < 0.15
    for name in ("run", "maps", "audit"):
        page_text = read_page_text(tmp_path / name)
        assert "secret" not in page_text + " ".join(texts) and "BurnedInAnnotation" in page_text

    assert main([*explain, "--out", str(tmp_path / "maps"), "--show-ids"]) == 0
    assert max(map(measure_legibility, images)) > 0.4 and "secret" in read_page_text(tmp_path / "maps")
    assert not list(tmp_path.glob("maps/overlays/*lime*"))
