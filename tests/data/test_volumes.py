import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.data.dataset import read_dataset
from common.data.frames import read_image
from common.errors import InputError
from common.io.options import ReadOptions
from tests.data.layouts import AXIAL, make_dicom, make_head, save_dicom, write_nifti, write_series

SPACING = (6, 6, 5)


def read_slices(path, **options):
    """Return the grey images that `path` gives under `options`."""
    dataset = read_dataset(path, ReadOptions(**options), size=48, labelled=False)
    return dataset.pixels(range(len(dataset)))[..., 0].astype(int)


def compute_correlation(first, second):
    """Return the correlation of the images `first` and `second`."""
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_slices_follow_the_radiological_convention(tmp_path, plane):
    """The marker is right, anterior and superior: at the top left of every view, and late in every order."""
    stack = read_slices(write_nifti(tmp_path / "a.nii", make_head(), SPACING), plane=plane, slice_range=(0, 1))
    index, row, column = np.argwhere(stack > 230).mean(axis=0)
    assert index > len(stack) / 2 and row < 22 and column < 22


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_the_stored_order_of_axes_changes_nothing(tmp_path_factory, order, flips):
    directory = tmp_path_factory.mktemp("axes")
    upright = write_nifti(directory / "a.nii", make_head(), SPACING)
    nib.save(nib.load(upright).as_reoriented(np.column_stack([order, flips])), directory / "b.nii")
    assert (read_slices(upright) == read_slices(directory / "b.nii")).all()


def test_series_enhanced_dicom_and_oasis_analyze_give_the_niftis_slices(tmp_path):
    voxels = make_head()
    expected = read_slices(write_nifti(tmp_path / "a.nii.gz", voxels, SPACING))

    write_series(tmp_path / "series", voxels, spacing=SPACING)  # whose names do not sort by position
    assert (read_slices(tmp_path / "series") == expected).all()

    def make_functional_group(**sequences):
        item = pydicom.Dataset()
        for name, values in sequences.items():
            setattr(item, name, [pydicom.Dataset()])
            item[name][0].update(values)
        return item

    shared = make_functional_group(
        PlaneOrientationSequence={"ImageOrientationPatient": list(AXIAL)},
        PixelMeasuresSequence={"PixelSpacing": [6, 6]},
    )
    positions = [
        make_functional_group(PlanePositionSequence={"ImagePositionPatient": [0, 0, 5 * z]}) for z in range(32)
    ]
    enhanced = make_dicom(
        voxels[::-1, ::-1].T, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=positions
    )
    assert (read_slices(save_dicom(enhanced, tmp_path / "enhanced.dcm")) == expected).all()

    analyze = nib.AnalyzeImage(voxels[::-1].transpose(1, 2, 0)[..., None].astype(np.int16), np.diag([6, 5, 6, 1]))
    nib.save(analyze, tmp_path / "OAS1_9001_MR1_mpr_n4_anon_sbj_111.hdr")
    assert (read_slices(tmp_path / "OAS1_9001_MR1_mpr_n4_anon_sbj_111.img") == expected).all()


def test_slices_follow_the_head_and_not_the_field_of_view(tmp_path):
    cropped = make_head((40, 50, 40))
    padded = np.pad(cropped, [(4, 10), (12, 2), (24, 6)])
    padded[16:32, 26:44, :27] = 450  # a neck
    expected = read_slices(write_nifti(tmp_path / "cropped.nii", cropped, (4, 4, 4)), slice_count=8)
    actual = read_slices(write_nifti(tmp_path / "padded.nii", padded, (4, 4, 4)), slice_count=8)
    assert len(actual) == 8
    assert min(map(compute_correlation, actual, expected)) > 0.95


def test_a_series_tolerates_one_damaged_slice_but_not_a_wide_gap(tmp_path):
    write_series(tmp_path / "scan", make_head(), spacing=SPACING)
    write_nifti(tmp_path / "other.nii", make_head())
    intact = read_slices(tmp_path / "scan")
    damaged = tmp_path / "scan/9.dcm"
    damaged.write_bytes(damaged.read_bytes()[:-200])
    assert read_dataset(tmp_path, labelled=False).left_out.path.tolist() == [damaged.as_posix()]
    assert compute_correlation(read_slices(tmp_path / "scan"), intact) > 0.98

    for number in range(10, 14):
        (tmp_path / f"scan/{number}.dcm").unlink()
    assert "incomplete series" in read_dataset(tmp_path, labelled=False).left_out.reason[0]


def test_few_slices_stay_single_images(tmp_path):
    write_series(tmp_path, make_head()[8:13])
    assert [path.rpartition("/")[2] for path in read_dataset(tmp_path, labelled=False).rows.path] == [
        f"{number}.dcm" for number in range(1, 6)
    ]


def test_nan_around_a_masked_volume_is_background(tmp_path):
    voxels = make_head().astype(np.float32)
    masked = np.where(voxels > 0, voxels, np.nan)
    stack = read_slices(write_nifti(tmp_path / "a.nii", masked, SPACING))
    assert compute_correlation(stack, read_slices(write_nifti(tmp_path / "b.nii", voxels, SPACING))) > 0.95


def test_public_series_and_their_niftis_have_the_same_orientation(public_data):
    directory = public_data / "dicom-public"
    mosaic, nifti = min(directory.glob("series-mosaic/MR*")), next(directory.glob("series-mosaic/*.nii"))
    assert np.abs(read_slices(mosaic) - read_slices(nifti)).max() <= 1

    for name, files in ("series-sagittal", "*.dcm"), ("series-enhanced", "6_1.dcm"):
        frames = np.concatenate([read_image(path) for path in sorted((directory / name).glob(files))])
        reference = read_image(next((directory / name).glob("*.nii")))[: len(frames)]
        for frame in frames[1:]:
            flipped = [frame[::-1], frame[:, ::-1], frame[::-1, ::-1]]
            upright, *others = (
                max(compute_correlation(view, other) for other in reference) for view in [frame, *flipped]
            )
            assert upright > max(0.97, *others), name


@pytest.mark.parametrize("depth, first_index", [(8, 2), (32, 14)])
def test_saturated_slices_are_excluded_and_do_not_darken_the_others(tmp_path, depth, first_index):
    voxels = make_head((24, 32, depth))
    expected = read_dataset(write_nifti(tmp_path / "intact.nii", voxels, SPACING), size=16, labelled=False)
    voxels[..., first_index : first_index + 2] = 30_000
    actual = read_dataset(write_nifti(tmp_path / "scan.nii", voxels, SPACING), size=16, labelled=False)
    is_used = expected.rows.frame.isin(actual.rows.frame).to_numpy()
    assert (~is_used).sum() == 2 and set(expected.rows.frame[~is_used]) <= set(actual.unusable.frame)
    assert set(actual.unusable.scan) == set(actual.rows.scan)
    assert actual.left_out.reason.str.startswith("blank (some frames)").tolist() == [True]
    difference = actual.pixels(range(len(actual))).astype(int) - expected.pixels(np.flatnonzero(is_used))
    assert np.abs(difference).mean() < 2


def test_a_saturated_slice_across_the_cutting_plane_is_refused(tmp_path):
    voxels = make_head()
    voxels[12] = 30_000
    with pytest.raises(InputError, match="crosses every axial slice"):
        read_slices(write_nifti(tmp_path / "scan.nii", voxels, SPACING))


def test_a_white_background_is_no_saturated_slice(tmp_path):
    assert len(read_slices(write_nifti(tmp_path / "scan.nii", 1000 - make_head(), SPACING), slice_count=4)) == 4
