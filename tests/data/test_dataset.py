import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import xaimed
from common import files
from common.cache import CacheNamespace, get_cache_directory
from common.data.dataset import read_dataset
from common.errors import InputError
from common.io import limits, pixel_store, storage
from common.io.headers import compute_pseudonym, match_subjects
from common.io.options import ReadOptions
from tests.data.layouts import (
    make_head,
    write_adni_tree,
    write_dicom,
    write_image,
    write_images,
    write_nifti,
    write_series,
    write_zip,
)

SLICE = make_head()[12]


def get_column(dataset, name):
    """Map each file name in `dataset` to its value in the column `name`."""
    return dict(zip((path.rpartition("/")[2] for path in dataset.rows.path), dataset.rows[name], strict=True))


def set_old_timestamps(directory):
    """Backdate the files in `directory`, since the stamp of a file that was just written is not cached."""
    for path in directory.rglob("*"):
        os.utime(path, (1e9, 1e9))


@pytest.fixture
def decoded_paths(monkeypatch):
    paths, decode = [], pixel_store.decode_source
    monkeypatch.setattr(
        pixel_store, "decode_source", lambda source, *args: paths.append(source.path) or decode(source, *args)
    )
    return paths


@pytest.mark.parametrize(
    "first, second",
    [
        ("A/1.png", "B/2.png"),
        ("archive/Data/A/1.png", "archive/Data/B/2.png"),
        ("set/train/A/1.png", "set/Testing/B/2.png"),
        ("A/train/1.png", "B/test/2.png"),
        ("A/images/1.png", "B/images/2.png"),
        ("A/ADNI/999_S_9001/MPRAGE/1.png", "B/999_S_9002/2.png"),
        (
            "labeled-images/lower-gi-tract/pathological-findings/A/1.png",
            "labeled-images/upper-gi-tract/anatomical-landmarks/B/2.png",
        ),
    ],
)
def test_the_class_directory_is_detected(tmp_path, first, second):
    write_images(tmp_path, first, second, "preview.png")
    dataset = read_dataset(tmp_path)
    assert get_column(dataset, "label") == {"1.png": "A", "2.png": "B"}
    assert dataset.left_out.reason.tolist() == ["no label"]


def test_several_directories_may_be_the_classes_or_the_splits(tmp_path):
    write_images(tmp_path, "train/A/1.png", "train/B/2.png", "valid/A/3.png")
    assert read_dataset([tmp_path / "train/B", tmp_path / "train/A"]).rows.label.tolist() == ["B", "A"]
    rows = read_dataset([tmp_path / "train", tmp_path / "valid"]).rows
    assert rows.given_split.tolist() == ["train", "train", "validation"]


def test_spellings_of_one_class_are_joined(tmp_path):
    names = "train/MildDemented/1.png", "test/mild demented/2.png", "train/HER2/3.png", "train/HER2-/4.png"
    write_images(tmp_path, *names)
    assert sorted(read_dataset(tmp_path).rows.label) == ["HER2", "HER2-", "MildDemented", "MildDemented"]


def test_an_accent_as_macos_stores_it_makes_no_second_class(tmp_path):
    write_images(tmp_path, "train/D\u00e9mence/1.png", "test/De\u0301mence/2.png")
    assert read_dataset(tmp_path).rows.label.nunique() == 1


def test_merge_joins_classes_and_validates_their_names(tmp_path):
    write_images(tmp_path, "Mild/1.png", "Moderate/2.png", "None/3.png")
    merged = read_dataset(tmp_path, ReadOptions(merge={"Ill": ["mild", "Moderate"]}))
    assert merged.rows.label.tolist() == ["Ill", "Ill", "None"]
    misspelt = ReadOptions(merge={"Ill": ["Mild", "Moderat"]})
    with pytest.raises(InputError, match="Did you mean 'Moderate'"):
        read_dataset(tmp_path, misspelt)
    assert read_dataset(tmp_path, misspelt, labelled=False).rows.label.tolist() == ["Ill", "Moderate", "None"]
    with pytest.raises(InputError, match="Choose one"):
        read_dataset(tmp_path, ReadOptions(merge={"A": ["Mild"], "B": ["Mild"]}))


