"""The report's maps, and the optional studies that every paper has under `--study`."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from common.data.domain import get_domain
from common.errors import create_unknown_name_error
from common.evaluation.bootstrap import estimate_proportion
from common.figures import create_figure
from common.paper import Paper, Study
from common.pipeline.experiment import Experiment
from common.report.blocks import Block, FigureBlock, Section, Table, Text
from common.report.maps_page import build_maps_section, build_trust_section
from common.report.scan_page import build_scan_section
from common.runs.combiners import SCAN_MODEL
from common.runs.directory import RunDirectory
from common.runs.results import FINAL

CANDIDATE_COUNT = 48  # the images among which right and wrong cases are sought
NOISE_LEVELS = (0.0, 0.01, 0.05, 0.1, 0.2)
NOISY_IMAGE_COUNT = 100
TRUST_IMAGE_COUNT = 8


def run_maps_study(experiment: Experiment) -> Section:
    """Return Grad-CAM and saliency maps of some test images of `experiment`."""
    return _build_map_section(experiment, build_maps_section, ["gradcam", "saliency"], 2)


def run_scan_maps_study(experiment: Experiment) -> Section:
    """Return the evidence of the scan model of `experiment`."""
    predictor, test_images = experiment.predictor, experiment.sample_test_images(len(experiment.dataset))
    model, count = predictor.combiners.extras[SCAN_MODEL], min(len(experiment.classes), 4)
    return _add_model_description(
        experiment, build_scan_section(predictor, model, test_images, count, None, experiment.config.seed)[0]
    )


def run_lime_study(experiment: Experiment) -> Section:
    """Return LIME maps of some test images of `experiment`."""
    return Section("LIME", _build_map_section(experiment, build_maps_section, ["lime"], 1).blocks)


def run_trust_study(experiment: Experiment) -> Section:
    """Return the faithfulness checks of the maps of `experiment`."""
    return _build_map_section(experiment, build_trust_section, ["gradcam", "saliency"], TRUST_IMAGE_COUNT)


def run_noise_study(experiment: Experiment) -> Section:
    """Return the accuracy of `experiment`, and its agreement with itself, as Gaussian noise is added to 0-1 images."""
    sample, random, rows = (
        experiment.sample_test_images(NOISY_IMAGE_COUNT),
        np.random.default_rng(experiment.config.seed),
        [],
    )
    images, y = sample.pixels(np.arange(len(sample))), pd.Index(experiment.classes).get_indexer(sample.rows.label)
    subjects = pd.factorize(sample.rows.subject)[0]
    for level in NOISE_LEVELS:
        noise = random.normal(0, 255 * level, (*images.shape[:3], 1))
        noisy = np.rint(images + noise).clip(0, 255).astype(np.uint8)
        predictions = {
            model: p.argmax(axis=1) for model, p in experiment.predictor.predict_probabilities(noisy).items()
        }
        if level == 0:
            clean = predictions
        rows += [
            (model, level, *estimate_proportion(a == y, subjects).values(), np.mean(a == clean[model]))
            for model, a in predictions.items()
            if model != FINAL
        ]
    table = pd.DataFrame(rows, columns=["model", "noise", "accuracy", "low", "high", "agreement"])

    figure = create_figure()
    for axes, score in zip(figure.subplots(1, 2, sharey=True), ("accuracy", "agreement"), strict=True):
        for model, curve in table.groupby("model", sort=False):
            axes.plot(curve.noise, curve[score], marker="o", markersize=3, label=model)
        axes.set(xlabel="deviation of the noise", title=score, ylim=(0, 1.02))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    caption = (
        f"Robustness to Gaussian noise. On {len(y)} unseen images; agreement is with the predictions without noise. "
        f"They are drawn evenly from the classes, and the commonest holds {np.bincount(y).max() / len(y):.1%}."
    )
    blocks: list[Block] = [FigureBlock("noise", caption, figure), Table("noise", caption, table, collapsed=True)]
    return _add_model_description(experiment, Section("Robustness to noise", blocks))


def run_cost_study(experiment: Experiment) -> Section:
    """Return the size and time of each member of `experiment`."""
    costs = RunDirectory(experiment.directory).read_table("results/costs.csv")
    caption = f"Size and time of each member. Times are per image, on: {experiment.predictor.record['device']}."
    return Section("Size and time", [Table("size-and-time", caption, costs)])


def select_studies(paper: Paper) -> dict[str, Study]:
    """Return the studies that the config of `paper` names, among the general ones, its domain's and its own."""
    available = {"lime": run_lime_study, "trust": run_trust_study, "noise": run_noise_study, "cost": run_cost_study}
    available |= {**get_domain(paper.config.domain).studies, **paper.own_studies}
    for name in set(paper.config.studies) - {*available, "all"}:
        raise create_unknown_name_error("study", name, [*available, "all"])
    return {name: study for name, study in available.items() if {name, "all"} & set(paper.config.studies)}


def list_report_studies(experiment: Experiment) -> dict[str, Study]:
    """Return the studies that the report of `experiment` shows, by name."""
    has_scan_model = SCAN_MODEL in RunDirectory(experiment.directory).record["extras"]
    always = {"maps": run_maps_study} | ({"maps-of-scans": run_scan_maps_study} if has_scan_model else {})
    return always | select_studies(experiment.paper)


def _build_map_section(
    experiment: Experiment, build_section: Callable[..., Section], methods: list[str], count: int
) -> Section:
    """Return a section on the maps of `final`, the other ensembles and the members."""
    predictor = experiment.predictor
    models = [FINAL, *predictor.ensembles[:-1], *predictor.members]
    images = experiment.sample_test_images(CANDIDATE_COUNT)
    return _add_model_description(
        experiment, build_section(predictor, images, methods, models, count, experiment.config.seed)
    )


def _add_model_description(experiment: Experiment, section: Section) -> Section:
    return Section(section.title, [Text(experiment.describe_study_model()), *section.blocks])
