import csv
import gzip
import struct
import zipfile
from unittest.mock import Mock

import imagecodecs
import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_windowing

from common.data.dataset import read_dataset
from common.data.frames import read_image
from common.errors import InputError
from common.io import limits
from common.io.dicom import Dicom, parse_dataset
from common.io.intensity import stretch_inliers, stretch_intensity
from common.io.options import ReadOptions
from tests.data.layouts import make_dicom, make_head, save_dicom, write_dicom, write_image, write_nifti

RAMP = np.tile(np.arange(0, 4096, 16, dtype=np.uint16), (32, 1))
ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k"),
}


def read_first_channel(path):
    """Return the first channel of the first frame at `path`, as signed integers."""
    return read_image(path)[0, ..., 0].astype(int)


def write_encoded(path, syntax, pixels=RAMP):
    """Write `pixels` to `path` as DICOM in the transfer syntax `syntax`, and return the path."""
    dicom = make_dicom(pixels)
    if syntax == uid.RLELossless:
        dicom.compress(syntax, encoding_plugin="pydicom")
    elif syntax in ENCODERS:
        dicom.PixelData = encapsulate([bytes(ENCODERS[syntax](pixels))])
        dicom["PixelData"].VR = "OB"
    dicom.file_meta.TransferSyntaxUID = syntax
    return save_dicom(dicom, path)


SYNTAXES = [*ENCODERS, uid.RLELossless, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_every_transfer_syntax_gives_the_ramp_without_an_extension(tmp_path, syntax):
    assert (read_first_channel(write_encoded(tmp_path / "1.2.840", syntax)) == np.arange(256)).all()


def test_a_ramp_is_rescaled_and_then_windowed(tmp_path):
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -1024}
    path = write_dicom(tmp_path / "a.dcm", RAMP, **rescale, WindowCenter=[2000, 40], WindowWidth=[4000, 80])
    expected = (((RAMP * 2.0 - 1024) - 1999.5) / 3999 + 0.5).clip(0, 1) * 255  # PS3.3 C.11.2.1.2
    assert np.abs(read_first_channel(path) - expected).max() <= 0.5

    by_min_max = read_dataset(path, ReadOptions(whole_series=False), labelled=False).read_original(0)
    assert (by_min_max[..., 0] == np.arange(256)).all()


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("width", [40, 1500])
def test_voi_functions_agree_with_pydicom(tmp_path, function, width):
    path = write_dicom(tmp_path / "a.dcm", RAMP, WindowCenter=2000, WindowWidth=width, VOILUTFunction=function)
    expected = apply_windowing(RAMP, pydicom.dcmread(path)) * 255 / 65535
    assert np.abs(read_first_channel(path) - expected).max() <= 0.501


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_an_inverse_presentation_shape_inverts_once(tmp_path, photometric):
    path = write_dicom(tmp_path / "a.dcm", RAMP, photometric=photometric, PresentationLUTShape="INVERSE")
    assert (read_first_channel(path) == np.arange(255, -1, -1)).all()
    assert (np.diff(next(Dicom(path.read_bytes()).iterate_intensities())) < 0).all()