def test_masks_system_files_and_other_files_are_not_samples(tmp_path, capsys):
    write_images(tmp_path, "images/1.png", "masks/1.png", "images/._1.png", "__MACOSX/images/1.png")
    for name in "Thumbs.db", ".DS_Store", "notes.txt", "images/2.png":
        (tmp_path / name).write_text("text")
    dataset = read_dataset(tmp_path, labelled=False)
    assert dataset.rows[["path", "label"]].values.tolist() == [[(tmp_path / "images/1.png").as_posix(), ""]]
    assert [reason.partition(":")[0] for reason in dataset.left_out.reason] == ["damaged", "a mask", "not an image"]
    assert "1 (damaged)" in capsys.readouterr().err


def test_an_audit_inside_the_data_is_not_read_by_the_next(phantoms, tmp_path):
    data = shutil.copytree(phantoms.parent, tmp_path / "data/phantoms").parent
    (data / "phantoms/notes.html").write_text("text")
    expected = read_dataset(data, labelled=False).rows
    xaimed.audit(data, out=data / "audit")
    write_image(data / "audit/figures/extra.png")
    xaimed.audit(data, out=data / "audit")
    dataset = read_dataset(data, labelled=False)
    assert dataset.rows.equals(expected)
    assert dataset.left_out.values.tolist()[0] == [(data / "audit").as_posix(), "an output of xaimed audit"]
    assert len(read_dataset(data / "audit", labelled=False)) > 0


