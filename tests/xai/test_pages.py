"""The output directory of `xaimed explain`, and the report's sections."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from common.backend import keras
from common.data.dataset import read_dataset
from common.errors import InputError
from common.files import read_csv
from common.preprocessing.concealment import RETOUCHING_CAPTION
from common.report import explanation_export
from common.report.blocks import Bullets, FigureBlock, Table, Text
from common.report.explanation_export import write_explanations
from common.report.maps_page import build_maps_section, build_trust_section
from common.report.scan_page import MAX_DRAWN_SCAN_COUNT, build_scan_section
from common.scans.descriptor import describe
from common.scans.model import ScanModel
from common.xai.cases import sample_balanced_indices
from common.xai.masks import match_mask_files, read_mask
from tests.xai.toys import CLASSES, SIZE, ToyRun, build_colour_model, generate_spot_images


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Nine images of each class, twice as wide as the run's. The first has the next class's spot."""
    data_directory = tmp_path_factory.mktemp("spots")
    (data_directory / "masks").mkdir()
    for label, name in enumerate(CLASSES):
        (data_directory / "images" / name).mkdir(parents=True)
        for i, (image, mask) in enumerate(
            zip(*generate_spot_images([(label + 1) % 3] + [label] * 8, label), strict=True)
        ):
            Image.fromarray(image.repeat(2, axis=1)).save(data_directory / f"images/{name}/secret {name}{i}.png")
            Image.fromarray(mask.repeat(2, axis=1).astype(np.uint8)).save(
                data_directory / f"masks/secret {name}{i}.png"
            )
    return data_directory


@pytest.fixture(scope="module")
def dataset(data_directory):
    return read_dataset(data_directory / "images", size=SIZE)


def export_explanations(run, dataset, out, trained_on=False, **changes):
    flags = pd.DataFrame({"trained_on": trained_on, "unfamiliar": False}, index=dataset.rows.index)
    arguments = {"methods": ["gradcam"], "model": "final", "flag_images": lambda indices: flags.loc[indices]}
    return write_explanations(run, dataset, out, **arguments | changes)


def test_the_default_sample_is_exported_with_mask_scores(run, dataset, data_directory, tmp_path, capsys):
    trained_on = (dataset.rows.label == "red").to_numpy()
    methods = ["gradcam", "lime"]
    index = export_explanations(
        run, dataset, tmp_path, methods=methods, masks=data_directory / "masks", trained_on=trained_on, samples=60
    )
    page, cases = index.read_text(encoding="utf-8"), read_csv(tmp_path / "images.csv")
    assert cases.label.value_counts().to_dict() == dict.fromkeys(CLASSES, 4)
    assert (cases.trained_on == (cases.label == "red")).all()
    assert "12 of 27 images" in capsys.readouterr().err and "12 of 27 images" in page
    assert "trained on 4 of these" in page and "Grad-CAM of final: better than chance" in page
    assert page.count(RETOUCHING_CAPTION) == len(list(tmp_path.glob("figures/maps-*.png"))) == 2

    for case in cases.itertuples():
        values = np.load(tmp_path / f"maps/{case.name}-gradcam.npy")
        image = np.asarray(Image.open(case.path))
        assert values.shape == image.shape[:2] and image.max(axis=2).flat[values.argmax()] == 250
        with Image.open(tmp_path / f"overlays/{case.name}-lime.png") as overlay:
            assert overlay.info["dpi"] == pytest.approx((300, 300), abs=0.01) and overlay.size == (600, 300)

    overlap = read_csv(tmp_path / "masks.csv")
    assert len(overlap) == 24 and (overlap.pointing[overlap.method == "gradcam"] == 1).all()
    assert (overlap.centre_point == 0).all() and (overlap.random_point < 0.05).all()
    assert read_csv(tmp_path / "tables/trust-masks.csv").images.tolist() == [
        8,
        8,
    ]  # without the images that the run trained on
    assert read_csv(tmp_path / "trust.csv").images.tolist() == [explanation_export.TRUST_IMAGE_COUNT] * 2