def test_monochrome1_shows_low_values_white(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", RAMP, photometric="MONOCHROME1")
    assert (read_first_channel(path) == np.arange(255, -1, -1)).all()


@given(st.sampled_from(["u1", "i1", "u2", "i2"]), st.integers(0, 4), st.integers(0, 99))
def test_uncompressed_values_are_pydicoms(tmp_path_factory, dtype, unused_bits, seed):
    stored = np.frombuffer(np.random.default_rng(seed).bytes(240), dtype).reshape(2, 6, -1)
    bits = 8 * stored.itemsize - unused_bits
    path = write_dicom(tmp_path_factory.mktemp("bits") / "a.dcm", stored, BitsStored=bits, HighBit=bits - 1)
    for actual, expected in zip(read_image(path), pydicom.dcmread(path).pixel_array.astype(float), strict=True):
        assert np.abs(actual[..., 0] - 255 * (expected - expected.min()) / np.ptp(expected)).max() <= 0.51


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_lossless_images_keep_their_pixels(tmp_path, suffix):
    pixels = write_image(tmp_path / f"a.{suffix}")
    assert (read_image(tmp_path / f"a.{suffix}") == pixels).all()


@pytest.mark.parametrize("name, dtype", [("a.png", "u2"), ("a.tif", ">u2"), ("a.tif", "f4")])
def test_high_bit_depth_greyscale_is_stretched(tmp_path, name, dtype):
    Image.fromarray(RAMP.astype(dtype)).save(tmp_path / name)
    assert (read_first_channel(tmp_path / name) == np.arange(256)).all()


@pytest.mark.parametrize("suffix", ["png", "tif", "dcm"])
@pytest.mark.parametrize("offset, outlier", [(0, 65535), (30_000, 0)])
def test_one_saturated_or_dead_pixel_leaves_the_full_range(tmp_path, suffix, offset, outlier):
    pixels, path = RAMP + offset, tmp_path / f"a.{suffix}"
    pixels[0, 9] = outlier
    if suffix == "dcm":
        write_dicom(path, pixels)
    else:
        Image.fromarray(pixels).save(path)
    assert (read_first_channel(path)[1:] == np.arange(256)).all() and read_first_channel(path)[0, 9] == outlier // 257


@given(st.integers(0, 99), st.sampled_from([1, 4]))
def test_images_without_isolated_extremes_are_scaled_by_min_max(seed, shape):
    values = np.random.default_rng(seed).gamma(shape, 300, (64, 64)).astype(np.uint16)
    assert (stretch_inliers(values) == stretch_intensity(values)).all()


def test_a_few_bright_pixels_on_a_flat_background_are_the_content():
    values = np.zeros((64, 64), np.uint16)
    values[0, :3] = 1000, 2000, 5000
    assert stretch_inliers(values)[0, :4].tolist() == [51, 102, 255, 0]


@pytest.mark.parametrize("suffix", ["png", "alpha.png", "tif", "planar.tif", "dcm"])
@pytest.mark.parametrize("factor", [8, 257])
def test_16_bit_colour_keeps_its_full_range(tmp_path, suffix, factor):
    expected = np.dstack([RAMP // 16, 255 - RAMP // 16, RAMP // 32])
    values, path = expected * factor, tmp_path / f"a.{suffix}"
    encoders = {
        "png": lambda: imagecodecs.png_encode(values),
        "alpha.png": lambda: imagecodecs.png_encode(np.dstack([values, np.full_like(RAMP, 65535)])),
        "tif": lambda: imagecodecs.tiff_encode(values, photometric="rgb"),
        "planar.tif": lambda: imagecodecs.tiff_encode(
            np.moveaxis(values, 2, 0).copy(), photometric="rgb", planarconfig="separate"
        ),
        "dcm": lambda: write_dicom(path, values, photometric="RGB").read_bytes(),
    }
    path.write_bytes(encoders[suffix]())
    assert (read_image(path)[0] == expected).all()


def test_alpha_palettes_rotation_and_pages(tmp_path):
    pixels = np.array([[[255, 0, 0, 255], [0, 255, 0, 0]]], np.uint8)
    Image.fromarray(pixels).save(tmp_path / "alpha.png")
    assert read_image(tmp_path / "alpha.png").tolist() == [[[[255, 0, 0], [0, 0, 0]]]]

    colours = Image.fromarray(pixels[..., :3])
    colours.quantize(2).save(tmp_path / "palette.png")
    assert (read_image(tmp_path / "palette.png") == pixels[..., :3]).all()

    exif = Image.Exif()
    exif[0x0112] = 6  # displayed rotated clockwise
    colours.save(tmp_path / "rotated.png", exif=exif)
    assert (read_image(tmp_path / "rotated.png")[0] == np.rot90(pixels[..., :3], -1)).all()

    colours.save(tmp_path / "pages.tif", save_all=True, append_images=[colours, colours])
    assert read_image(tmp_path / "pages.tif").shape == (3, 1, 2, 3)


def test_a_header_that_exceeds_a_limit_is_refused(tmp_path):
    write_image(tmp_path / "wide.bmp")
    content = bytearray((tmp_path / "wide.bmp").read_bytes())
    content[18:26] = struct.pack("<ii", 60_000, 60_000)
    (tmp_path / "wide.bmp").write_bytes(content)
    write_dicom(tmp_path / "wide.dcm", RAMP, Rows=60_000, Columns=60_000)
    write_dicom(tmp_path / "long.dcm", RAMP, NumberOfFrames=limits.MAX_FRAME_COUNT + 1)
    header = nib.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "deep.nii").write_bytes(header.binaryblock + bytes(100))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="too large"):
            read_image(path)


def test_compressed_files_are_subject_to_the_size_limit(tmp_path, monkeypatch):
    blank = np.zeros((300, 300), np.uint16)
    deflated = write_encoded(tmp_path / "a.dcm", uid.DeflatedExplicitVRLittleEndian, blank)
    packed = tmp_path / "b.dcm.gz"
    packed.write_bytes(gzip.compress(write_dicom(tmp_path / "b.dcm", blank).read_bytes()))
    assert read_image(packed).shape == read_image(deflated).shape == (1, 300, 300, 3)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 50_000)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="too large"):
            read_image(path)


