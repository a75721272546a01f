import math
from pathlib import Path

import pandas as pd
import pytest

import xaimed
from alz_xai.adni_ensemble.paper import AdniEnsemble
from common.data.catalog import DATA_SETS
from common.models.network import build_network, clear_backbone_cache
from tests.papers.weight_files import write_weights
from xaimed.papers import resolve_paper

PUBLISHED = pd.read_csv(AdniEnsemble.published.table).query("where == 'Table 13'").set_index(["model", "metric"]).value

# Total and trainable. The last two trainable counts follow Algorithms 3 and 4, which Table 13 contradicts.
PARAMETERS = {
    "cnn": (7_240_259, 7_240_259),
    "mobilenetv2": (4_226_627, 1_968_643),
    "vgg19": (33_303_107, 13_262_851),
    "resnet50": (26_342_787, 11_686_403),
    "efficientnetb0": (6_025_382, 3_323_187),
    "densenet201": (20_953_155, 3_229_507),
    "vit-b16": (87_120_131, 58_022_915),
}

# The papers give no seed and no split, and two of them disagree with themselves by more than a point.
TOLERANCE = 0.02
ACCURACIES = {"adni-ensemble": "98.0% on ADNI", "ceoe-net": "93.44% on OASIS", "gi-hybrid": "93.79% on Kvasir"}
PUBLISHED_DATA = {"adni-ensemble": ("ADNI", 3), "ceoe-net": ("OASIS", 2), "gi-hybrid": ("Kvasir", 8)}
# Nine tenths of what each paper used. CEOE-Net states only the size of its test set.
MIN_IMAGE_COUNTS = {"adni-ensemble": 19_778, "ceoe-net": 34_335, "gi-hybrid": 3_600}


@pytest.mark.claim("adni-ensemble: Table 13's parameter counts")
@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_counts(name, tmp_path):
    weights = write_weights(tmp_path, [name]) if name == "vit-b16" else "none"
    [member] = AdniEnsemble(members=[name]).build_members()
    model = build_network(member, 3, 224, weights, seed=0).build_full_model()
    clear_backbone_cache()
    trainable = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    assert (model.count_params(), trainable) == PARAMETERS[name]
    assert round(model.count_params() / 1e6, 2) == PUBLISHED[name, "params_millions"]
    if name not in ("densenet201", "vit-b16"):
        assert round(trainable / 1e6, 2) == PUBLISHED[name, "trainable_params_millions"]


def find_mismatch(record):
    """Why a run's accuracy can neither confirm nor refute its paper's, or an empty string if it can."""
    paper = record["paper"]["name"]
    data_set, class_count = PUBLISHED_DATA[paper]
    if data_set not in (record["data"]["source"] or {}).get("title", "") or len(record["classes"]) != class_count:
        return f"the run is not on {data_set} in {class_count} classes"
    if record["data"]["images"] < MIN_IMAGE_COUNTS[paper]:
        return f"the run has {record['data']['images']:,} images, too few to be the paper's data"
    if record["settings"]["recipe"] != "paper" or record["departures"] != resolve_paper(paper, {}, {}).departures():
        return "the run departs from the paper recipe"
    return "the run was not split by image, as the paper's was" if record["settings"]["split"] == "subject" else ""


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ""),
        ({"data": {"source": {"title": "OASIS-1"}, "images": 30_000}}, "not on ADNI"),
        ({"data": {"source": None, "images": 30_000}}, "not on ADNI"),
        ({"data": {"source": {"title": "ADNI"}, "images": 300}}, "too few"),
        ({"settings": {"recipe": "fast", "split": "both"}}, "departs"),
        ({"departures": ["Members: tiny-plain."]}, "departs"),
        ({"settings": {"recipe": "paper", "split": "subject"}}, "not split by image"),
    ],
)
def test_a_claim_counts_only_on_its_data_and_recipe(changes, expected):
    record = {
        "paper": {"name": "adni-ensemble"},
        "classes": ["AD", "CN", "MCI"],
        "data": {"source": {"title": DATA_SETS["adni"].title}, "images": 21_976},
        "settings": {"recipe": "paper", "split": "both"},
        "departures": AdniEnsemble().departures(),
    }
    mismatch = find_mismatch(record | changes)
    assert expected in mismatch and bool(mismatch) == bool(expected)


@pytest.mark.parametrize(
    "paper",
    [
        pytest.param(paper, marks=pytest.mark.claim(f"{paper}: an accuracy of {claim}, within 2 points"))
        for paper, claim in ACCURACIES.items()
    ],
)
def test_accuracy_under_the_papers_protocol(paper, request, tmp_path):
    runs = [
        run
        for run in map(xaimed.load_run, request.config.getoption("paper_run"))
        if run.record["paper"]["name"] == paper
    ]
    data = dict(option.split("=", 1) for option in request.config.getoption("paper_data"))
    if not runs and paper not in data:
        pytest.skip(f"needs the paper's data: pass --paper-run RUN or --paper-data {paper}=DATA")
    runs = runs or [xaimed.reproduce(paper, Path(data[paper]), out=tmp_path, split="image")]
    comparable_runs = [run for run in runs if not find_mismatch(run.record)]
    if not comparable_runs:
        pytest.skip(find_mismatch(runs[0].record))
    [published] = [
        row["value"]
        for row in resolve_paper(paper, {}, {}).published.read_rows()
        if (row["model"], row["metric"]) == ("final", "accuracy")
    ]
    for run in comparable_runs:
        rows = run.metrics.query("split == 'image' and level == 'image' and model == 'final' and metric == 'accuracy'")
        assert rows.value.item() == pytest.approx(published, abs=TOLERANCE)
