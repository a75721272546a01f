"""The papers' matrices and error lists, fed through our analyses, give the figures that they print."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from common.evaluation import classes, mistakes
from common.evaluation.metrics import compute_scores
from common.evaluation.subsets import compute_efficiency
from tests.evaluation.simulated import create_results_from_predictions

ROOT = Path(__file__).parents[2]
ADNI, CEOE, GI = (
    pd.read_csv(ROOT / paper / "published.csv")
    for paper in ("alz_xai/adni_ensemble", "alz_xai/ceoe_net", "gi_xai/hybrid")
)
CLASSES = ["cn", "mci", "ad"]
MEMBERS = ["cnn", "densenet201", "efficientnetb0", "mobilenetv2", "resnet50", "vgg19", "vit-b16"]
# Not printed: the only class sizes that fit Tables 8, 9 and 11 together.
CLASS_SIZES = {"cn": 865, "mci": 910, "ad": 423}

# Table 6. Where it says "Multiple", Table 5 leaves one choice of members.
ERRORS = {
    604: ("ad", "cn", {"cnn", "resnet50"}),
    1224: ("ad", "cn", {"resnet50"}),
    2045: ("ad", "cn", {"vgg19"}),
    2116: ("ad", "cn", {"resnet50"}),
    1353: ("cn", "mci", {"cnn", "densenet201", "vgg19"}),
    1550: ("cn", "mci", {"densenet201", "mobilenetv2", "resnet50", "vgg19"}),
    487: ("mci", "ad", {"densenet201", "efficientnetb0", "mobilenetv2"}),
    1326: ("ad", "mci", {"densenet201"}),
    1798: ("mci", "cn", {"cnn", "efficientnetb0", "vgg19"}),
}


def get_published(where, model, paper=ADNI):
    """Get the values that `paper` prints for `model` in the table or figure `where`, by metric."""
    rows = paper[paper["where"].str.endswith(where) & (paper.model == model)]
    assert len(rows), f"nothing is published for {model} in {where}"
    return dict(zip(rows.metric, rows.value, strict=True))


def create_results_from_matrix(counts, names=CLASSES):
    """Create results whose confusion matrix over the classes `names` is `counts`."""
    y, predictions = np.divmod(np.repeat(np.arange(len(names) ** 2), np.ravel(counts)), len(names))
    return create_results_from_predictions(names, y, {"final": predictions})


def score_final_model(results):
    """Compute every metric of `final` in `results`."""
    return compute_scores(results.y, results.probabilities["final"])


def load_figure_6(model):
    """Create results from the confusion matrix of `model` in Figure 6."""
    cells = get_published({"hard-voting": "(Fig 6a)", "stacking": "(Fig 6b)"}[model], model)
    return create_results_from_matrix(
        [[int(cells[f"cm_{true}_as_{predicted}"]) for predicted in CLASSES] for true in CLASSES]
    )


@pytest.fixture(scope="module")
def stack():
    """A test set of the published size on which the stack makes the nine listed errors."""
    y = np.zeros(int(get_published("Sec 3", "-")["n_test"]), int)
    predictions = {model: y.copy() for model in [*MEMBERS, "final"]}
    for image, (true, predicted, correct_members) in ERRORS.items():
        y[image] = CLASSES.index(true)
        for model, model_predictions in predictions.items():
            model_predictions[image] = CLASSES.index(true if model in correct_members else predicted)
    return create_results_from_predictions(CLASSES, y, predictions)


@pytest.mark.claim("adni-ensemble: Table 2 follows from the matrices of Figure 6")
@pytest.mark.parametrize(("model", "average"), [("stacking", ""), ("hard-voting", "_weighted")])
def test_table_2(model, average):
    """Stacking's row fits macro averages only, and voting's weighted ones only."""
    scores = score_final_model(load_figure_6(model))
    computed = {name: round(scores[name + average], 2) for name in ("precision", "recall", "f1")}
    assert computed | {"accuracy": round(scores["accuracy"], 2)} == get_published("Table 2", model)


@pytest.mark.claim("adni-ensemble: the recalls of Section 4.1.1 and counts of Section 4.7 follow from Figure 6")
def test_per_class_figures():
    recall = classes.tabulate_class_scores(load_figure_6("hard-voting"), "final").set_index("class").recall
    assert recall.to_dict() == pytest.approx(
        {c: get_published("Sec 4.1.1", "hard-voting")[f"recall_{c}"] for c in CLASSES}, abs=6e-4
    )
    mci = classes.count_confusions(load_figure_6("stacking"), "final")[1]
    assert {"correct_mci": mci[1], "misclassified_mci": mci[0] + mci[2]} == get_published("Sec 4.7", "stacking")


@pytest.mark.claim("adni-ensemble: Table 4 follows from the nine listed errors")
def test_table_4(stack):
    table, computed = mistakes.tabulate_error_patterns(stack, "final", ["mci", "ad"]), {}
    for row in table.to_dict("records"):
        kind = f"{row['true class']}_as_{row['answer']}"
        computed |= {
            f"error_share_{kind}": row["share of errors"],
            f"best_member_accuracy_{kind}": row["their accuracy"],
        }
    assert computed == pytest.approx(get_published("Table 4", "stacking"), abs=5e-5)
    assert table["best members"].tolist()[:2] == ["resnet50", "densenet201, vgg19"]
    assert table.effect.tolist()[:2] == ["missed disease", "false alarm"]
    assert score_final_model(stack)["accuracy"] == pytest.approx(
        get_published("(Fig 8)", "stacking")["accuracy"], abs=5e-5
    )


@pytest.mark.claim("adni-ensemble: Table 5 follows from the nine listed errors")
def test_table_5(stack):
    rescues = mistakes.rescue_table(stack, "final")
    overall = mistakes.score_members_on_errors(stack, "final").accuracy
    assert {f"errors_{true}_as_{predicted}": n for true, predicted, n in rescues.index} == get_published(
        "Table 5", "stacking"
    )
    for member in MEMBERS:
        computed = {f"accuracy_on_errors_{t}_as_{a}": accuracy for (t, a, _), accuracy in rescues[member].items()}
        assert computed | {"accuracy_on_errors": overall[member]} == pytest.approx(
            get_published("Table 5", member), abs=5e-5
        )


@pytest.mark.claim("adni-ensemble: Table 6's agreement follows from the nine listed errors")
def test_table_6(stack):
    agreement = mistakes.list_error_instances(stack, "final")["share of members"]
    computed = agreement.add_prefix("members_correct_image_").to_dict()
    assert computed == pytest.approx(get_published("Table 6", "stacking"), abs=5e-5)


@pytest.mark.claim("adni-ensemble: Table 7 follows from the nine listed errors")
def test_table_7(stack):
    table = mistakes.score_members_on_errors(stack, "final", ["ad"], ["cn"])
    for member in MEMBERS:
        assert table.loc[member, ["accuracy", "also wrong"]].tolist() == list(get_published("Table 7", member).values())


@pytest.mark.claim("adni-ensemble: Tables 3, 8, 9 and 11 fit one confusion matrix per member")
@pytest.mark.parametrize("member", MEMBERS)
def test_confusion_rates(member):
    """Table 8 gives the errors on MCI. Integer error counts on CN and AD must give the rest."""
    rates = get_published("Table 8", member)
    counts = np.diag(list(CLASS_SIZES.values()))
    for other, table, pair in ((0, "Table 9", "cn_mci"), (2, "Table 11", "mci_ad")):
        from_mci, name = rates[f"rate_mci_as_{CLASSES[other]}"], CLASSES[other]
        to_mci = 2 * get_published(table, member)[f"confusion_rate_{pair}"] - from_mci
        counts[1, other], counts[other, 1] = round(from_mci * CLASS_SIZES["mci"]), round(to_mci * CLASS_SIZES[name])
    counts[np.diag_indices(3)] = 2 * counts.diagonal() - counts.sum(axis=1)
    results = create_results_from_matrix(counts)

    computed = classes.tabulate_boundaries(results, "final").set_index(["class A", "class B"])["confusion rate"]
    early, late = computed["cn", "mci"], computed["mci", "ad"]
    assert [early, late, early, late] == pytest.approx(list(get_published("Table 3", member).values()), abs=5.1e-5)
    mci = classes.tabulate_confidence(results, "final").iloc[1]
    assert mci["recall"] == pytest.approx(rates["recall_mci"], abs=5e-5)
    assert mci["difficult cases"] == get_published("Table 10", member)["difficult_cases"]


@pytest.mark.claim("adni-ensemble: Figure 11's efficiency follows from Figure 10 and Table 13")
def test_efficiency():
    costs = pd.DataFrame({member: get_published("Table 13", member) for member in MEMBERS}).T
    accuracy = pd.Series({member: get_published("(Fig 10)", member)["accuracy"] for member in MEMBERS})
    expected = {member: get_published("(Fig 11)", member)["efficiency"] for member in MEMBERS}
    assert compute_efficiency(accuracy, costs).to_dict() == pytest.approx(expected, rel=0.04)  # read off a bar chart


@pytest.mark.claim("adni-ensemble: EfficientNet's row of Table 1 is that of always predicting MCI")
def test_efficientnet_predicted_one_class():
    y = np.repeat(range(3), list(CLASS_SIZES.values()))
    results = create_results_from_predictions(CLASSES, y, {"efficientnetb0": np.ones_like(y), "final": np.ones_like(y)})
    scores = score_final_model(results)
    computed = {
        name: scores.get(f"{name}_weighted", scores.get(name)) for name in ("accuracy", "precision", "recall", "f1")
    }
    # On these class sizes precision and F1 come out a point above the table; its test set is not known.
    assert computed == pytest.approx(get_published("Table 1", "efficientnetb0"), abs=0.013)
    assert scores["accuracy"] == pytest.approx(get_published("(Fig 10)", "efficientnetb0")["accuracy"], abs=5e-4)
    assert classes.find_constant_members(results) == {"efficientnetb0": ["mci"]}


@pytest.mark.claim("gi-hybrid: Swin-T's row of Table 6 is that of one constant prediction")
def test_swin_predicted_one_class():
    y = np.r_[np.zeros(94, int), 1 + np.arange(792 - 94) % 7]  # the table's accuracies all fit 792 images
    scores = score_final_model(create_results_from_predictions("abcdefgh", y, {"final": y * 0}))
    published = {
        name: value
        for name, value in get_published("Table 6", "swin-t", GI).items()
        if {name, f"{name}_weighted"} & set(scores)
    }
    assert len(published) == 5
    assert {name: scores.get(f"{name}_weighted", scores.get(name)) for name in published} == pytest.approx(
        published, abs=5e-5
    )


@pytest.mark.claim("ceoe-net: the accuracies of Tables 2, 9 and A1 follow from the error counts")
@pytest.mark.parametrize(
    ("figure", "table"), [("(Fig 10)", "(Table 2)"), ("(Fig 14)", "(Table 9)"), ("(Fig A2)", "(Table A1)")]
)
@pytest.mark.parametrize("model", ["densenet121+ca+stft", "resnet50v2+ca+stft", "resnet152v2+ca+stft", "ceoe-net"])
def test_ceoe_net_accuracies(model, figure, table):
    images, errors = (
        int(get_published(figure, "-", CEOE)["n_test"]),
        int(get_published(figure, model, CEOE)["misclassified"]),
    )
    accuracy = score_final_model(create_results_from_matrix([[images - errors, errors], [0, 0]], ["a", "b"]))[
        "accuracy"
    ]
    assert accuracy == pytest.approx(get_published(table, model, CEOE)["accuracy"], abs=1e-4)  # the paper truncates