@pytest.mark.parametrize("name", ["a.zip", "a.dcm.gz"])
def test_compressed_padding_is_refused_before_it_is_parsed(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MIN_BYTES_FOR_RATIO", 10**6)
    content = bytes(128) + b"DICM" + bytes(2 * 10**6)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.dcm", content)
    (tmp_path / "a.dcm.gz").write_bytes(gzip.compress(content))
    with pytest.raises(InputError, match=r"too large: .* unpack to over 200 times"):
        read_dataset(tmp_path / name, labelled=False)


@pytest.mark.parametrize("intact_byte_count", [132, 400])
def test_a_zero_filled_dicom_is_refused(tmp_path, intact_byte_count):
    path = write_dicom(tmp_path / "a.dcm", RAMP)
    path.write_bytes(path.read_bytes()[:intact_byte_count] + bytes(10**6))
    with pytest.raises(InputError, match="filled with zeros"):
        read_image(path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless], ids=lambda syntax: syntax.keyword)
def test_zeros_after_the_pixels_are_not_parsed(tmp_path, syntax):
    path = write_encoded(tmp_path / "a.dcm", syntax)
    path.write_bytes(path.read_bytes() + bytes(10**6))
    assert (read_first_channel(path) == np.arange(256)).all()
    assert "CommandGroupLength" not in parse_dataset(path.read_bytes())[0]  # the tag that zeros are parsed as


@pytest.mark.parametrize("error", [MemoryError(), OSError("out of memory when reading image file")])
def test_a_lack_of_memory_is_not_reported_as_damage(tmp_path, monkeypatch, error):
    write_image(tmp_path / "a.png")
    monkeypatch.setattr("PIL.ImageOps.exif_transpose", Mock(side_effect=error))
    with pytest.raises(InputError, match="too large: there is not enough memory"):
        read_dataset(tmp_path, labelled=False)


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_a_stream_of_another_size_than_its_header_is_not_decoded(tmp_path, syntax):
    dicom = pydicom.dcmread(write_encoded(tmp_path / "a.dcm", syntax))
    dicom.Rows, dicom.Columns = dicom.Columns, dicom.Rows
    with pytest.raises(InputError, match="differ in size"):
        read_image(save_dicom(dicom, tmp_path / "a.dcm"))


