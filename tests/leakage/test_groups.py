from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.data.dataset import Dataset, read_dataset
from common.data.phantoms import write_phantoms
from common.data.plan import make_plan
from common.errors import InputError
from common.leakage.audit import audit_dataset
from common.leakage.subjects import assign_subjects
from tests.leakage.subjects import (
    compute_rand_index,
    create_dataset,
    degrade_image,
    generate_images,
    get_subjects_by_name,
    get_true_subject,
    list_names,
    make_blank_image,
)


@pytest.mark.parametrize(
    ("count", "slices", "common_variance"), [(10, 4, 0.3), (30, 1, 0.3), (1, 12, 0.3), (2, 1, 0.3), (20, 3, 0.8)]
)
def test_slices_of_one_subject_are_grouped(tmp_path, count, slices, common_variance):
    dataset, summary = assign_subjects(
        create_dataset(tmp_path, generate_images(range(count), slices, common_variance=common_variance))
    )
    assert compute_rand_index(dataset) == 1
    assert (summary["groups"], dataset.subject_source) == (count, "pixels")


def test_copies_are_detected_and_counted_by_kind(tmp_path):
    images = generate_images(range(8), slices=1)
    images |= {
        "p0_exact": images["p0_0"],
        "p1_degraded": degrade_image(images["p1_0"]),
        "p2_mirrored": images["p2_0"][:, ::-1],
        "p3_upside_down": degrade_image(images["p3_0"])[::-1],
        "p4_darker": images["p4_0"] // 2,
    }
    dataset, summary = assign_subjects(create_dataset(tmp_path, images))
    assert compute_rand_index(dataset) == 1
    assert (summary["exact_copies"], summary["near_copies"], summary["alone"]) == (1, 4, 3)


def test_many_copies_do_not_hide_the_next_slice(tmp_path):
    random = np.random.default_rng(0)
    images = {
        f"{name}_{copy}": cv2.add(image, random.integers(0, 3, image.shape, np.uint8))
        for name, image in generate_images(range(3), slices=2).items()
        for copy in range(18)
    }
    assert compute_rand_index(assign_subjects(create_dataset(tmp_path, images))[0]) == 1


def test_long_runs_of_noisy_repeats_are_grouped(tmp_path):
    random = np.random.default_rng(0)
    images = {
        f"{name}_{repeat}": image // 4 + random.integers(0, 36, image.shape, np.uint8)
        for name, image in generate_images(range(3), slices=1).items()
        for repeat in range(24)
    }
    assert compute_rand_index(assign_subjects(create_dataset(tmp_path, images))[0]) == 1


def test_the_demos_phantoms_are_distinguished_without_their_ids(tmp_path):
    dataset = read_dataset(write_phantoms(tmp_path / "phantoms", subjects_per_class=4), size=96)
    anonymous_dataset = replace(dataset, rows=dataset.rows.assign(subject="", scan=""))
    assert compute_rand_index(assign_subjects(anonymous_dataset)[0]) == 1


def test_blank_slices_are_excluded_and_nearly_blank_ones_join_no_group(tmp_path):
    images = generate_images(range(4), slices=2)
    for n in range(4):
        images[f"p{n}_blank"] = make_blank_image()
        images[f"p{n}_disc"] = cv2.circle(make_blank_image(), (88, 88), 20, 150 + n, -1)
    ungrouped, summary = assign_subjects(create_dataset(tmp_path / "ungrouped", images))
    assert (summary["groups"], summary["blank_images"], summary["exact_copies"]) == (8, 4, 0)
    volumes, _ = assign_subjects(create_dataset(tmp_path / "volumes", images, scan=get_true_subject))
    assert compute_rand_index(volumes) == 1
    assert ungrouped.rows.subject.all()


def test_a_chain_of_similar_images_never_becomes_one_oversized_group(tmp_path):
    start, end = generate_images(range(2), slices=1).values()
    images = {f"p{n}": cv2.addWeighted(start, n / 70, end, 1 - n / 70, 0) for n in range(70)}
    assert assign_subjects(create_dataset(tmp_path, images))[1]["largest_group"] <= 35


def test_groups_and_their_names_ignore_file_names_order_and_labels(tmp_path):
    images = generate_images(range(5))
    renamed = {str(99 - n): image for n, image in enumerate(images.values())}
    first = get_subjects_by_name(assign_subjects(create_dataset(tmp_path / "a", images))[0])
    second = get_subjects_by_name(
        assign_subjects(create_dataset(tmp_path / "b", renamed, label=lambda name: name[-1]))[0]
    )
    assert [first[name] for name in images] == [second[name] for name in renamed]


def test_a_group_with_two_labels_is_one_subject_with_one_scan(tmp_path):
    dataset = create_dataset(tmp_path, generate_images(range(3)), label=lambda name: "b" if name == "p0_3" else "a")
    dataset, summary = assign_subjects(dataset)
    assert (dataset.rows.subject.nunique(), dataset.rows.scan.nunique(), summary["mixed_groups"]) == (3, 3, 1)


def test_ids_are_trusted_over_neighbouring_slices(tmp_path):
    input_dataset = create_dataset(tmp_path, generate_images(range(4)), subject=lambda name: name)
    dataset, summary = assign_subjects(input_dataset)
    assert dataset.rows.equals(input_dataset.rows)
    assert (summary["joined_ids"], summary["subject_source"]) == ({}, "table")


