import numpy as np
import pytest

import xaimed
from common.report.blocks import Section, Table
from tests.tiny import QUICK, QUICK_CEOE, build_small_backbone


def load_study_table(run, study, index=0):
    blocks = Section.load(run.folder / "results" / "sections" / study).blocks
    return [block.frame for block in blocks if isinstance(block, Table)][index]


def get_accuracy(run, model):
    return run.metrics.query(f"model == '{model}' and level == 'image' and metric == 'accuracy'").value.item()


@pytest.fixture(scope="module")
def ceoe(phantoms, custom_backbone, tmp_path_factory):
    options = QUICK_CEOE | {"members": custom_backbone, "baselines": custom_backbone, "study": "all", "stft_window": 8}
    return xaimed.reproduce(
        "ceoe-net", phantoms, out=tmp_path_factory.mktemp("ceoe"), recipe="fast", split="image", **options
    )


@pytest.fixture(scope="module")
def gi(phantoms, custom_backbone, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gi")
    build_small_backbone(1).save(directory / "second.keras")
    options = QUICK | {
        "members": [custom_backbone, directory / "second.keras"],
        "diseased": "atrophy,lesion",
        "sensitivity": 0.8,
    }
    return xaimed.train("gi-hybrid", phantoms, out=directory / "run", **options)


@pytest.mark.parametrize(
    ("study", "variants", "unchanged"),
    [
        ("stft", ["with STFT", "without"], "with STFT"),
        ("loss", ["hinge", "focal", "cross-entropy"], "cross-entropy"),
        ("fusion", ["with fusion", "without"], "with fusion"),
        ("attention", ["CBAM", "squeeze-and-excitation", "residual", "channel"], None),
    ],
)
def test_an_ablation_has_a_row_per_variant_and_repeats_the_runs_score(ceoe, study, variants, unchanged):
    table = load_study_table(ceoe, study).query("model == 'own'").set_index("variant")
    assert list(table.index) == variants
    assert unchanged is None or table.accuracy[unchanged] == pytest.approx(get_accuracy(ceoe, "own"))
    assert set(table.protocol) == {"papers' protocol (leaks)"}


def test_every_study_reaches_the_report(ceoe):
    page = ceoe.report.read_text(encoding="utf-8")
    titles = [
        "Choosing the backbones",
        "against equal weights",
        "Robustness to noise",
        "Size and time",
        "LIME",
        "random map",
    ]
    assert [title for title in titles if title not in page] == []


def test_no_noise_changes_no_prediction(ceoe):
    clean = load_study_table(ceoe, "noise").query("noise == 0 and model == 'own'")
    assert (clean.agreement.item(), clean.accuracy.item()) == (1, pytest.approx(get_accuracy(ceoe, "own")))


def test_the_stack_reloads_and_gives_the_same_probabilities(gi, phantoms):
    stored = gi.predictions.set_index("path")
    again = xaimed.load_run(gi.folder).predict(phantoms).set_index("path").loc[stored.index]
    np.testing.assert_allclose(again.filter(like="p_"), stored.filter(like="p_"), atol=1e-3)
    assert {path.suffix for path in (gi.folder / "models").iterdir()} == {".keras", ".npz", ".npy"}


def test_a_sensitivity_only_adds_findings(gi):
    table = gi.predictions
    assert (table.at_sensitivity != "healthy")[table.predicted != "healthy"].all()


def test_each_branch_is_scored_alone_and_has_a_map(gi, phantoms):
    table = load_study_table(gi, "branches").query("model == 'stacking'").set_index("variant")
    assert list(table.index) == ["own alone", "second alone", "all branches"]
    assert table.accuracy["all branches"] == pytest.approx(get_accuracy(gi, "stacking"))
    assert list(xaimed.explain(gi, gi.predictions.path[0]).branches) == ["own", "second"]