def write_damaged_copies(directory, copies, seed=0):
    """Write a file of each format below `directory`, and `copies` of each that are damaged at random from `seed`."""
    intact_directory = directory / "intact"
    for syntax in [*SYNTAXES, uid.ExplicitVRLittleEndian]:
        write_encoded(intact_directory / f"{syntax.keyword}.dcm", syntax, make_head((3, 48, 48))[1])
    for suffix in "png", "jpg", "tif", "bmp":
        write_image(intact_directory / f"a.{suffix}")
    for suffix in "nii", "nii.gz":
        write_nifti(intact_directory / f"a.{suffix}", make_head((16, 16, 16)))
    random = np.random.default_rng(seed)
    for path in sorted(intact_directory.iterdir()):
        for copy in range(copies):
            content = np.frombuffer(path.read_bytes(), np.uint8).copy()
            if copy % 3:
                max_offset = len(content) if copy % 3 == 1 else min(len(content), 700)
                content[random.integers(0, max_offset, 4)] = random.integers(0, 256, 4)
            else:
                content = content[: random.integers(len(content))]
            (directory / f"{copy}-{path.name}").write_bytes(content.tobytes())


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_are_read_or_excluded_and_never_end_the_run(tmp_path):
    write_damaged_copies(tmp_path, copies=24)
    dataset = read_dataset(tmp_path, size=8, labelled=False)
    files = {path.as_posix() for path in tmp_path.rglob("*.*")}
    assert set(dataset.rows.path) | set(dataset.left_out.path) == files
    assert not any("\n" in reason for reason in dataset.left_out.reason)
    assert not dataset.left_out.path.str.contains("/intact/").any()
    for truncated_path in tmp_path.glob("0-*"):
        assert truncated_path.as_posix() in set(dataset.left_out.path)


def test_each_public_file_gives_its_expected_outcome(public_data):
    directory = public_data / "dicom-public"
    with (directory / "SOURCES.tsv").open(encoding="utf-8") as file:
        expected = {row["file"]: row["expected"] for row in csv.DictReader(file, delimiter="\t")}
    for name, outcome in expected.items():
        if not outcome.startswith("image"):
            with pytest.raises(InputError, match=rf"\({outcome}"):
                read_image(directory / name)
            continue
        first, second, frames = map(int, outcome.removeprefix("image ").split("x"))
        is_volume = any(suffix in name for suffix in (".nii", ".hdr", ".img"))  # whose first axis is horizontal
        height, width = (second, first) if is_volume else (first, second)
        assert read_image(directory / name).shape == (frames, height, width, 3), name


def test_public_encodings_of_one_image_agree(public_data):
    directory = public_data / "dicom-public"
    for pattern in "encodings/MR_small*", "multiframe/emri_small*", "nifti/mni*":
        first, *others = map(read_image, directory.glob(pattern))
        assert others and all((first == other).all() for other in others)
    bars, *others = (read_image(path)[0].astype(int) for path in sorted(directory.glob("colour/SC_*"))[::-1])
    assert np.abs(bars[5, 50] - [255, 0, 0]).max() <= 2
    assert all(np.median(np.abs(other - bars)) <= 2 for other in others)


@pytest.mark.parametrize(
    "name, low, high",
    [
        ("encodings/JPGExtended.dcm", 0, 264),
        ("encodings/JPEG-LL.dcm", 0, 278),
        ("encodings/JPEGLSNearLossless_16.dcm", 0, 65535),
        ("greyscale/J2K_pixelrep_mismatch.dcm", -2000, 1896),
        ("greyscale/CT_small.dcm", 128 - 1024, 2191 - 1024),
        ("greyscale/RG3_J2KI.dcm", -1023, 0),
    ],
)
def test_public_files_have_their_recorded_range(public_data, name, low, high):
    values = next(Dicom((public_data / "dicom-public" / name).read_bytes()).iterate_intensities())
    assert (values.min(), values.max()) == (low, high)