def test_no_usable_file_raises_an_error_with_the_reason(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_dataset(tmp_path / "absent")
    with pytest.raises(InputError, match="no file"):
        read_dataset(tmp_path)
    (tmp_path / "broken.zip").write_text("text")
    with pytest.raises(InputError, match="not a zip file"):
        read_dataset(tmp_path)
    write_images(tmp_path, "1.png")
    with pytest.raises(InputError, match=r"no label.*--labels"):
        read_dataset(tmp_path)


def test_subjects_come_from_the_path_then_the_header_then_a_directory(tmp_path):
    write_images(tmp_path, "a/A/OAS1_9001_MR1_mpr-1_100.jpg", "a/B/OAS1_9001_MR2_mpr-1_100.jpg")
    rows = read_dataset(tmp_path / "a").rows
    assert (set(rows.subject), rows.scan.tolist()) == ({"OAS1_9001"}, ["OAS1_9001_MR1", "OAS1_9001_MR2"])

    for name, patient in ("A/1.dcm", "007"), ("B/2.dcm", "007"), ("B/3.dcm", "008"):
        write_dicom(tmp_path / "b" / name, SLICE, PatientID=patient, PatientAge="071Y", PatientSex="F")
    dataset = read_dataset(tmp_path / "b")
    assert (dataset.subject_source, dataset.rows.scan.tolist()) == ("header", ["007", "007", "008"])
    assert (set(dataset.rows.age), set(dataset.rows.sex)) == ({71}, {"F"})

    write_images(tmp_path, "c/A/p1/1.png", "c/A/p2/1.png", "c/B/p3/1.png")
    assert read_dataset(tmp_path / "c").rows.subject.tolist() == ["p1", "p2", "p3"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "patient", ["4711", "MÜLLER-j", "MUELLER01", "Muller7", "x19310528", "28.05.1931", "310528-1234"]
)
def test_no_name_or_birth_date_is_copied_from_a_header(tmp_path, monkeypatch, capsys, patient):
    monkeypatch.setenv("XAIMED_CACHE", str(tmp_path / "cache"))
    identifiers = {"PatientName": "Müller^Josefine", "PatientBirthDate": "19310528", "PatientID": patient}
    write_dicom(tmp_path / "data/A/1.dcm", SLICE, SpecificCharacterSet="ISO_IR 192", **identifiers)
    dataset = read_dataset(tmp_path / "data")
    cache_entries = "".join(str(path.read_bytes()) for path in get_cache_directory().glob("readings/*"))
    all_output = (dataset.rows.to_csv() + cache_entries + capsys.readouterr().err).lower()
    assert cache_entries and dataset.rows.subject[0]
    assert not any(identifier in all_output for identifier in ("ller", "josefine", "310528", "05.1931"))


@pytest.mark.parametrize(
    "patient, name, is_hashed",
    [("LIDC-IDRI-0001", "LIDC-IDRI-0001", False), ("MUELLER01", "Müller^J", True), ("Sorensen", "Sørensen", True)],
)
def test_one_id_is_one_subject_whichever_files_hold_the_name(tmp_path, patient, name, is_hashed):
    for index, patient_name in enumerate([name, ""]):
        header = {"PatientID": patient, "PatientName": patient_name, "SpecificCharacterSet": "ISO_IR 192"}
        write_dicom(tmp_path / f"A/{index}.dcm", make_head(seed=index)[12], **header)
    rows = read_dataset(tmp_path).rows
    assert set(rows.subject) == set(rows.scan) == {compute_pseudonym(patient) if is_hashed else patient}


def test_an_id_matches_its_hash_in_another_data_set():
    subjects = ["p1", compute_pseudonym("p2"), "p3", "p4", ""]
    assert match_subjects(subjects, [compute_pseudonym("p1"), "p2", "p3", ""]) == [True, True, True, False, False]


def test_adni_gives_one_volume_a_visit_and_the_paper_recipe_every_image(tmp_path):
    table = write_adni_tree(tmp_path, subjects_per_class=1)
    visit = "2019-03-04_10_45_00.0/I77777"
    write_series(tmp_path / f"ADNI/999_S_9001/MP-RAGE_REPEAT/{visit}", make_head(seed=7))
    write_nifti(tmp_path / "ADNI/999_S_9001/FDG_PET/2019-03-09_10_00_00.0/I88888/a.nii", make_head(seed=8))
    table.write_text(table.read_text() + "I77777,999_S_9001,CN\n")

    dataset = read_dataset(tmp_path / "ADNI", ReadOptions(labels=str(table), slice_count=4))
    scans = dataset.rows.groupby(["scan", "subject", "label", "age", "sex", "site"]).size()
    assert scans.to_dict() == {
        ("999_S_9001_2019-03-04", "999_S_9001", "CN", 70, "F", "999"): 4,
        ("999_S_9002_2019-03-04", "999_S_9002", "MCI", 71, "M", "999"): 4,
        ("999_S_9003_2019-03-04", "999_S_9003", "AD", 72, "F", "999"): 4,
    }
    assert dataset.rows.path.str.contains("/MP-RAGE/").all()
    assert dataset.left_out.reason.value_counts().to_dict() == {
        "a localiser, calibration scan or segmentation": 3,
        "another volume of the same visit is used": 1,
        "not a T1 scan": 1,
    }
    assert len(read_dataset(tmp_path, ReadOptions(whole_series=False))) == 3 * 15 + 20  # finds its table


def test_a_visit_falls_back_on_its_next_best_volume(tmp_path):
    visit = tmp_path / "A/disc1/OAS1_9001_MR1"
    names = "T88_111/t88_gfc.nii", "T88_111/t88_masked_gfc.nii", "RAW/mpr-1.nii", "FSL_SEG/t88_fseg.nii"
    best_path, _, raw_path, _ = (write_nifti(visit / name.replace("/", "/mpr_"), make_head()) for name in names)
    assert set(read_dataset(tmp_path).rows.path) == {best_path.as_posix()}
    best_path.write_bytes(best_path.read_bytes()[:1000])
    assert set(read_dataset(tmp_path).rows.path) == {raw_path.as_posix()}


@pytest.fixture(scope="module")
def mixed_data(tmp_path_factory):
    """Every kind of row, as a directory and as two zips that split a series between them."""
    root = tmp_path_factory.mktemp("mixed")
    directory = root / "data"
    write_images(directory, "train/=A/1.png", "test/NA/ü, 2.png")
    write_nifti(directory / "train/NA/v.nii.gz", make_head(seed=1))
    write_dicom(directory / "train/NA/cine.dcm", make_head(seed=2)[9:12], PatientID="007", PatientAge="050Y")
    write_series(directory / "train/=A/one", make_head(seed=3))
    write_series(directory / "train/=A/two", make_head(seed=4), "a{}.dcm")
    write_series(directory / "train/=A/two", make_head(seed=5), "b{}.dcm")
    write_series(directory / "train/=A/two", make_head(seed=6)[11:13], "c{}.dcm")
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    (root / "zips").mkdir()
    for part in 0, 1:
        write_zip(root / f"zips/{part}.zip", directory, paths[part::2])
    return root


@pytest.mark.parametrize("whole_series", [True, False])
@pytest.mark.parametrize("name", ["data", "zips"])
def test_a_manifest_reads_back_to_the_same_rows(mixed_data, tmp_path, name, whole_series):
    options = ReadOptions(whole_series=whole_series, slice_count=3)
    dataset = read_dataset(mixed_data / name, options, size=8)
    files.write_csv(dataset.build_manifest(), tmp_path / "manifest.csv")
    reread = read_dataset(tmp_path / "manifest.csv", options, size=8)
    pd.testing.assert_frame_equal(reread.rows, dataset.rows)
    assert reread.left_out.empty

    subset = dataset.select_rows(range(0, len(dataset), 2))
    files.write_csv(subset.rows.assign(subject_fold_1="fit")[::-1], tmp_path / "run.csv")
    assert read_dataset(tmp_path / "run.csv", options, size=8).rows.digest.tolist() == subset.rows.digest[::-1].tolist()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids these characters in file names")
@pytest.mark.parametrize("name", ["a\\b.png", "a|b.png", "a\r=2+2.png", " a.png ", 'a\n"b",.png', "a#0123456789ab"])
def test_unusual_file_names_and_labels_read_back_from_a_manifest(tmp_path, name):
    labels = ["-1", "NA", "null", "nan", " padded ", "'-2"]
    for seed, label in enumerate(labels):
        write_image(tmp_path / "data" / label / "image.png", seed)
        (tmp_path / "data" / label / "image.png").rename(tmp_path / "data" / label / name)
    write_series(tmp_path / "data/NA" / f"series {name}", make_head())
    dataset = read_dataset(tmp_path / "data", ReadOptions(slice_count=2), size=8)
    assert (set(dataset.rows.label), len(dataset)) == (set(labels), 8)
    files.write_csv(dataset.build_manifest(), tmp_path / "manifest.csv")
    pd.testing.assert_frame_equal(read_dataset(tmp_path / "manifest.csv", dataset.options, size=8).rows, dataset.rows)


def test_zips_give_the_same_rows_as_their_directory(mixed_data):
    def read_content(data):
        return sorted(read_dataset(data, size=8).rows[["digest", "label", "given_split"]].values.tolist())

    assert (
        read_content(sorted(mixed_data.glob("zips/*")))
        == read_content(mixed_data / "zips")
        == read_content(mixed_data / "data")
    )


def test_a_zip_over_the_limit_is_refused(mixed_data, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 1000)
    with pytest.raises(InputError, match="too large"):
        read_dataset(shutil.copy(mixed_data / "zips/0.zip", tmp_path))


class MockBucket(MemoryFileSystem):
    protocol = "gs"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("gs://"))