def test_a_limit_costs_no_more_trust_checks(run, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(explanation_export, "MAX_DISPLAYED_IMAGE_COUNT", 2)
    counts = []
    for limit in (10, 500):
        run.prediction_count = 0
        export_explanations(run, dataset, tmp_path / str(limit), limit=limit, target="green", model="keen")
        counts.append(run.prediction_count)
    assert counts[1] - counts[0] == len(dataset) - 10
    assert read_csv(tmp_path / "500/images.csv").explained.tolist() == ["green"] * len(dataset)


def test_the_default_sample_is_bounded_with_many_classes(dataset, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(explanation_export, "MAX_DISPLAYED_IMAGE_COUNT", 2)
    classes = [f"class {index:03}" for index in range(100)]
    head = [keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(100, "softmax")]
    run = ToyRun({"only": keras.Sequential([keras.Input((SIZE, SIZE, 3)), *head])})
    run.classes, run.ensembles = classes, ["final"]
    del run.combiners["vote"]
    rows = dataset.select_rows(np.arange(200) % len(dataset)).rows.assign(label=classes * 2)
    page = export_explanations(run, replace(dataset, rows=rows), tmp_path).read_text(encoding="utf-8")
    cases = read_csv(tmp_path / "images.csv")
    assert len(cases) == cases.label.nunique() == len(list(tmp_path.glob("maps/*"))) == 48
    for text in (page, capsys.readouterr().err):
        assert "48 of 200 images" in text and "at most 48" in text


def test_an_image_has_evidence_only_if_every_method_finds_some(dataset, tmp_path):
    model = build_colour_model()
    model.layers[-1].set_weights([np.diag([60.0, -60, 60])])  # green is evidence against its class
    run = ToyRun({"only": model})
    subset = dataset.select_rows(dataset.rows.index[dataset.rows.path.str.endswith(("red1.png", "green1.png"))])

    def list_labels_with_evidence(target, *methods):
        out = tmp_path / "-".join([target, *methods])
        export_explanations(run, subset, out, methods=methods, target=target, score="logit")
        cases = read_csv(out / "images.csv")
        return cases.label[cases.has_evidence].tolist()

    assert list_labels_with_evidence("red", "gradcam") == ["red"]
    assert list_labels_with_evidence("green", "saliency") == ["green"]  # the magnitude of a negative gradient
    assert list_labels_with_evidence("green", "saliency", "gradcam") == []


def test_unlabelled_images_are_drawn_from_each_predicted_class(run, dataset, tmp_path):
    export_explanations(run, replace(dataset, rows=dataset.rows.assign(label="")), tmp_path)
    assert read_csv(tmp_path / "images.csv").predicted.value_counts().tolist() == [4, 4, 4]


@pytest.mark.parametrize("arguments", [{"limit": 0}, {"methods": ["magic"]}, {"model": "x"}, {"target": "x"}])
def test_an_invalid_argument_is_refused_before_any_output(run, dataset, tmp_path, arguments):
    with pytest.raises(InputError):
        export_explanations(run, dataset, tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_masks_must_match_one_image_each(tmp_path):
    (tmp_path / "a.png").touch()
    rows, _ = match_mask_files(tmp_path, pd.DataFrame({"path": ["x/b.jpg", "x/a.jpg"]}))
    assert rows.mask_path.to_dict() == {1: tmp_path / "a.png"}
    for paths, message in [(["b.jpg"], "No mask"), (["a.nii"] * 2, "No mask"), (["x/a.jpg", "y/a.jpg"], "Several")]:
        with pytest.raises(InputError, match=message):
            match_mask_files(tmp_path, pd.DataFrame({"path": paths}))
    with pytest.raises(InputError, match="cannot be read"):
        read_mask(tmp_path / "a.png", (8, 8))


@pytest.mark.parametrize(("mode", "suffix"), [("1", "png"), ("L", "jpg"), ("RGBA", "png"), ("I;16", "tif")])
def test_masks_in_any_format(tmp_path, mode, suffix):
    [mask] = generate_spot_images([0])[1]
    Image.fromarray(255 * mask.astype(np.uint8)).convert(mode).save(tmp_path / f"mask.{suffix}")
    assert (read_mask(tmp_path / f"mask.{suffix}", mask.shape) == mask).all()


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("uvw")), min_size=1), st.integers(1, 9))
def test_cases_are_balanced_over_classes_then_subjects(pairs, count):
    rows = pd.DataFrame(pairs, columns=["label", "subject"]).assign(digest=range(len(pairs)))
    selected_rows = rows.loc[sample_balanced_indices(rows, count, seed=0)]
    assert selected_rows.index.is_unique and len(selected_rows) == min(count, len(rows))
    assert selected_rows.equals(rows.loc[sample_balanced_indices(rows[::-1], count, seed=0)])
    for label, available in rows.groupby("label"):
        class_rows = selected_rows[selected_rows.label == label]
        assert len(class_rows) >= min(len(available), count // 2)
        assert class_rows.subject.nunique() == min(len(class_rows), available.subject.nunique())


def test_the_report_pairs_correct_and_wrong_predictions_and_names_no_file(run, dataset):
    section = build_maps_section(run, dataset, ["gradcam", "saliency"], ["final", "no-blue"], per_class=2, seed=0)
    by_class, *by_model = [block for block in section.blocks if isinstance(block, FigureBlock)]
    titles = [axes.get_title() for axes in by_class.figure.axes]
    assert titles[:6] == [f"{name}\n{outcome}" for name in sorted(CLASSES) for outcome in ("right", "WRONG")]
    assert [title.split()[0] for title in titles[6:8]] == ["blue", "red"]
    assert len(by_model) == 2 and "secret" not in repr(section) + "".join(titles)


def test_the_report_states_which_maps_beat_chance(run, dataset, data_directory):
    section = build_trust_section(run, dataset, ["gradcam"], ["keen", "final"], 8, 0, data_directory / "masks")
    [findings] = [block for block in section.blocks if isinstance(block, Bullets)]
    assert findings.items[0].startswith("Grad-CAM of keen, final: better than chance.")
    tables = {block.name: block.frame for block in section.blocks if isinstance(block, Table)}
    assert tables["trust-masks"].pointing.tolist() == [1, 1]


def test_masks_with_one_stem_are_matched_by_directory(tmp_path):
    for name in ("x", "y"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").touch()
    rows, _ = match_mask_files(tmp_path, pd.DataFrame({"path": ["data/y/a.jpg", "data/z/a.jpg", "data/x/a.jpg"]}))
    assert rows.mask_path.to_dict() == {0: tmp_path / "y/a.png", 2: tmp_path / "x/a.png"}
    with pytest.raises(InputError, match="its own mask"):
        match_mask_files(tmp_path, pd.DataFrame({"path": [str(tmp_path / "x/a.png")]}))


def test_unpaired_images_and_masks_are_reported(run, dataset, tmp_path, capsys):
    (tmp_path / "masks").mkdir()
    for name in ("secret red1", "secret red2", "unpaired17"):
        Image.new("L", (2 * SIZE, SIZE), 255).save(tmp_path / f"masks/{name}.png")
    page = export_explanations(run, dataset, tmp_path / "out", masks=tmp_path / "masks").read_text(encoding="utf-8")
    assert "25 images with no mask, and 1 mask with no image" in page and "unpaired17" not in page
    assert "unpaired17.png" in capsys.readouterr().err


def save_with_orientation(pixels, path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    return path


def test_a_mask_follows_its_exif_orientation(tmp_path):
    stored = np.random.default_rng(0).integers(0, 2, (20, 30), np.uint8)
    path = save_with_orientation(stored, tmp_path / "mask.png", 6)
    np.testing.assert_array_equal(read_mask(path, (60, 40)), np.rot90(stored, -1))
    with pytest.raises(InputError, match="aspect ratio"):
        read_mask(path, (40, 60))


@pytest.mark.parametrize(("orientation", "size"), [(3, (20, 30)), (2, (20, 30)), (6, (20, 20))])
def test_an_untagged_mask_is_refused_where_its_images_orientation_makes_it_ambiguous(tmp_path, orientation, size):
    pixels = np.ones(size, np.uint8)
    image_path = str(save_with_orientation(pixels, tmp_path / "image.jpg", orientation))
    Image.fromarray(pixels).save(tmp_path / "untagged.png")
    with pytest.raises(InputError, match=f"EXIF orientation {orientation}"):
        read_mask(tmp_path / "untagged.png", size, image_path)
    assert read_mask(save_with_orientation(pixels, tmp_path / "tagged.png", 1), size, image_path).all()


def test_the_figures_do_not_grow_with_the_class_count(run, dataset):
    layouts = []
    for class_count in (50, 100):
        rows = dataset.select_rows(np.arange(2 * class_count) % len(dataset)).rows
        rows = rows.assign(label=[f"class {index // 2:03}" for index in rows.index])
        section = build_maps_section(run, replace(dataset, rows=rows), ["gradcam"], ["final", "no-blue"], 2, 0)
        figures = [block for block in section.blocks if isinstance(block, FigureBlock)]
        layouts.append([len(block.figure.axes) for block in figures])
        assert len(figures) == 5 and max(block.figure.get_figheight() for block in figures) < 20
        assert all(RETOUCHING_CAPTION in block.caption for block in figures)
        assert f"12 commonest of {class_count} classes" in repr(section)
    assert layouts[0] == layouts[1]


def test_the_scan_page_states_its_folding_and_draws_a_bounded_number_of_scans(run, dataset):
    labels = pd.Index(CLASSES).get_indexer(dataset.rows.label)
    model = ScanModel(len(CLASSES)).fit(describe(dataset.pixels(range(len(dataset)))), labels)
    section, slices = build_scan_section(run, model, dataset, 200, None, 0)
    figures = [block for block in section.blocks if isinstance(block, FigureBlock)]
    text = " ".join(block.text for block in section.blocks if isinstance(block, Text))
    assert "folded left onto right" in text and f"first {MAX_DRAWN_SCAN_COUNT} of 27" in text
    assert len(slices) == 27 and len(figures) == 6
    assert all(RETOUCHING_CAPTION in block.caption for block in figures)
