import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier

from common.files import read_csv, read_json
from common.leakage.audit import audit_dataset
from common.leakage.lookup import compute_lookup_scores
from common.report.audit_page import write_audit
from tests.leakage.subjects import create_dataset, degrade_image, generate_images, get_true_subject


def get_label(name):
    """Return an arbitrary label for the subject of the image `name`."""
    return "ab"[int(get_true_subject(name)[1:]) % 2]


def audit_split(directory, partitions, **columns):
    """Audit six subjects in `directory`, with `columns`. p0 and p1 are the test set, unless `partitions` differs."""

    def get_partition(name):
        return partitions.get(name, "test" if get_true_subject(name) in {"p0", "p1"} else "train")

    return audit_dataset(
        create_dataset(directory, generate_images(range(6)), given_split=get_partition, label=get_label, **columns)
    )


def test_a_clean_split_passes(tmp_path):
    audit = audit_split(tmp_path, {})
    assert not audit.leaks
    assert (audit.summary["test_images"], audit.summary["leaked_fraction"]) == (8, 0)


def test_one_slice_moved_to_training_fails_and_names_its_subject(tmp_path):
    audit = audit_split(tmp_path, {"p1_2": "train"}, subject=get_true_subject)
    assert audit.leaks
    assert audit.summary["leaked_fraction"] == 3 / 7
    assert "3 of 7" in audit.message
    assert "'p1'" in audit.message


def test_a_leak_into_validation_alone_fails_too(tmp_path):
    audit = audit_split(tmp_path, {"p4_0": "validation"}, subject=get_true_subject)
    assert audit.leaks
    assert audit.summary["leaked_fraction"] == 0
    assert "validation set leaks. For example, 'p4'" in audit.message


def test_without_a_split_nothing_leaks_and_the_lookup_shows_the_inflation(tmp_path):
    audit = audit_dataset(create_dataset(tmp_path, generate_images(range(20), slices=5), label=get_label))
    scores = audit.summary["nearest_neighbour"]
    assert (audit.leaks, audit.summary["leaked_fraction"], scores["given"]) == (False, None, None)
    assert scores["image"]["accuracy"] > 0.9
    assert scores["subject"]["accuracy"] < 0.75  # the labels are arbitrary


def test_the_lookup_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    thumbnails, labels = random.integers(0, 256, (400, 16), np.uint8), random.choice(list("aabc"), 400)
    ids = [str(n) for n in range(400)]
    partitions = ["train"] * 100 + ["test"] * 300
    rows = pd.DataFrame({"label": labels, "given_split": partitions, "subject": ids, "digest": ids, "path": ids})
    predictions = KNeighborsClassifier(1).fit(thumbnails[:100] / 1, labels[:100]).predict(thumbnails[100:] / 1)
    assert compute_lookup_scores(rows.assign(frame=0), thumbnails)["given"] == pytest.approx(
        {
            "accuracy": accuracy_score(labels[100:], predictions),
            "balanced_accuracy": balanced_accuracy_score(labels[100:], predictions),
        }
    )


def test_the_files_show_pairs_and_conflicts_and_keep_labels_as_text(tmp_path):
    images = generate_images(range(6))
    images["p0_copy"] = degrade_image(images["p0_0"])
    markup_label = "<b>$\\bad$"
    dataset = create_dataset(
        tmp_path / "data",
        images,
        label=lambda name: markup_label if name == "p0_copy" else get_label(name),
        given_split=lambda name: "test" if name.endswith(("copy", "3")) else "train",
    )
    audit = audit_dataset(dataset)
    page = write_audit(audit, tmp_path / "out").read_text(encoding="utf-8")

    assert read_json(tmp_path / "out/audit.json") == audit.summary
    assert (audit.summary["conflicting_copies"], audit.summary["leaked_fraction"]) == (1, 1)
    groups = read_csv(tmp_path / "out/groups.csv")
    assert (list(groups.path), groups.group.nunique()) == (list(dataset.rows.path), 6)
    assert set(read_csv(tmp_path / "out/tables/conflicts.csv").label) == {"a", markup_label}
    assert page.count("data:image/") >= 2
    assert "The whole test set leaks" in page
    assert markup_label not in page


def test_a_single_unlabelled_image_gets_a_page(tmp_path):
    audit = audit_dataset(create_dataset(tmp_path / "data", generate_images([0], slices=1), label=lambda name: ""))
    assert "1 image in 1 group" in write_audit(audit, tmp_path / "out").read_text(encoding="utf-8")
