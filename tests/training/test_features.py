from types import SimpleNamespace

import numpy as np
import pytest

from alz_xai.ceoe_net.paper import CeoeNet
from common.models.network import build_network
from common.preprocessing import fusion
from common.preprocessing.augmentation import flips_rotation_and_jitter
from common.preprocessing.step import Preprocessing
from common.training import features
from common.training.inputs import Inputs
from tests.tiny import build_small_backbone
from tests.training.learners import FIT, make_learner


@pytest.fixture
def computed_rows(monkeypatch, tmp_path):
    """The rows whose features are computed, starting from an empty cache."""
    monkeypatch.setenv("XAIMED_CACHE", str(tmp_path))
    recorded_rows, compute_features = [], features.FeatureStore.compute_features

    def record_rows(store, rows):
        recorded_rows.extend(rows)
        return compute_features(store, rows)

    monkeypatch.setattr(features.FeatureStore, "compute_features", record_rows)
    return recorded_rows


@pytest.mark.parametrize("max_bytes", [0, 1e9])
def test_a_trunk_runs_once_per_image_across_epochs_and_runs(
    dataset, custom_backbone, computed_rows, monkeypatch, max_bytes
):
    monkeypatch.setattr(features, "MAX_IN_MEMORY_BYTES", max_bytes)
    for data in (dataset, dataset.select_rows(np.arange(72)[::-1])):
        learner, _ = make_learner(data, custom_backbone)
        learner.inputs.stores[0].store_missing_rows(np.arange(72))
        learner.train_epoch(FIT, 0), learner.train_epoch(FIT, 1)
    assert sorted(computed_rows) == list(range(72))


def test_editing_a_preprocessing_step_invalidates_its_cached_features(
    dataset, custom_backbone, computed_rows, monkeypatch
):
    def load_features():
        learner, _ = make_learner(
            dataset.select_rows([0, 1]), custom_backbone, preprocessing=Preprocessing(kind="fusion")
        )
        return learner.inputs.stores[0][np.arange(2)]

    original = load_features()
    np.testing.assert_array_equal(load_features(), original)
    assert len(computed_rows) == 2
    monkeypatch.setattr(fusion, "gamma_correct", lambda grey, gamma: 255 - grey)  # a helper of the step
    assert not np.allclose(load_features(), original)


@pytest.mark.parametrize("options", [{"views": 4}, {"augment": flips_rotation_and_jitter}])
def test_no_flip_or_rotation_moves_the_blank_region_into_the_pooled_view(dataset, options):
    preprocessing = Preprocessing(kind="without_overlays")
    inputs = make_learner(dataset, "tiny-plain", tuned_layers="all", preprocessing=preprocessing, **options)[0].inputs
    frames = np.random.default_rng(0).integers(120, 140, (16, 32, 32, 3), np.uint8)
    inputs.dataset = SimpleNamespace(pixels=frames.__getitem__)
    [augmented] = inputs.load_batch(np.arange(16), np.random.default_rng(0))
    view = preprocessing(frames).any(axis=3)
    assert not augmented[~view].any() and np.mean(augmented[view] < 60) < 0.01
    assert np.mean(augmented != preprocessing(frames)) > 0.3


def test_every_cached_view_has_its_blank_region_in_the_same_position(dataset, custom_backbone, computed_rows):
    preprocessing, trunk_inputs = Preprocessing(kind="without_overlays"), []
    frames = np.random.default_rng(0).integers(120, 140, (1, 32, 32, 3), np.uint8)
    for store in make_learner(dataset, custom_backbone, preprocessing=preprocessing, views=4)[0].inputs.stores:
        store.dataset = SimpleNamespace(pixels=frames.__getitem__)
        store.run_trunk = lambda images: trunk_inputs.append(images) or [np.zeros((1, 16), np.float32)]
        store.compute_features(np.arange(1))
    assert len({images.tobytes() for images in trunk_inputs}) == 4
    assert all(np.array_equal(images > 0, preprocessing(frames) > 0) for images in trunk_inputs)


@pytest.mark.parametrize("tuned_layers", [0, 2, "all"])
def test_the_paper_recipe_augments_for_any_number_of_tuned_layers(dataset, custom_backbone, tuned_layers):
    [member] = CeoeNet(members=[custom_backbone], tuned_layers=tuned_layers).build_members()
    inputs = Inputs(build_network(member, 3, 32, None, 0), dataset, Preprocessing(), member.augment)
    [(batch,)] = inputs.stream_batches(np.zeros((1, 32), int), seed=0)
    assert len(np.unique(batch.numpy().round(3), axis=0)) == 4  # one image, under each flip


def test_cache_keys_depend_on_the_weights_the_preprocessing_and_the_view(dataset, computed_rows, tmp_path):
    path, rows = str(tmp_path / "custom.keras"), np.arange(4)
    for seed, preprocessing in [(0, Preprocessing()), (1, Preprocessing()), (1, Preprocessing(kind="fusion"))]:
        (backbone := build_small_backbone(seed)).save(path)
        stores = make_learner(dataset.select_rows(rows), path, preprocessing=preprocessing, views=2)[0].inputs.stores
        pixels = preprocessing(dataset.pixels(rows)).astype(np.float32)
        for store, trunk_inputs in zip(stores, (pixels, pixels[:, :, ::-1]), strict=True):
            np.testing.assert_allclose(store[rows], backbone(trunk_inputs).numpy().mean((1, 2)), atol=1e-4)
