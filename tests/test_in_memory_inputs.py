"""DataFrames, arrays and PIL images give the results of the same data on disk."""

import gc
import pickle
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import xaimed
from common.data.dataset import read_dataset
from common.data.phantoms import generate_phantom_scan
from common.errors import InputError
from common.io import memory
from common.io.options import ReadOptions


def make_pixels(shape=(12, 16, 3), seed=0, dtype=np.uint8):
    """Return random pixels of `shape` and `dtype`, from `seed`."""
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def write_png(pixels, path):
    """Write `pixels` to `path` as a PNG, and return the path."""
    path.write_bytes(imagecodecs.png_encode(pixels))
    return path


@pytest.fixture
def image_paths(tmp_path):
    return [write_png(make_pixels(seed=seed), tmp_path / f"{seed}.png") for seed in range(4)]


IMAGE_SPECIFICATIONS = st.tuples(
    st.integers(0, 2),  # so few seeds and sizes that some images are identical
    st.sampled_from([(3, 9), (4, 4), (20, 7)]),
    st.sampled_from([(), (1,), (3,), (4,)]),
    st.sampled_from(["path", "array", "fortran", "pil", "float", "uint16"]),
)


@given(st.lists(IMAGE_SPECIFICATIONS, min_size=1, max_size=6), st.sampled_from(["list", "path", "image"]))
def test_any_mix_of_inputs_equals_the_same_pixels_as_png_files(tmp_path_factory, specifications, container):
    directory, inputs, paths = tmp_path_factory.mktemp("mix"), [], []
    for index, (seed, size, channels, kind) in enumerate(specifications):
        pixels = make_pixels(size + channels, seed, np.uint16 if kind == "uint16" else np.uint8)
        paths.append(write_png(pixels, directory / f"{9 - index}.png"))
        conversions = {
            "path": paths[-1],
            "fortran": np.asfortranarray(pixels),
            "pil": Image.open(paths[-1]).copy(),
            "float": (pixels / 255).astype(np.float32),
        }
        inputs.append(conversions.get(kind, pixels))
    if container != "list":
        cells = np.empty(len(inputs), object)
        for index, cell in enumerate(inputs):
            cells[index] = cell
        inputs = pd.DataFrame({container: cells}, index=np.arange(len(cells))[::-1])
    actual, expected = (read_dataset(data, size=8, labelled=False) for data in (inputs, paths))
    assert len(actual) == len(specifications)
    pd.testing.assert_frame_equal(actual.rows.drop(columns="path"), expected.rows.drop(columns="path"))
    assert (actual.pixels(range(len(actual))) == expected.pixels(range(len(actual)))).all()


@pytest.mark.parametrize("shape", [(5, 8, 9), (1, 8, 9), (5, 8, 9, 1), (3, 8, 9, 3)])
def test_a_batch_gives_a_frame_for_each_image(shape):
    batch = make_pixels(shape)
    frames = xaimed.read_image(batch)
    assert frames.shape == (*shape[:3], 3) and (frames == batch.reshape(*shape[:3], -1)).all()
    assert len(xaimed.manifest(batch)) == len(batch)


def test_booleans_int16_and_big_endian_arrays_are_scaled():
    ramp = np.tile(np.arange(256), (8, 1))
    assert (xaimed.read_image(ramp > 99)[0, ..., 0] == 255 * (ramp > 99)).all()
    assert (xaimed.read_image((8 * ramp - 1024).astype(np.int16))[0, ..., 0] == ramp).all()
    assert (xaimed.read_image((8 * ramp).astype(">u2"))[0, ..., 0] == ramp).all()