def test_a_bucket_gives_the_same_rows_as_a_directory(mixed_data, monkeypatch):
    bucket, filesystem = MockBucket(), fsspec.filesystem
    monkeypatch.setattr(storage.fsspec, "filesystem", lambda name: bucket if name == "gs" else filesystem(name))
    for path in mixed_data.rglob("*.*"):
        bucket.pipe_file(f"gs://scans/{path.relative_to(mixed_data).as_posix()}", path.read_bytes())
    monkeypatch.setattr(pixel_store, "THREAD_COUNT", 1)  # the mock gives every reader the same file object
    local = read_dataset(mixed_data / "data", size=8)
    remote = read_dataset("gs://scans/data/", size=8)
    assert remote.rows.path.str.startswith("gs://scans/data/t").all()
    assert sorted(remote.rows.digest) == sorted(local.rows.digest)
    assert sorted(read_dataset("gs://scans/zips", size=8).rows.digest) == sorted(local.rows.digest)


def test_a_manifest_lists_single_files_or_directories(tmp_path):
    write_series(tmp_path / "scan", make_head())
    lines = "".join(f"scan\\{number}.dcm,A,007\n" for number in range(1, 25))
    (tmp_path / "files.csv").write_text(f"Path,Label,Subject\n{lines}gone.png,B,008\n")
    dataset = read_dataset(tmp_path / "files.csv")
    assert (len(dataset), dataset.subject_source, set(dataset.rows.scan)) == (20, "table", {"007"})  # 4 are blank
    assert dataset.left_out.reason[0].startswith("missing")

    (tmp_path / "directories.csv").write_text("path,label\nscan,A\n")
    assert read_dataset(tmp_path / "directories.csv", ReadOptions(slice_count=3)).rows.frame.tolist() == [0, 1, 2]


