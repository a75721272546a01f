"""Apply one method to a system. The members' gradients, or one set of perturbations, serve every model."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from common.console import track_progress
from common.errors import InputError, create_unknown_name_error
from common.xai import gradients, perturbations
from common.xai.explanation import Explanation
from common.xai.methods import LIME, Method, Options
from common.xai.overlap import clip_region
from common.xai.perturbations import ModelScores
from common.xai.runner import Runner
from common.xai.system import BATCH_SIZE, System
from common.xai.trace import get_trace, trace_scrambled_model

MemberWeights = dict[str, dict[str, np.ndarray]]  # model -> member -> its weight in the prediction of each image
Maps = dict[tuple[str, str], np.ndarray]  # (model, branch) -> maps; the branch "" is the full model

SATURATED_PROBABILITY = 0.999
PROBE_TRIAL_COUNT, MIN_CORRELATION = 16, 0.95  # between the bf16 and fp32 probabilities of the first trials


def count_forward_passes(method: Method, options: Options, image_count: int) -> int:
    """Return about how many forward passes `method` needs with `options` for `image_count` images."""
    if method is LIME:
        return image_count * (options.samples or perturbations.LIME_SAMPLE_COUNT)
    return image_count * ((2 * perturbations.PATCHES_PER_AXIS - 1) ** 2 if method.reads == "predictions" else 1)


class Explainer:
    """Computes maps, and reuses the members' traces from call to call.

    Args:
        system: The trained run.
        method: The attribution method.
        options: Its options.
        image_count: The number of images over all calls, which decides whether compiling pays.
        scrambled: Whether to shuffle the members' weights first.
    """

    def __init__(
        self, system: System, method: Method, options: Options, image_count: int, scrambled: bool = False
    ) -> None:
        self.system, self.method, self.options, self.scrambled = system, method, options, scrambled
        self.runners: dict[str, Runner] = {}
        self._visible_mask: np.ndarray | None = None
        self._pass_count = 0 if scrambled else count_forward_passes(method, options, image_count)

    def explain_images(
        self,
        images: np.ndarray,
        models: Sequence[str],
        targets: Any = None,
        originals: Sequence[np.ndarray] = (),
        auxiliary_inputs: Sequence[np.ndarray] = (),
    ) -> dict[str, Explanation]:
        """Compute maps at the size of the images.

        Args:
            images: Channels-last images, before preprocessing.
            models: The members and ensembles to explain.
            targets: One class or one for each image, by name or index. None explains the system's predictions.
            originals: The images to draw on, if not `images`.
            auxiliary_inputs: A standalone model's other inputs. Every perturbed copy of an image gets that image's row.

        Returns:
            An explanation by model.
        """
        system = self.system
        check_models(system, models)
        if not len(images):
            raise InputError("There are no images to explain. Pass at least one.")
        self._visible_mask = system.compute_visible_mask(images.shape[1:-1])
        main_model = "final" if "final" in system.ensembles else models[0]
        labels = resolve_class_indices(targets, system.classes, len(images))
        probabilities = {model: np.empty((len(images), len(system.classes)), np.float32) for model in models}
        maps: Maps = {}
        batch_size = BATCH_SIZE if self.method.reads == "features" else BATCH_SIZE // 4  # for regular progress updates
        with track_progress(None, self.method.title, len(images)) as progress:
            for rows in gen_batches(len(images), 1 if auxiliary_inputs else batch_size):
                batch = images[rows]
                for runner in self.runners.values():
                    runner.auxiliary_row = [array[rows.start] for array in auxiliary_inputs]
                predictions = system.predict_probabilities(batch, list(dict.fromkeys([*models, main_model])))
                if not np.isfinite(predictions[main_model]).all():
                    raise InputError(f"{main_model!r} predicts NaN. Check its weights and the scale of the images.")
                if targets is None:
                    labels[rows] = predictions[main_model].argmax(axis=1)
                for model in models:
                    probabilities[model][rows] = predictions[model]
                weights = {model: self._compute_member_weights(model, batch, labels[rows]) for model in models}
                compute = self._perturb_images if self.method.reads == "predictions" else self._compute_gradient_maps
                for key, values in compute(batch, labels[rows], weights).items():
                    maps.setdefault(key, np.empty(images.shape[:-1], np.float32))[rows] = values
                progress.update(len(batch))

        displayed_images = [system.prepare_for_display(image) for image in (originals if len(originals) else images)]
        return {
            model: Explanation(
                maps=maps[model, ""],
                branches={branch: values for (name, branch), values in maps.items() if name == model and branch},
                targets=labels,
                probabilities=probabilities[model],
                classes=system.classes,
                images=displayed_images,
                model=model,
                method=self.method,
                options=self.options,
                visible_mask=self._visible_mask,
            )
            for model in models
        }

    def _compute_member_weights(self, model: str, images: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
        """Return an ensemble's sensitivities, scaled so that their magnitudes sum to 1; equal where all are 0."""
        members = [model] if model in self.system.members else self.system.members
        if len(members) == 1:
            return {members[0]: np.ones(len(images), np.float32)}
        sensitivity = self.system.compute_sensitivity(model, images, targets)
        slopes = np.array(list(sensitivity.values()), float)
        slopes[:, ~slopes.any(axis=0)] = 1
        weights = (slopes / np.abs(slopes).sum(axis=0)).astype(np.float32)
        return {member: weight for member, weight in zip(sensitivity, weights, strict=True) if weight.any()}

    def _compute_gradient_maps(self, images: np.ndarray, targets: np.ndarray, weights: MemberWeights) -> Maps:
        inputs, branches = np.asarray(self.system.prepare(images), np.float32), {}
        for member in _list_members(weights):
            runner = self._get_runner(member, images)
            branches[member] = gradients.compute_evidence(self.method, runner, inputs, targets, self._visible_mask)
        totals = {member: gradients.sum_branches(self.method, by_branch) for member, by_branch in branches.items()}
        evidence = {}
        for model, by_member in weights.items():
            terms = [w.reshape(-1, *[1] * (images.ndim - 1)) * totals[member] for member, w in by_member.items()]
            evidence[model, ""] = functools.reduce(np.add, terms)
            by_branch = branches[next(iter(by_member))]
            if len(by_branch) > 1 and (model in branches or len(self.system.members) == 1):
                evidence |= {(model, branch): values for branch, values in by_branch.items()}
        return {key: gradients.convert_to_maps(self.method, values, self.options) for key, values in evidence.items()}

    def _perturb_images(self, images: np.ndarray, targets: np.ndarray, weights: MemberWeights) -> Maps:
        results, is_visible = [], True if self._visible_mask is None else self._visible_mask
        for i, anatomy in enumerate(self.system.find_anatomy(images)):
            image_weights = {model: {m: w[i] for m, w in by_member.items()} for model, by_member in weights.items()}
            results.append(self._perturb_image(images[i], anatomy, targets[i], image_weights))
        return {(model, ""): np.stack([maps[model] * is_visible for maps in results]) for model in weights}

    def _perturb_image(
        self, image: np.ndarray, anatomy: np.ndarray, target: int, weights: MemberWeights
    ) -> dict[str, np.ndarray]:
        if self.method is LIME:
            region = clip_region(anatomy, self._visible_mask)
            trials = perturbations.create_lime_trials(self.system.prepare_for_display(image), region, self.options)
        else:
            trials = perturbations.create_occlusion_trials(anatomy.shape, self.options)
        fill_image = perturbations.create_fill_image(image, anatomy, self.options.fill)
        run_trials = functools.partial(perturbations.predict_perturbed_images, image, fill_image, trials.get_masks)

        def predict_target(system: System, count: int, models: list[str]) -> ModelScores:
            probabilities = run_trials(count, lambda images: system.predict_probabilities(images, models))
            return {model: probabilities[model][:, target].astype(float) for model in models}

        scores = {}
        if not self.scrambled:
            probe = functools.partial(predict_target, count=PROBE_TRIAL_COUNT, models=_list_members(weights))
            scores = predict_target(self._select_precision(trials.count, probe), trials.count, list(weights))
        # A saturated probability carries no information, whereas the members' log-odds still vary.
        if saturated := {m: weights[m] for m in weights if m not in scores or _is_saturated(scores[m])}:
            scores |= run_trials(trials.count, lambda images: self._compute_log_odds(images, target, saturated))
        return {model: trials.compute_map(values) for model, values in scores.items()}

    def _select_precision(self, trial_count: int, probe: Callable[[System], ModelScores]) -> System:
        """LIME's fit averages out rounding errors, so it uses bf16 unless that distorts this image's first trials."""
        if self.options.precision:
            return self.system.copy_with_precision(self.options.precision)
        may_use_bf16 = self.method is LIME and trial_count >= 10 * PROBE_TRIAL_COUNT
        if not may_use_bf16 or (bf16_system := self.system.copy_with_precision("bf16")) is self.system:
            return self.system
        pairs = zip(probe(self.system).values(), probe(bf16_system).values(), strict=True)
        is_faithful = all(np.ptp(pair, axis=1).all() and np.corrcoef(pair)[0, 1] >= MIN_CORRELATION for pair in pairs)
        return bf16_system if is_faithful else self.system

    def _compute_log_odds(self, images: np.ndarray, target: int, weights: MemberWeights) -> ModelScores:
        inputs, targets = self.system.prepare(images), np.full(len(images), target)
        log_odds = {m: self._get_runner(m, images).run_head(inputs, targets)[1] for m in _list_members(weights)}
        return {
            model: np.sum([weight * log_odds[member] for member, weight in by_member.items()], axis=0, dtype=float)
            for model, by_member in weights.items()
        }

    def _get_runner(self, member: str, images: np.ndarray) -> Runner:
        if member not in self.runners:
            model, layers = self.system.network(member), self.options.layer or self.system.get_taps(member)
            if self.scrambled:
                trace = trace_scrambled_model(model, images.shape[1:], layers, self.options.seed)
            else:
                trace = get_trace(model, images.shape[1:], layers)
            self.runners[member] = Runner(trace, self.options, self._pass_count)
        return self.runners[member]


