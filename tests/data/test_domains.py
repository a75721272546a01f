import functools
import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import xaimed
from common.data import domain
from common.data.dataset import read_dataset
from common.io import pixel_store
from common.io.options import ReadOptions
from tests.data.layouts import make_head, write_images, write_nifti
from xaimed.cli import main


@pytest.fixture(autouse=True)
def temporary_registry(monkeypatch):
    monkeypatch.setattr(domain, "_load_domains", functools.cache(domain._load_domains.__wrapped__))


def read_slices(path, **options):
    """Return the grey images that `path` gives under `options`."""
    dataset = read_dataset(path, ReadOptions(**options), size=32, labelled=False)
    return dataset.pixels(range(len(dataset)))[..., 0]


@pytest.mark.parametrize("name", [None, "generic", "brain", "endoscopy"])
def test_layouts_ids_and_tables_are_recognised_whichever_domain_is_selected(tmp_path, name):
    write_images(tmp_path / "data", "disc1/A/OAS1_9001_MR1.png", "upper-gi-tract/B/sub-01.png")
    rows = xaimed.manifest(tmp_path / "data", domain=name)
    assert rows[["label", "subject"]].values.tolist() == [["A", "OAS1_9001"], ["B", "sub-01"]]

    (tmp_path / "labels.csv").write_text("Video file,CDR\nsub-01,0.5\n")
    assert (
        xaimed.manifest(tmp_path / "data", domain=name, labels=tmp_path / "labels.csv").label[1] == "VeryMildDemented"
    )


def test_the_selected_domain_is_consulted_first(tmp_path):
    @xaimed.register_domain
    class Twins(xaimed.Domain):
        name = "twins"

        def parse_path(self, path):
            return {"subject": "family"} if path.endswith(".png") else {}

    write_images(tmp_path, "sub-01.png", "x.png")
    assert xaimed.manifest(tmp_path).subject.tolist() == ["sub-01", "family"]
    assert xaimed.manifest(tmp_path, domain="twins").subject.tolist() == ["family", "family"]


def test_only_the_brain_locates_the_head_and_it_slices_by_default(tmp_path):
    voxels = np.pad(make_head((24, 24, 24)), 8)
    voxels[:4, :4, 0] = voxels[-4:, -4:, -1] = 500  # markers in opposite corners of the field of view
    path = write_nifti(tmp_path / "scan.nii", voxels)

    generic = read_slices(path, domain="generic", slice_count=3)
    assert generic[0, -1, -1] > 100 and generic[2, 0, 0] > 100
    assert np.array_equal(read_slices(path, domain="endoscopy", slice_count=3), generic)
    assert np.array_equal(read_slices(path, domain="generic", slice_count=1, slice_range="1,1")[0], generic[2])

    brain = read_slices(path, domain="brain", slice_count=3)
    assert (brain[1] > 0).mean() > 1.5 * (generic[1] > 0).mean()
    assert np.array_equal(read_slices(path, slice_count=3), brain)
    assert np.array_equal(read_slices(path, slice_count=3, slice_range=(0.2, 0.7)), brain)


def test_editing_a_domain_invalidates_its_volumes_only(tmp_path, monkeypatch):
    monkeypatch.setattr("common.io.storage._compute_stamp", lambda status: "unchanged")
    write_nifti(tmp_path / "scan.nii", make_head())
    write_images(tmp_path, "image.png")

    def register_slicer(slice_count):
        @xaimed.register_domain
        class Central(xaimed.Domain):
            name = "central"

            def extract_slices(self, volume, options):
                return ((plane // 4).astype(np.uint8) for plane in volume.voxels[10 : 10 + slice_count])

    register_slicer(2)
    assert len(read_slices(tmp_path, domain="central")) == 3
    forms, decode_source = [], pixel_store.decode_source
    monkeypatch.setattr(pixel_store, "decode_source", lambda *args: forms.append(args[0].form) or decode_source(*args))
    register_slicer(2)
    assert len(read_slices(tmp_path, domain="central")) == 3 and not forms
    register_slicer(4)
    assert len(read_slices(tmp_path, domain="central")) == 5 and forms == ["volume"]


def test_read_image_orients_oasis_analyze_files(tmp_path):
    sagittal_voxels = make_head()[::-1].transpose(1, 2, 0).astype(np.int16)
    for name in "OAS1_9001_MR1_mpr-1_anon", "other":
        nib.save(nib.AnalyzeImage(sagittal_voxels, np.eye(4)), tmp_path / f"{name}.hdr")
    nifti_affine = np.array([[0, 0, -1, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    nib.save(nib.Nifti1Image(sagittal_voxels, nifti_affine), tmp_path / "reference.nii")
    expected = xaimed.read_image(tmp_path / "reference.nii")
    assert np.array_equal(xaimed.read_image(tmp_path / "OAS1_9001_MR1_mpr-1_anon.hdr"), expected)
    assert not np.array_equal(xaimed.read_image(tmp_path / "other.hdr"), expected)


@pytest.mark.parametrize("command", ["manifest", "audit"])
def test_an_unknown_domain_is_refused_with_the_valid_names(tmp_path, capsys, command):
    write_images(tmp_path / "data", "A/1.png")
    assert main([command, str(tmp_path / "data"), "--domain", "liver", "--out", str(tmp_path / "out")]) == 2
    assert "'liver'; expected one of brain, endoscopy, generic" in capsys.readouterr().err


@pytest.mark.parametrize("value", [pd.DataFrame, xaimed.Domain(), type("Nameless", (xaimed.Domain,), {})])
def test_only_a_named_subclass_is_registered(value):
    with pytest.raises(xaimed.InputError, match="sets `name`"):
        xaimed.register_domain(value)


def test_missing_entry_points_are_an_error_rather_than_lost_subject_ids(tmp_path, monkeypatch):
    monkeypatch.setattr(domain, "entry_points", lambda group: [])
    with pytest.raises(xaimed.InputError, match="Install xaimed again"):
        read_dataset(tmp_path)


def test_loading_the_domains_imports_no_slow_library():
    script = (
        "import sys; from common.data.domain import get_domain; get_domain('brain').slicing_digest;"
        "print(*{'tensorflow', 'keras', 'matplotlib', 'nibabel', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
