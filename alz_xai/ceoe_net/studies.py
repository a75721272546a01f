"""CEOE-Net's experiments (Sections 3.4, 4.8 and 5), and two that it lacks: `compare_fusion` and `compare_weights`."""

from dataclasses import replace

import numpy as np

from common.paper import Study
from common.pipeline.ablation import compare_variants, tabulate_scores
from common.pipeline.experiment import Experiment
from common.report.blocks import Section, Table, Text


def compare_baselines(experiment: Experiment) -> Section:
    """Rank plain backbones on the held-out images of `experiment`, which may be other folds' test images."""
    changes = {"members": dict(experiment.paper)["baselines"], "attention": "none", "stft_window": 0}
    table = compare_variants(experiment, {"plain backbone": changes}).drop(columns="variant")
    table = table[table.model != "ceo-weighted"].sort_values(["protocol", "held-out accuracy"], ascending=False)
    first = table[table.protocol == table.protocol.iloc[0]]
    choice = Text(f"The best three by held-out accuracy ({first.protocol.iloc[0]}): {', '.join(first.model[:3])}.")
    return Section(
        "Choosing the backbones", [choice, Table("baselines", "Each backbone without attention or STFT.", table)]
    )


def compare_attention_blocks(experiment: Experiment) -> Section:
    """Score `experiment` with each attention block."""
    blocks = {"CBAM": "cbam", "squeeze-and-excitation": "se", "residual": "residual", "channel": "channel"}
    table = compare_variants(
        experiment, {label: {"attention": block, "stft_window": 0} for label, block in blocks.items()}
    )
    return Section("Attention blocks", [Table("attention", "Each attention block, without the STFT.", table)])


def compare_stft(experiment: Experiment) -> Section:
    """Score `experiment` with and without the STFT."""
    window = dict(experiment.paper)["stft_window"] or 256
    table = compare_variants(experiment, {"with STFT": {"stft_window": window}, "without": {"stft_window": 0}})
    return Section("The STFT", [Table("stft", "With and without the STFT.", table)])


def compare_losses(experiment: Experiment) -> Section:
    """Score `experiment` with each loss function."""
    table = compare_variants(experiment, {name: {"loss": name} for name in ("hinge", "focal", "cross-entropy")})
    return Section("Loss functions", [Table("loss", "Members trained with each loss.", table)])


def compare_fusion(experiment: Experiment) -> Section:
    """Score `experiment` with and without image fusion."""
    table = compare_variants(experiment, {"with fusion": {"fusion": "mean"}, "without": {"fusion": "none"}})
    return Section("Image fusion", [Table("fusion", "With and without CLAHE-gamma fusion.", table)])


def compare_weights(experiment: Experiment) -> Section:
    """Score the members of `experiment` under optimised and equal weights."""
    compared = []
    for results in experiment.load_results():
        equal = np.mean([results.probabilities[member] for member in results.members], axis=0)
        pair = {"optimised weights": results.probabilities["ceo-weighted"], "equal weights": equal}
        compared.append(replace(results, probabilities=pair))
    table = tabulate_scores(compared, experiment.config.seed)
    return Section(
        "Optimised against equal weights", [Table("equal-weights", "The same members, weighted two ways.", table)]
    )


STUDIES: dict[str, Study] = {
    "baselines": compare_baselines,
    "attention": compare_attention_blocks,
    "stft": compare_stft,
    "loss": compare_losses,
    "fusion": compare_fusion,
    "weights": compare_weights,
}