def test_pixels_are_area_resized_in_the_order_of_the_indices(tmp_path):
    colour, grey = write_image(tmp_path / "A/1.png"), write_image(tmp_path / "A/2.png", shape=(12, 16))
    dataset = pickle.loads(pickle.dumps(read_dataset(tmp_path, size=5)))
    originals = [np.dstack([grey] * 3), colour]
    expected = [cv2.resize(image, (5, 5), interpolation=cv2.INTER_AREA) for image in originals]
    assert (dataset.pixels([1, 0]) == expected).all()
    assert (dataset.select_rows([1]).read_original(0) == originals[0]).all()
    assert dataset.pixels([]).shape == (0, 5, 5, 3)


def test_only_changed_files_are_decoded_again(tmp_path, decoded_paths):
    write_images(tmp_path, "A/1.bmp", "A/2.bmp")
    write_series(tmp_path / "B", make_head())
    set_old_timestamps(tmp_path)
    before = read_dataset(tmp_path)
    decoded_paths.clear()
    assert read_dataset(tmp_path).rows.equals(before.rows) and not decoded_paths

    changed = write_image(tmp_path / "A/2.bmp", seed=9)  # of the same size
    after = read_dataset(tmp_path)
    assert decoded_paths == [(tmp_path / "A/2.bmp").as_posix()]
    assert (after.pixels([1])[0] == cv2.resize(changed, (224, 224), interpolation=cv2.INTER_AREA)).all()


def test_edits_to_the_code_invalidate_cached_pixels_and_comparisons(tmp_path):
    source = shutil.copytree(Path(files.__file__).parent, tmp_path / "code/common")
    pixels = write_image(tmp_path / "data/A/1.png", shape=(32, 32))
    set_old_timestamps(tmp_path / "data")
    script = (
        "import sys; from common.data.dataset import read_dataset; from common.leakage.links import compare_images;"
        "dataset = read_dataset(sys.argv[1], size=32);"
        "print(dataset.pixels([0]).max(), compare_images(dataset).thumbnails.max())"
    )

    def compute_maxima(path, old, new):
        code = (source / path).read_text(encoding="utf-8")
        assert old in code
        (source / path).write_text(code.replace(old, new), encoding="utf-8")
        command = [sys.executable, "-B", "-c", script, tmp_path / "data"]
        return list(map(int, subprocess.check_output(command, cwd=source.parent).split()))

    assert compute_maxima("io/pixel_store.py", "", "")[0] == pixels.max()
    decoding_call = "iterate_raster_frames(file)"
    maxima = compute_maxima("io/images.py", decoding_call, f"(frame // 2 for frame in {decoding_call})")
    assert maxima[0] == pixels.max() // 2
    maxima = compute_maxima("io/pixel_store.py", "cv2.INTER_AREA)", "cv2.INTER_AREA) // 2")
    assert maxima[0] == pixels.max() // 4 >= maxima[1] > 0
    assert compute_maxima("leakage/links.py", "grey = cv2.resize(", "grey = 0 * cv2.resize(")[1] == 0


def test_evicted_pixels_are_decoded_again_unless_the_file_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("XAIMED_CACHE", str(tmp_path / "cache"))
    path = write_nifti(tmp_path / "data/A/v.nii", make_head())
    dataset = read_dataset(tmp_path / "data", size=8)
    before = dataset.pixels([3, 0])
    shutil.rmtree(next(get_cache_directory().glob("pixels-8-*")))
    assert (dataset.pixels([3, 0]) == before).all()

    shutil.rmtree(next(get_cache_directory().glob("pixels-8-*")))
    write_nifti(path, make_head(seed=1))
    with pytest.raises(InputError, match="has changed"):
        dataset.pixels([3])


def test_a_full_disk_is_not_reported_as_a_damaged_image(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    write_images(tmp_path, "A/1.png")
    monkeypatch.setattr(CacheNamespace, "write_entry", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        read_dataset(tmp_path)


def test_an_unguarded_script_reads_without_tensorflow_or_writing_to_the_data(mixed_data):
    before = sorted(mixed_data.rglob("*"))
    script = (
        "import sys; from common.data.dataset import read_dataset; read_dataset(sys.argv[1]).build_manifest();"
        "print(*{'tensorflow', 'keras', 'matplotlib', 'sklearn'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", script, mixed_data / "data"], capture_output=True, check=True)
    assert (process.stdout.strip(), sorted(mixed_data.rglob("*"))) == (b"", before)
