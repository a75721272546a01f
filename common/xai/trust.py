"""Faithfulness of maps: whether they beat chance, and whether they depend on what the model learned."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from common.console import track_progress
from common.xai.deletion import compute_curve_areas, create_centred_map, generate_random_map
from common.xai.explainer import Explainer
from common.xai.explanation import Explanation
from common.xai.overlap import clip_region, compute_fraction_inside, score_against_mask
from common.xai.system import System

Explanations = Mapping[str, Mapping[str, Explanation]]  # method -> model -> explanation

SIGNIFICANCE_LEVEL = 0.05
MIN_SUBJECT_COUNT = 5  # with fewer, no signed-rank test can reach that level
SCRAMBLED_IMAGE_COUNTS = {"features": 8, "gradients": 4, "predictions": 2}
BETTER, NO_BETTER, TOO_FEW = "better than chance", "not shown to beat chance", "too few subjects to tell"


def measure_trust(
    system: System,
    images: np.ndarray,
    explanations: Explanations,
    masks: Sequence[np.ndarray] = (),
    seed: int = 0,
    models: Sequence[str] = (),
    subjects: Sequence[str] = (),
) -> pd.DataFrame:
    """Score maps against baselines, against those of scrambled weights, and against each other.

    Args:
        system: The trained run.
        images: The explained images, before preprocessing.
        explanations: Their explanations, by method and model.
        masks: A ground-truth mask for each image, or none.
        seed: The seed of the random baseline maps.
        models: The models to score; by default all. Omitted members still count for the agreement between members.
        subjects: Each image's subject, which is the unit of the significance test. An image without one counts alone.

    Returns:
        A row for each method and model, with the columns that docs/explanations.md describes.
    """
    anatomy = system.find_anatomy(images)
    size, visible_mask = anatomy.shape[1:], system.compute_visible_mask(anatomy.shape[1:])
    # Blanked pixels are 0 in every map, which would make any two maps correlate.
    regions = np.stack([clip_region(region, visible_mask) for region in anatomy])
    subject_ids = np.array([f"id {s}" if s else str(i) for i, s in enumerate(subjects or [""] * len(images))])
    resized = {name: {m: e.resize_maps(size) for m, e in by_model.items()} for name, by_model in explanations.items()}
    scored = {name: {model: by_model[model] for model in models or by_model} for name, by_model in resized.items()}
    cases = pd.DataFrame(
        row | (score_against_mask(scored[row["method"]][row["model"]].maps[i], masks[i]) if len(masks) else {})
        for i in track_progress(range(len(images)), "Checking the maps")
        for row in _score_image(system, images[i], anatomy[i], scored, i, seed)
    )
    similarity = {method: _compare_after_scrambling(system, images, regions, scored[method]) for method in scored}
    return pd.DataFrame(
        {
            "method": method,
            "model": model,
            "images": len(scores),
            "no_evidence": np.count_nonzero(~scored[str(method)][str(model)].has_evidence),
            **_compute_verdict(scores, subject_ids),
            **scores.mean(numeric_only=True),
            "scrambled_similarity": similarity[method][model],
            "agreement": _compute_agreement(system, resized[method], model, regions),
        }
        for (method, model), scores in cases.groupby(["method", "model"], sort=False)
    )


def _score_image(
    system: System, image: np.ndarray, anatomy: np.ndarray, explanations: Explanations, index: int, seed: int
) -> Iterator[dict[str, Any]]:
    # The baselines, like the maps, are restricted to the pixels that preprocessing does not blank.
    visible_mask = system.compute_visible_mask(anatomy.shape)
    region = clip_region(anatomy, visible_mask)
    noise = generate_random_map(region, np.random.default_rng([seed, index]))
    models = list(dict.fromkeys(itertools.chain(*explanations.values())))
    baseline_maps = {"_random": noise, "_centre": create_centred_map(region)}
    baselines = {s: compute_curve_areas(system, models, image, anatomy, m, noise) for s, m in baseline_maps.items()}
    for method, by_model in explanations.items():
        for model, explanation in by_model.items():
            values, target = explanation.maps[index], explanation.targets[index]
            areas = {"": compute_curve_areas(system, [model], image, anatomy, values, noise)} | baselines
            yield {
                "method": method,
                "model": model,
                **{f"deletion{suffix}": area[model][0, target] for suffix, area in areas.items()},
                **{f"insertion{suffix}": area[model][1, target] for suffix, area in areas.items()},
                "outside_anatomy": compute_fraction_inside(values, ~anatomy),
                "outside_by_chance": 1 - (anatomy if visible_mask is None else anatomy[visible_mask]).mean(),
            }


def _compute_verdict(scores: pd.DataFrame, subject_ids: np.ndarray) -> dict[str, Any]:
    """Run one-sided signed-rank tests on each subject's mean of insertion minus deletion."""
    p_values, subject_count = {}, len(set(subject_ids))
    for baseline in ("random", "centre"):
        baseline_gap = scores[f"insertion_{baseline}"] - scores[f"deletion_{baseline}"]
        margins = (scores.insertion - scores.deletion - baseline_gap).groupby(subject_ids).mean()
        p_values[f"p_{baseline}"] = stats.wilcoxon(margins, alternative="greater").pvalue if margins.any() else 1.0
    verdict = BETTER if p_values["p_random"] < SIGNIFICANCE_LEVEL else NO_BETTER
    return {"subjects": subject_count, "verdict": TOO_FEW if subject_count < MIN_SUBJECT_COUNT else verdict, **p_values}


def _compare_after_scrambling(
    system: System, images: np.ndarray, regions: np.ndarray, by_model: Mapping[str, Explanation]
) -> dict[str, float]:
    """Return each model's similarity to its maps with shuffled weights (Adebayo et al. 2018), which should be low."""
    first = next(iter(by_model.values()))
    count = SCRAMBLED_IMAGE_COUNTS[first.method.reads]
    explainer = Explainer(system, first.method, first.options, count, scrambled=True)
    scrambled = explainer.explain_images(images[:count], list(by_model), first.targets[:count])
    return {model: _compute_similarity(scrambled[model].maps, by_model[model].maps, regions) for model in by_model}


def _compute_agreement(system: System, by_model: Mapping[str, Explanation], model: str, regions: np.ndarray) -> float:
    """Return the similarity of a member to the others, of an ensemble's members, or of an only member's branches."""
    maps = {member: by_model[member].maps for member in system.members if member in by_model}
    if len(system.members) == 1:
        maps = by_model[model].branches
    pairs = [pair for pair in itertools.combinations(maps, 2) if model in pair or model not in maps]
    return float(pd.Series([_compute_similarity(maps[a], maps[b], regions) for a, b in pairs]).mean())


def _compute_similarity(maps: np.ndarray, other_maps: np.ndarray, regions: np.ndarray) -> float:
    """Return the mean rank correlation inside `regions`, over the pairs in which no map is constant; NaN if none."""
    pairs = [(a[region], b[region]) for a, b, region in zip(maps, other_maps, regions, strict=False)]
    return float(pd.Series([stats.spearmanr(a, b)[0] for a, b in pairs if np.ptp(a) > 0 and np.ptp(b) > 0]).mean())
