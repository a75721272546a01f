import numpy as np
import pytest
from sklearn.metrics import log_loss

from common.ensembling.storage import load, save
from common.errors import InputError
from common.scans.blend import ScanBlend
from common.scans.model import ScanModel
from tests.scans.cohorts import get_scan_labels, simulate_cohort

NETWORKS = {
    "correct": lambda data: np.eye(2)[data.y] * 0.98 + 0.01,
    "uniform": lambda data: np.full((len(data.y), 2), 0.5),
    "confident and random": lambda data: np.eye(2)[np.arange(len(data.y)) // 16 % 2],
}


def fit_blend(model, data, networks, subject_count=20):
    """Fit a blend of `model` and `networks` on the first `subject_count` subjects of `data`."""
    rows = slice(8 * subject_count)
    return ScanBlend().fit(networks(data)[rows], data.y[rows], data.groups[rows], data.scans[rows], model)


@pytest.mark.parametrize("networks", NETWORKS.values(), ids=NETWORKS)
@pytest.mark.parametrize("signal", [0, 1, 3])
def test_the_blend_is_close_to_the_better_of_its_two_inputs(signal, networks):
    training, test = simulate_cohort([0, 1] * 40, 0, signal), simulate_cohort([0, 1] * 100, 1, signal)
    model = ScanModel(2).fit(*training)
    scan_probabilities = model.predict_scans(test.X, test.scans)
    final = fit_blend(model, training, networks).predict_scans(networks(test), test.scans, scan_probabilities)
    final_loss, *others = (log_loss(get_scan_labels(test), p) for p in (final, scan_probabilities, networks(test)[::8]))
    assert final_loss < min(others) + 0.08


def test_weak_evidence_favours_the_scan_model_only_if_it_has_learned(model, training):
    noise = simulate_cohort([0, 1] * 30, seed=0, signal=0)
    assert fit_blend(model, training, NETWORKS["uniform"], subject_count=2).scan_model_weight_ > 0.55
    assert fit_blend(ScanModel(2).fit(*noise), noise, NETWORKS["uniform"], subject_count=2).scan_model_weight_ < 0.3


def test_scans_are_matched_by_id_after_saving(model, training, tmp_path):
    save(fit_blend(model, training, NETWORKS["uniform"]), tmp_path / "blend.npz")
    blend, scan_probabilities = load(tmp_path / "blend.npz"), model.get_held_out_probabilities()
    table = blend.predict_scans([[1, 0], [0, 1], [0, 1]], ["s0007", "s0002", "s0007"], scan_probabilities[::-1])
    weight = blend.scan_model_weight_
    expected = weight * scan_probabilities.loc[["s0002", "s0007"], 1] + (1 - weight) * np.array([1, 0.5])
    assert table[1].to_dict() == pytest.approx(expected.to_dict())
    with pytest.raises(InputError, match="no prediction for scan other"):
        blend.predict_scans([[1, 0]], ["other"], scan_probabilities)
