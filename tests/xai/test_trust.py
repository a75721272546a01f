from dataclasses import replace

import numpy as np
import pytest

from common.report.maps_page import build_trust_blocks
from common.xai.deletion import PIXEL_FRACTIONS, compute_curve_areas
from common.xai.explain import explain_system
from common.xai.overlap import score_against_mask
from common.xai.trust import BETTER, NO_BETTER, TOO_FEW, measure_trust
from tests.xai.toys import SIZE, ToyRun, build_backbone, build_classifier, generate_spot_images

IMAGES, MASKS = generate_spot_images([0, 1] * 4)


@pytest.fixture(scope="module")
def gradcam(run):
    return explain_system(run, IMAGES, "gradcam", models=[*run.members, "final"])


def test_a_true_map_beats_chance_and_a_false_one_does_not(run, gradcam):
    true = gradcam["final"]
    explanations = {"true": {"final": true}, "false": {"final": replace(true, maps=1 - true.maps)}}
    good, bad = measure_trust(run, IMAGES, explanations, MASKS).itertuples()
    assert (good.verdict, bad.verdict) == (BETTER, NO_BETTER)
    assert good.deletion < min(good.deletion_random, good.deletion_centre) < bad.deletion
    assert good.insertion > max(good.insertion_random, good.insertion_centre) > bad.insertion
    assert (good.pointing, bad.pointing, good.centre_point) == (1, 0, 0)
    assert good.random_point == pytest.approx(MASKS.mean())
    assert good.outside_anatomy < 0.02 < good.outside_by_chance < bad.outside_anatomy


def test_a_flat_map_scores_as_the_random_one(run, gradcam):
    flat = replace(gradcam["final"], maps=np.ones_like(gradcam["final"].maps))
    [row] = measure_trust(run, IMAGES, {"flat": {"final": flat}}).itertuples()
    assert row.verdict == NO_BETTER and row.deletion == row.deletion_random


def test_maps_with_no_evidence_are_counted_and_score_nothing(run, gradcam):
    empty = replace(gradcam["final"], maps=np.zeros_like(gradcam["final"].maps))
    trust = measure_trust(run, IMAGES, {"gradcam": {"final": empty}}, MASKS)
    [row] = trust.itertuples()
    assert (row.no_evidence, row.verdict, row.pointing, row.inside_mask) == (8, NO_BETTER, 0, 0)
    assert np.isnan(row.scrambled_similarity)
    assert "no evidence for the class in 8 of 8 images" in repr(build_trust_blocks(trust))


@pytest.mark.parametrize(
    ("subjects", "count", "verdict"),
    [("aaaabbbb", 2, TOO_FEW), ("aabbccde", 5, BETTER), (["a", "a", *[""] * 6], 7, BETTER)],
)
def test_the_verdict_counts_each_subject_once(run, gradcam, subjects, count, verdict):
    trust = measure_trust(run, IMAGES, {"gradcam": {"final": gradcam["final"]}}, subjects=list(subjects))
    assert (trust.subjects[0], trust.verdict[0]) == (count, verdict)
    assert trust.p_random[0] == pytest.approx(0.5**count)  # the exact p-value when every subject's margin is positive
    assert f"from {count} subjects" in build_trust_blocks(trust)[0].text


def test_too_few_subjects_give_no_verdict(run):
    explanations = {"lime": explain_system(run, IMAGES[:2], "lime", samples=40)}
    assert measure_trust(run, IMAGES[:2], explanations).verdict.tolist() == [TOO_FEW]


def test_agreement_between_members(run, gradcam):
    explanations = gradcam | {"mild": replace(gradcam["mild"], maps=-gradcam["mild"].maps)}
    trust = measure_trust(run, IMAGES, {"gradcam": explanations}, models=["mild", "keen", "final"])
    assert trust.agreement.tolist() == pytest.approx([-1, 0, -1 / 3], abs=0.01)


@pytest.mark.parametrize("method", ["saliency", "occlusion"])
def test_shuffled_weights_change_a_map(method):
    shape = (SIZE, SIZE, 3)
    run = ToyRun({"only": build_classifier(build_backbone(shape), shape=shape)}, prepare=lambda images: images / 255)
    explanation = explain_system(run, IMAGES[:2], method, patch=24)
    assert measure_trust(run, IMAGES[:2], {method: explanation}).scrambled_similarity[0] < 0.9


def test_a_map_that_is_independent_of_the_weights_is_detected():
    shape = (SIZE, SIZE, 3)
    model = build_classifier(build_backbone(shape), shape=shape)
    for weight in model.weights:
        if weight.ndim > 1:  # one value to a filter, which no shuffle can change
            weight.assign(np.broadcast_to(np.linspace(0.01, 0.02, weight.shape[-1]), weight.shape))
    run = ToyRun({"only": model}, prepare=lambda images: images / 255)
    trust = measure_trust(run, IMAGES[:2], {"gradcam": explain_system(run, IMAGES[:2], "gradcam")})
    assert trust.scrambled_similarity[0] > 0.999


def test_curve_areas_match_a_worked_example():
    class WhiteFractionModel:
        def predict_probabilities(self, images, models):
            return {"white": (images[:, :4] == 255).mean(axis=(1, 2, 3))[:, None]}

    image = np.zeros((80, 10, 3), np.uint8)
    image[:4] = 255  # the first step's worth of pixels
    values = image[..., 0] / 255
    areas = compute_curve_areas(WhiteFractionModel(), ["white"], image, np.ones((80, 10), bool), values, values)
    assert areas["white"].ravel() == pytest.approx([PIXEL_FRACTIONS[1] / 2, 1 - PIXEL_FRACTIONS[1] / 2])


def test_overlap_with_a_mask_of_another_size():
    mask = np.zeros((8, 8), bool)
    mask[:4, :4] = True
    scores = score_against_mask(np.array([[3.0, 3.0], [2.0, -9.0]]), mask)
    assert scores == {"pointing": 0.5, "inside_mask": 3 / 8, "random_point": 0.25, "centre_point": 0}
