import cv2
import pandas as pd
import pytest

from common.data.dataset import read_dataset
from common.leakage.audit import audit_dataset
from common.leakage.seen import compute_signatures, match_signatures
from tests.leakage.subjects import compute_rand_index, create_dataset, degrade_image


@pytest.fixture(scope="module")
def read_oasis(public_data):
    directory = public_data / "oasis-slices"
    table = pd.read_csv(directory / "subjects.csv")
    table["subject_index"] = pd.factorize(table.subject)[0]

    def read_images(query):
        rows = table.query(query).itertuples()
        return {f"{row.subject}_{row.slice}": cv2.imread(str(directory / row.path)) for row in rows}

    return read_images


@pytest.mark.parametrize(
    "query",
    [
        "subject_index < 10",
        "subject_index < 40 and 10 <= slice < 14",
        "slice == 7",
        "subject_index < 10 and slice % 2 == 0",
    ],
)
def test_oasis_subjects_are_recovered_from_resized_and_recompressed_slices(read_oasis, tmp_path, query):
    images = {name: degrade_image(image) for name, image in read_oasis(query).items()}
    assert compute_rand_index(audit_dataset(create_dataset(tmp_path, images)).dataset) == 1


def test_other_slices_of_oasis_subjects_are_seen_and_other_subjects_are_not(read_oasis, tmp_path):
    signatures = compute_signatures(create_dataset(tmp_path / "run", read_oasis("subject_index < 30 and slice <= 6")))
    assert match_signatures(
        create_dataset(tmp_path / "same", read_oasis("subject_index < 10 and 7 <= slice <= 12")), signatures
    ).all()
    assert not match_signatures(
        create_dataset(tmp_path / "other", read_oasis("subject_index >= 130 and slice <= 6")), signatures
    ).any()


@pytest.mark.parametrize("directory", ["kvasir-seg/images", "kvasir-few"])
def test_endoscopy_frames_with_a_common_border_are_not_grouped(public_data, directory):
    summary = audit_dataset(read_dataset(public_data / directory, labelled=False)).summary
    assert summary["alone"] >= 0.98 * summary["images"]


def test_degraded_endoscopy_frames_are_detected_as_copies(public_data, tmp_path):
    paths = sorted((public_data / "kvasir-seg/images").iterdir())[200:240]
    frames = {f"{n}_original": cv2.imread(str(path)) for n, path in enumerate(paths)}
    frames |= {f"{name}_copy": degrade_image(frame)[:, ::-1] for name, frame in frames.items()}
    audit = audit_dataset(create_dataset(tmp_path, frames))
    assert (compute_rand_index(audit.dataset), audit.summary["near_copies"]) == (1, 40)


def test_twenty_recompressed_copies_under_separate_ids_are_one_subject(read_oasis, tmp_path):
    copies = {}
    for name, image in read_oasis("subject_index < 12 and slice == 7").items():
        for quality in range(60, 100, 2):
            resized = cv2.resize(image, (100 + quality, 100 + quality), interpolation=cv2.INTER_AREA)
            encoded = cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
            copies[f"{name}_{quality}"] = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    assert compute_rand_index(audit_dataset(create_dataset(tmp_path, copies, subject=lambda name: name)).dataset) == 1
