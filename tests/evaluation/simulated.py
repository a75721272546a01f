"""Results made of random numbers, for testing what is computed from them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from common.runs.results import Results


def simulate_cohort(classes, subject_count=60, slice_count=4, seed=0):
    """Simulate `subject_count` subjects from `seed`, each with a scan of `slice_count` rows. `classes` alternate."""
    generator = np.random.default_rng(seed)
    subjects = pd.DataFrame({"subject": [f"patient{i:04d}" for i in range(subject_count)]})
    subjects["scan"] = subjects.subject + "-visit1"
    subjects["label"] = [classes[i % len(classes)] for i in range(subject_count)]
    subjects["age"] = generator.normal(72, 6, subject_count).round()
    subjects["sex"] = generator.choice(["F", "M"], subject_count)
    rows = subjects.loc[subjects.index.repeat(slice_count)].reset_index(drop=True)
    rows["path"] = [f"/home/alice/private study/{scan}/slice{i}.dcm" for i, scan in enumerate(rows.scan)]
    return rows.assign(frame=0, digest=[f"{i:032x}" for i in range(len(rows))], fold=1)


def simulate_probabilities(rows, classes, separation, seed=0):
    """Simulate probabilities of `classes` for `rows`, with errors that are correlated within a subject.

    `separation` is added to the true class's logit, and `seed` seeds the noise.
    """
    generator = np.random.default_rng(seed)
    subject = pd.factorize(rows.subject)[0]
    one_hot = np.eye(len(classes))[pd.Index(classes).get_indexer(rows.label)]
    subject_noise = generator.normal(size=(subject.max() + 1, len(classes)))[subject]
    noise = subject_noise + 0.6 * generator.normal(size=one_hot.shape)
    return softmax(separation * one_hot + noise, axis=1)


def simulate_results(classes=("a", "b", "c"), separations=None, split="subject", seed=0, **cohort_options):
    """Simulate results of `split` for `classes`, with a model for each of `separations`.

    `seed` and `cohort_options` are passed to `simulate_cohort`.
    """
    classes, separations = list(classes), separations or {"weak": 0.7, "final": 2.0}
    rows = simulate_cohort(classes, seed=seed, **cohort_options)
    probabilities = {
        name: simulate_probabilities(rows, classes, separation, [seed, index])
        for index, (name, separation) in enumerate(separations.items())
    }
    return Results(split, classes, [name for name in separations if name != "final"], rows, probabilities)


def create_results_from_predictions(classes, y, predictions, split="image"):
    """Create results of `split` with one image per subject. `y` and each model's `predictions` index `classes`."""
    names = [f"{i:05d}" for i in range(len(y))]
    rows = pd.DataFrame({"label": np.array(list(classes))[y], "subject": names, "scan": names, "digest": names})
    probabilities = {model: np.eye(len(classes))[indices] for model, indices in predictions.items()}
    return Results(split, list(classes), [model for model in predictions if model != "final"], rows, probabilities)


def simulate_mixed_scans():
    """Simulate results in which the scan of every patient with a polyp starts with a normal frame."""
    results = simulate_results(classes=("normal", "polyp"))
    labels = results.rows.label.where(results.rows.scan.duplicated(), "normal")
    return replace(results, rows=results.rows.assign(label=labels))