@pytest.mark.parametrize("mode, suffix", [("P", "png"), ("LA", "png"), ("1", "png"), ("CMYK", "jpg"), ("F", "tif")])
def test_a_pil_image_equals_its_file_and_is_not_modified(tmp_path, mode, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = 1 if suffix == "tif" else 6  # displayed rotated clockwise
    Image.fromarray(make_pixels()).convert(mode).save(path, exif=exif)
    with Image.open(path) as image:
        assert np.array_equal(xaimed.read_image(image), xaimed.read_image(path))
        assert image.size == (16, 12)


@pytest.mark.parametrize(
    "data, message",
    [
        (make_pixels((3, 8, 9)), r"\(3, 8, 9\) is ambiguous: one channels-first image"),
        (make_pixels((2, 3, 8, 9)), r"channels last; got \(3, 8, 9\)"),
        (make_pixels((8, 9, 2)), r"got \(8, 9, 2\)"),
        (make_pixels((8,)), r"got \(8,\)"),
        (np.zeros((0, 9), np.uint8), r"got \(0, 9\)"),
        ([make_pixels(), np.linspace(0, 255, 64).reshape(8, 8)], "Image 1 has dtype float64 and values from 0 to 255"),
        (np.linspace(-1, 1, 64).reshape(8, 8), "from -1 to 1, so its scale is ambiguous"),
        (np.full((8, 8), np.nan), "from nan to nan"),
        (np.arange(64, dtype=np.int64).reshape(8, 8), "dtype int64"),
        ([[1, 2], [3, 4]], "got int"),
        ({"path": ["a.png"]}, "got dict"),
        (None, "got NoneType"),
        (pd.DataFrame({"label": ["a"]}), "no path column"),
    ],
)
def test_ambiguous_inputs_are_refused_with_the_cause(data, message):
    with pytest.raises(InputError, match=message):
        xaimed.manifest(data)


def test_read_image_refuses_images_of_different_sizes():
    with pytest.raises(InputError, match=r"one size; got the sizes \[\(8, 9\), \(9, 9\)\]"):
        xaimed.read_image([make_pixels((8, 9)), make_pixels((9, 9))])


def test_a_data_frame_may_have_integer_and_missing_labels_and_relative_paths(image_paths, monkeypatch):
    monkeypatch.chdir(image_paths[0].parent)
    paths = [Path("3.png"), "1.png", image_paths[2], Path("0.png")]
    table = pd.DataFrame({"path": paths, "label": [1, 0, None, 1], "subject": ["=a", "007", "b,c", "é"]})
    for data in table.set_axis([9, 9, 2, 5]), table.set_index("path"), table.astype({"label": "Int64"}):
        manifest = xaimed.manifest(data)
        assert list(manifest.path) == [image_paths[index].as_posix() for index in (3, 1, 2, 0)]
        assert list(manifest.label) == ["1", "0", "", "1"] and list(manifest.subject) == list(table.subject)


def test_a_series_and_a_string_array_are_lists_of_paths(image_paths):
    expected = [path.as_posix() for path in image_paths]
    for data in pd.Series(expected), np.array(expected), pd.Series(image_paths):
        assert list(xaimed.manifest(data).path) == expected


def test_a_manifest_of_files_or_of_arrays_reads_back(phantoms):
    for manifest in xaimed.manifest(phantoms), xaimed.manifest(make_pixels((5, 8, 9))):
        gc.collect()
        subset = manifest.iloc[::-2].assign(label="NA")
        assert xaimed.manifest(subset).to_dict("list") == subset.to_dict("list")


def test_images_take_precedence_over_their_file_names():
    table = pd.DataFrame({"filename": ["a.png", "b.png"], "path": "gone", "image": list(make_pixels((2, 8, 9)))})
    assert (read_dataset(table, labelled=False).read_original(1)[..., 0] == table.image[1]).all()


def test_labels_may_be_a_data_frame(image_paths, tmp_path):
    labels = pd.DataFrame({"file": [path.name for path in image_paths], "label": [0, 1, 1, 0]}).iloc[::-1]
    assert list(xaimed.manifest(image_paths, labels=labels).label) == list("0110")
    assert list(read_dataset(image_paths, ReadOptions(labels=labels)).rows.label) == list("0110")
    assert list(xaimed.audit(image_paths, tmp_path / "audit", labels=labels).groups.label) == list("0110")
    with pytest.raises(InputError, match="expected a path or a DataFrame"):
        xaimed.manifest(image_paths, labels=[0, 1, 1, 0])


def test_an_audit_counts_identical_arrays_and_may_write_to_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary = xaimed.audit([make_pixels(seed=seed) for seed in (0, 1, 0)], ".").summary
    assert (summary["images"], summary["exact_copies"]) == (3, 1)


def test_files_live_as_long_as_their_data_set_and_are_pickled_with_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    batch = make_pixels((2, 8, 9, 3), seed=77)
    dataset = read_dataset(pd.DataFrame({"image": list(batch), "label": ["a", "b"]})).select_rows([1])
    path, pickled_dataset = dataset.rows.path[0], pickle.dumps(dataset)
    gc.collect()
    assert (dataset.read_original(0) == batch[1]).all()
    del dataset
    gc.collect()
    assert path not in memory.FILES and not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="does not exist"):
        read_dataset(path)
    assert (pickle.loads(pickled_dataset).read_original(0) == batch[1]).all()


def test_a_run_trains_predicts_explains_and_evaluates_in_memory(tmp_path, no_report):
    from tests.tiny import QUICK_CEOE

    def make_table(subject_indices):
        rows = []
        for index in subject_indices:
            label = ("healthy", "lesion")[index % 2]
            image = generate_phantom_scan(label, 1, 48, np.random.default_rng(index))[0][0]
            rows.append({"image": xaimed.read_image(image)[0], "subject": f"s{index}", "label": index % 2})
        return pd.DataFrame(rows)

    table, new_table = make_table(range(24)), make_table(range(24, 30))
    settings = QUICK_CEOE | {"members": ["tiny-plain", "tiny-dense"], "epochs": 1}
    labels = table[["subject", "label"]]
    run = xaimed.train("ceoe-net", table.drop(columns="label"), tmp_path / "run", labels=labels, **settings)
    assert list(run.classes) == ["0", "1"] and len(run.manifest) == 24

    images = [new_table.image[index] for index in (2, 0, 2)]
    paths = [write_png(image, tmp_path / f"{index}.png") for index, image in enumerate(images)]
    actual, expected = (run.predict(data).drop(columns=["path", "scan"], errors="ignore") for data in (images, paths))
    pd.testing.assert_frame_equal(actual, expected)
    actual, expected = (xaimed.explain(run, data, target=[0, 1, 1]) for data in (np.stack(images), paths))
    assert len(actual.maps) == 3 and np.array_equal(actual.maps, expected.maps)
    with pytest.raises(InputError, match=r"Cannot explain memory://.*/image-1 \(blank"):
        xaimed.explain(run, [images[0], np.zeros((8, 8), np.uint8)])

    labels = new_table[["subject", "label"]]
    metrics = xaimed.evaluate(run, new_table.drop(columns="label"), tmp_path / "evaluation", labels=labels)
    assert "accuracy" in set(metrics.metric)
