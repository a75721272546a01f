import json

import numpy as np
import pytest

from common.backend import keras
from common.ensembling.base import softmax
from common.errors import InputError
from common.models.member import Schedule
from common.preprocessing.augmentation import flip_randomly
from common.training import devices, loop
from tests.tiny import run_python
from tests.training.learners import FIT, HELD_OUT, list_batch_norms, make_learner


def test_an_epoch_matches_keras_fit_with_a_partial_last_batch(dataset, custom_backbone):
    learner, network = make_learner(dataset, custom_backbone)
    order = np.random.default_rng(5).permutation(FIT)
    reference = keras.models.clone_model(network.head)
    reference.set_weights(network.head.get_weights())
    reference.compile(keras.optimizers.Adam(1e-2), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    features = network.chains[0].trunk(dataset.pixels(order).astype(np.float32))
    expected = reference.fit([features], learner.y[order], batch_size=8, shuffle=False, verbose=0).history["loss"][0]
    assert learner.train_epoch(FIT, seed=5)[0] == pytest.approx(expected, abs=1e-4)
    for actual, expected_weights in zip(network.head.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected_weights, atol=1e-4)


def test_predictions_keep_the_row_order_and_match_the_full_model(dataset, custom_backbone):
    learner, network = make_learner(dataset, custom_backbone, Schedule(1, 4, 1e-2), tuned_layers=3)
    rows = np.random.default_rng(0).permutation(72)[:10]
    expected = network.build_full_model()(dataset.pixels(rows).astype(np.float32))
    np.testing.assert_allclose(softmax(learner.predict_rows(rows)[0]), expected, atol=1e-5)


@pytest.mark.parametrize("fix_statistics", [True, False])
def test_fixed_batch_statistics_do_not_change_while_scale_and_offset_train(dataset, custom_backbone, fix_statistics):
    learner, network = make_learner(dataset, custom_backbone, tuned_layers="all", fix_statistics=fix_statistics)
    learner.train_epoch(FIT[:8], seed=0)
    [norm] = list_batch_norms(network.trainable_model)
    assert (norm.moving_mean.numpy() == 0).all() == fix_statistics
    assert (norm.gamma.numpy() != 1).any()


def test_an_unused_weight_does_not_change(dataset, tmp_path):
    @keras.saving.register_keras_serializable("tests")
    class UnusedToken(keras.Layer):
        def build(self, shape):
            self.token = self.add_weight((4,), "ones", name="unused_token")

        def call(self, features):
            return features

    keras.Sequential([keras.Input((32, 32, 3)), UnusedToken(), keras.layers.Conv2D(4, 3)]).save(tmp_path / "a.keras")
    learner, network = make_learner(dataset, str(tmp_path / "a.keras"), tuned_layers="all")
    assert np.isfinite(learner.train_epoch(FIT, 0)).all()
    assert [weight.numpy().tolist() for weight in network.trainable_model.weights if weight.name == "unused_token"] == [
        [1] * 4
    ]


def test_training_stops_early_and_restores_its_best_epoch(dataset, custom_backbone, tmp_path):
    schedule = Schedule(200, 8, 0.05, patience=2)
    learner, _ = make_learner(dataset, custom_backbone, schedule)
    losses = [
        epoch["val_loss"] for epoch in loop.fit_member(learner, FIT, HELD_OUT, schedule, 0, tmp_path / "c.npz", "m")
    ]
    assert np.argmin(losses) == len(losses) - 3
    assert learner.score_rows(HELD_OUT)[0] == pytest.approx(min(losses))


def test_resumed_training_reaches_the_same_weights(dataset, custom_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "MIN_CHECKPOINT_INTERVAL", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_FACTOR", 0)

    def train_member(epochs, checkpoint):
        schedule = Schedule(epochs, 8, 0.05, plateau=1)
        learner, _ = make_learner(
            dataset, custom_backbone, schedule, tuned_layers="all", dropout=0.5, augment=flip_randomly
        )
        history = loop.fit_member(learner, FIT, HELD_OUT, schedule, 0, tmp_path / checkpoint, "m")
        return history, learner.model.get_weights()

    uninterrupted, first, resumed = train_member(5, "a.npz"), train_member(3, "b.npz"), train_member(5, "b.npz")
    assert resumed[0][:3] == first[0]  # including their durations, so these epochs were not repeated
    assert [epoch["loss"] for epoch in resumed[0]] == [epoch["loss"] for epoch in uninterrupted[0]]
    assert all((a == b).all() for a, b in zip(resumed[1], uninterrupted[1], strict=True))


def test_a_nan_loss_raises_an_error_that_names_the_learning_rate(dataset, custom_backbone, tmp_path):
    schedule = Schedule(3, 8, 1e30)
    learner, _ = make_learner(dataset, custom_backbone, schedule)
    with pytest.raises(InputError, match=r"custom: the loss became NaN.*epoch 1.*learning_rate"):
        loop.fit_member(learner, FIT, HELD_OUT, schedule, 0, tmp_path / "c.npz", "custom")


@pytest.mark.parametrize("loss", ["cross-entropy", "focal", "hinge"])
def test_each_loss_decreases_in_mixed_precision(dataset, custom_backbone, monkeypatch, loss):
    monkeypatch.setattr(devices, "get_training_policy", lambda: "mixed_float16")
    learner, network = make_learner(dataset, custom_backbone, Schedule(1, 27, 1e-2, loss=loss))
    losses = [learner.train_epoch(FIT, seed)[0] for seed in range(12)]
    assert network.head.layers[1].compute_dtype == "float16"
    assert losses[-1] < losses[0]


TWO_REPLICA_SCRIPT = """
import json, sys
import numpy as np
from common.backend import tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from common.data.dataset import read_dataset
from tests.training.learners import make_learner
dataset, rows = read_dataset(sys.argv[1], size=32), np.arange(0, 72, 8)
learner, _ = make_learner(dataset, sys.argv[2])
batch_norm_learner, _ = make_learner(dataset, "tiny-plain", tuned_layers="all")
losses = [learner.train_epoch(rows, seed)[0] for seed in range(3)]
replica_count = learner.strategy.num_replicas_in_sync
batch_norm_loss = batch_norm_learner.train_epoch(rows, 0)[0]
print(json.dumps([replica_count, losses, learner.predict_rows(rows)[0].tolist(), batch_norm_loss]))
"""


def test_two_replicas_match_one_device_when_the_last_batch_would_leave_one_empty(dataset, phantoms, custom_backbone):
    replica_count, losses, logits, batch_norm_loss = json.loads(
        run_python(TWO_REPLICA_SCRIPT, phantoms, custom_backbone).stdout
    )
    learner, rows = make_learner(dataset, custom_backbone)[0], np.arange(0, 72, 8)
    assert replica_count == 2 and np.isfinite(batch_norm_loss)
    np.testing.assert_allclose(losses, [learner.train_epoch(rows, seed)[0] for seed in range(3)], atol=1e-4)
    np.testing.assert_allclose(logits, learner.predict_rows(rows)[0], atol=1e-3)
