"""`--recipe paper` with the full-size networks, on a few small images."""

import numpy as np
import pytest

import xaimed
from alz_xai.adni_ensemble.paper import AdniEnsemble
from alz_xai.ceoe_net.paper import BEST_BACKBONES
from common.backend import keras
from common.data.phantoms import write_phantoms
from common.files import read_csv
from common.keras_internals import list_sublayers
from tests.data.layouts import write_adni_tree
from tests.papers.weight_files import write_weights

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("data") / "few", subjects_per_class=4, slices=1)


def test_ceoe_net_fine_tunes_its_exact_members_from_the_weight_files(few, tmp_path, no_report):
    weights = write_weights(tmp_path, BEST_BACKBONES)
    run = xaimed.reproduce(
        "ceoe-net", few, out=tmp_path / "run", weights=weights, split="image", epochs=1, image_size=64
    )
    assert run.record["members"] == list(BEST_BACKBONES)
    for name in BEST_BACKBONES:
        layers = list_sublayers(run.predictor.network(name))
        assert {"ChannelAttention", "STFTMagnitude"} <= {type(layer).__name__ for layer in layers}
    initial = keras.applications.ResNet50V2(include_top=False, weights=f"{weights}/resnet50v2.weights.h5").weights[0]
    moved = np.abs(run.predictor.network("resnet50v2").weights[0].numpy() - initial.numpy()).max()
    assert moved == pytest.approx(1e-4, rel=0.05)  # Adam's first step is as long as its learning rate


def test_the_adni_ensemble_runs_from_a_tree_and_its_table_to_the_report(tmp_path):
    table = write_adni_tree(tmp_path / "data", subjects_per_class=3, slices=3, size=64)
    weights = write_weights(tmp_path, AdniEnsemble().members)
    run = xaimed.reproduce(
        "adni-ensemble",
        tmp_path / "data" / "ADNI",
        labels=table,
        out=tmp_path / "run",
        weights=weights,
        split="image",
        epochs=1,
    )
    assert run.classes == ["AD", "CN", "MCI"]
    assert set(run.metrics.model) == {*AdniEnsemble().members, "hard-voting", "stacking", "final"}
    assert "vit-b16" in run.report.read_text(encoding="utf-8")


@pytest.mark.pretrained
@pytest.mark.parametrize("size", [224, 244])
def test_the_gi_hybrid_trains_end_to_end_with_pretrained_branches(few, tmp_path, size, no_report):
    members = ["hf://timm/efficientnet_b3.ra2_in1k", "hf://timm/resnet50.tv_in1k", "swin-t"]
    xaimed.reproduce("gi-hybrid", few, out=tmp_path, members=members, split="image", image_size=size, epochs=12)
    losses = read_csv(tmp_path / "results" / "history.csv").loss
    costs = read_csv(tmp_path / "results" / "costs.csv")
    assert losses[-3:].mean() < losses[0]  # at the paper's rate of 1e-3, the first few steps overshoot
    assert costs.trainable.item() > 0.99 * costs.parameters.item() > 60e6