def test_ids_with_a_common_copy_are_joined_and_keep_their_scans(tmp_path, capsys):
    images = generate_images(range(6))
    images |= {"p1_copy": images["p0_0"], "p3_copy": degrade_image(images["p2_0"])}
    dataset, summary = assign_subjects(create_dataset(tmp_path, images, subject=get_true_subject))
    assert summary["joined_ids"] == {"p1": "p0", "p3": "p2"}
    assert (dataset.rows.subject.nunique(), dataset.rows.scan.nunique()) == (4, 6)
    assert "'p1' to 'p0'" in capsys.readouterr().err


@pytest.mark.parametrize("noise", [0, 2])
def test_a_logo_is_excluded_and_joins_no_subjects(tmp_path, noise):
    logo, random = generate_images([99], slices=1)["p99_0"], np.random.default_rng(0)
    logos = {f"p{n}_logo": cv2.add(logo, random.integers(0, noise + 1, logo.shape, np.uint8)) for n in range(5)}
    dataset, summary = assign_subjects(
        create_dataset(tmp_path, generate_images(range(5), slices=1) | logos, subject=get_true_subject)
    )
    assert (summary["groups"], len(dataset)) == (5, 5)
    assert dataset.unusable[["subject", "position"]].values.tolist() == [[f"p{n}", n + 1] for n in range(5)]
    assert dataset.left_out.reason.str.startswith("a logo").sum() == 5


@pytest.mark.parametrize(
    ("image_count", "copy_count", "slices", "noise"), [(40, 5, 1, 0), (8, 5, 3, 0), (10, 5, 1, 2), (4, 24, 1, 2)]
)
def test_copies_under_many_ids_never_cross_a_split(tmp_path, image_count, copy_count, slices, noise):
    random = np.random.default_rng(0)
    images = {
        f"{name}_{copy}": cv2.add(image, random.integers(0, noise + 1, image.shape, np.uint8))
        for name, image in generate_images(range(image_count), slices).items()
        for copy in range(copy_count)
    }
    input_dataset = create_dataset(
        tmp_path, images, subject=lambda name: f"{get_true_subject(name)}-{name.rpartition('_')[2]}"
    )
    dataset, summary = assign_subjects(input_dataset)
    assert (len(dataset), summary["groups"]) == (len(images), image_count)
    assert summary["exact_copies"] == (0 if noise else image_count * slices * (copy_count - 1))
    true_subjects = np.array([get_true_subject(name) for name in list_names(dataset)])
    for fold in make_plan(dataset.rows, "subject", folds=3, test=0, held_out=0.2, seed=0):
        assert set(true_subjects[fold.test]).isdisjoint(true_subjects[fold.training])


def test_sparse_images_are_joined_to_their_exact_copies(tmp_path):
    images = {
        f"p{n}_{copy}": cv2.circle(make_blank_image(), (30 + 20 * n, 88), 3, 200, -1)
        for n in range(4)
        for copy in range(5)
    }
    assert compute_rand_index(assign_subjects(create_dataset(tmp_path, images, subject=lambda name: name))[0]) == 1


@pytest.fixture(scope="module")
def partial_id_dataset(tmp_path_factory):
    images = generate_images(range(5), slices=3)
    images["p4_copy"] = images["p0_0"]
    return create_dataset(
        tmp_path_factory.mktemp("partial_id_dataset"),
        images,
        subject=lambda name: get_true_subject(name) if name < "p2" else "",
        label=lambda name: "ab"[name < "p3"],
        given_split=lambda name: "test" if name.endswith(("2", "copy")) else "train",
    )


@given(st.lists(st.sampled_from(["", "a", "b"]), min_size=16, max_size=16))
def test_labels_change_no_group_and_no_scan(partial_id_dataset, labels):
    relabelled = replace(partial_id_dataset, rows=partial_id_dataset.rows.assign(label=labels))
    actual, expected = (
        audit_dataset(dataset).dataset.rows[["subject", "scan"]] for dataset in (relabelled, partial_id_dataset)
    )
    assert actual.equals(expected)


@given(st.permutations(range(16)))
def test_the_order_of_rows_changes_no_finding(partial_id_dataset, order):
    actual, expected = audit_dataset(partial_id_dataset.select_rows(order)), audit_dataset(partial_id_dataset)
    assert actual.summary == expected.summary
    assert actual.dataset.rows.equals(expected.dataset.select_rows(order).rows)
    assert np.array(order)[actual.pairs[["a", "b"]]].tolist() == expected.pairs[["a", "b"]].values.tolist()
    assert actual.conflicts.values.tolist() == expected.conflicts.values.tolist() != []


def test_an_image_without_an_id_joins_its_subject_but_never_bridges_two(tmp_path):
    ids = {"p0_0": "first", "p0_2": "second", "p1_0": "third"}
    input_dataset = create_dataset(
        tmp_path, generate_images(range(4), slices=3), subject=lambda name: ids.get(name, "")
    )
    subjects = get_subjects_by_name(assign_subjects(input_dataset)[0])
    assert [subjects[name] for name in ("p0_0", "p0_2", "p1_2")] == ["first", "second", "third"]
    assert subjects["p0_1"] in {"first", "second"}


def test_a_second_run_reads_no_pixels_whatever_the_row_order(tmp_path, monkeypatch):
    dataset = create_dataset(tmp_path, generate_images(range(40, 46)), label=lambda name: str(int(name[2]) % 2))
    _, summary = assign_subjects(dataset)
    monkeypatch.delattr(Dataset, "pixels")
    assert assign_subjects(replace(dataset, rows=dataset.rows[::-1].reset_index(drop=True)))[1] == summary


def test_data_that_is_all_blank_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"No usable image.*3 \(blank\)"):
        create_dataset(tmp_path, {f"p{n}": make_blank_image() for n in range(3)})
