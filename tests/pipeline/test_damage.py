"""500 truncated or corrupted files. Each must give a result or a one-line error."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

import xaimed
from xaimed.cli import main


def generate_damaged_copies(content, count, seed):
    random = np.random.default_rng(seed)
    for index in range(count):
        # Headers are where damage is most likely to mislead a reader.
        max_offset = len(content) if index % 4 < 2 else min(len(content), 600)
        if index % 2:
            yield content[: random.integers(max_offset)]
        else:
            copy = np.frombuffer(content, np.uint8).copy()
            indices = random.integers(max_offset, size=random.integers(1, 6))
            copy[indices] = random.integers(256, size=len(indices))
            yield copy.tobytes()


def check_damaged_copies(arguments, path, count, capsys):
    intact, refused = path.read_bytes(), 0
    for content in generate_damaged_copies(intact, count, seed=len(path.name)):
        path.write_bytes(content)
        status = main(list(map(str, arguments)))
        assert status in (0, 2)
        if status:
            refused += 1
            assert capsys.readouterr().err.splitlines()[-1].startswith("xaimed: ")
    path.write_bytes(intact)
    assert refused


@pytest.mark.parametrize("suffix", ["dcm", "png", "jpg", "tif", "bmp", "nii", "nii.gz"])
def test_damaged_images(phantoms, tmp_path, capsys, suffix):
    source, path = next(phantoms.parent.rglob("*.dcm")), tmp_path / f"image.{suffix}"
    image = xaimed.read_image(source)[0]
    if suffix == "dcm":
        shutil.copy(source, path)
    elif "nii" in suffix:
        nibabel.save(nibabel.Nifti1Image(np.tile(image, 4).astype(np.int16), np.eye(4)), path)
    else:
        Image.fromarray(image).save(path)
    check_damaged_copies(["manifest", path], path, 36, capsys)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_damaged_tables(phantoms, tmp_path, capsys, suffix):
    table, path = xaimed.manifest(phantoms).head(4), tmp_path / f"table.{suffix}"
    # Relative paths, since an absolute one cut short would name a folder as large as the disk.
    table["path"] = [Path(shutil.copy(source, tmp_path)).name for source in table.path]
    (table.to_csv if suffix == "csv" else table.to_excel)(path, index=False)
    check_damaged_copies(["manifest", path], path, 44, capsys)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("run.json", 40),
        ("models/own.keras", 20),
        *((f"models/{name}.npz", 20) for name in ("ceo-weighted", "calibration", "scan-model", "familiarity")),
        ("results/subject-held_out.npz", 20),
    ],
)
def test_damaged_run_files(run, new_phantoms, tmp_path, capsys, name, count):
    copy = shutil.copytree(run.folder, tmp_path / "run", ignore=shutil.ignore_patterns("figures", "sections"))
    check_damaged_copies(
        ["predict", copy, next(new_phantoms.parent.rglob("*.dcm")), "--members", "own"], copy / name, count, capsys
    )