def check_models(system: System, models: Sequence[str]) -> None:
    """Raise InputError unless each of `models` is a member or an ensemble of `system`."""
    for model in models:
        if model not in (valid_names := [*system.members, *system.ensembles]):
            raise create_unknown_name_error("model", model, valid_names)


def resolve_class_indices(targets: Any, classes: list[str], count: int) -> np.ndarray:
    """Convert targets to one class index for each image.

    Args:
        targets: One class or one for each image, by name or index. None gives zeros.
        classes: The class names.
        count: The number of images.

    Returns:
        An integer array of length `count`.
    """
    if targets is None:
        return np.zeros(count, int)
    entries = np.asarray(targets, object).ravel().tolist()
    if len(entries) not in (1, count):
        raise InputError(f"target must be one class or one per image; got {len(entries)} targets for {count} images.")
    return np.resize([_find_class_index(target, classes) for target in entries], count)


def _find_class_index(target: Any, classes: list[str]) -> int:
    if isinstance(target, str):
        if target not in classes:
            raise create_unknown_name_error("class", target, classes)
        return classes.index(target)
    if target not in range(len(classes)):
        raise InputError(f"target must be a class name or an index from 0 to {len(classes) - 1}; got {target!r}.")
    index = int(target)
    if str(index) in classes and classes[index] != str(index):
        raise InputError(f"target={index} is ambiguous. Pass {classes[index]!r} (that index) or '{index}' (that name).")
    return index


def _list_members(weights: MemberWeights) -> list[str]:
    return list(dict.fromkeys(member for by_member in weights.values() for member in by_member))


def _is_saturated(probabilities: np.ndarray) -> bool:
    minimum, maximum = probabilities.min(), probabilities.max()
    return minimum > SATURATED_PROBABILITY or maximum < 1 - SATURATED_PROBABILITY or minimum == maximum
