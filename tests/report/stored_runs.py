"""Run directories whose predictions are simulated, so that no network is trained."""

from dataclasses import replace

import numpy as np
import pandas as pd

from common.data.plan import make_plan
from common.ensembling import storage
from common.ensembling.refitting import fit_copy
from common.ensembling.stacking import LogisticStack
from common.ensembling.voting import HardVote
from common.evaluation.metrics import tabulate_metrics
from common.files import write_csv
from common.report.blocks import Section, Table, Text
from common.runs.record import FORMAT, write_record
from common.runs.results import Results
from tests.evaluation.simulated import simulate_cohort, simulate_probabilities

SPECIAL_CLASS_NAMES = [
    "<script>alert(1)</script>",
    "$x_{$ & 50%",
    "=1+1",
    "very-long-name-" * 6,
    "轻度痴呆",
    "Деменция",
    "NA",
    "a/b",
]
PRIVATE_STRINGS = ["patient0", "alice", "private study", ".dcm", "diagnoses.xlsx", "10.0.0.7", "notes.txt"]
SEPARATIONS = {"densenet121": 1.2, "resnet50": 1.5, "constant": 0}


def write_run(
    directory,
    classes=("AD", "CN", "MCI"),
    splits=("subject", "image"),
    separations=SEPARATIONS,
    folds=2,
    rows=None,
    **record,
):
    """Write a finished run into `directory`, and return that.

    It has `classes`, `folds` folds under each of `splits`, and a member for each of `separations`; a separation of 0
    gives a constant member. `rows` replaces the simulated cohort, and `record` overrides keys of run.json.
    """
    classes = list(classes)
    manifest = (simulate_cohort(classes) if rows is None else rows).drop(columns="fold").assign(given_split="")
    metrics, history = [], []
    for split in splits:
        plan = make_plan(manifest, split, folds=folds, test=0.2, held_out=0.2, seed=0)
        test = _write_results(directory, manifest, classes, separations, plan)
        metrics.append(tabulate_metrics(test, 0, classes[:1]))
        for fold in plan:
            roles = {"fit": fold.fit, "held_out": fold.held_out, "test": fold.test}
            manifest[f"{split}_fold_{fold.number}"] = pd.Series({i: role for role, part in roles.items() for i in part})
            history += [
                (split, fold.number, member, epoch, loss, 1 - loss / 2, loss + epoch / 40, 0.9 - loss / 2)
                for member, separation in separations.items()
                for epoch, loss in enumerate(np.exp(-separation * np.arange(1, 9) / 6), start=1)
            ]
    write_csv(manifest, directory / "manifest.csv")
    write_csv(pd.concat(metrics), directory / "metrics.csv")
    columns = ["split", "fold", "member", "epoch", "loss", "accuracy", "val_loss", "val_accuracy"]
    write_csv(pd.DataFrame(history, columns=columns), directory / "results/history.csv")
    size = np.arange(1, len(separations) + 1)
    costs = {"member": list(separations), "parameters": size * 7_000_000, "trainable": size * 900, "layers": size * 60}
    costs |= {
        "size_mb": size * 28.1,
        "inference_ms": size * 21.5,
        "memory_mb": size * 90.2,
        "train_seconds": size * 8.5,
    }
    write_csv(pd.DataFrame(costs), directory / "results/costs.csv")
    left_out = [
        ("/home/alice/private study/notes.txt", "not an image"),
        ("/home/alice/private study/a.dcm", "damaged: /home/alice/private study/a.dcm ends early"),
        ("/home/alice/private study/b.dcm", "damaged: no pixels"),
        ("/home/alice/private study/c.dcm", "no label for 'patient0999' in diagnoses.xlsx"),
    ]
    write_csv(pd.DataFrame(left_out, columns=["path", "reason"]), directory / "left_out.csv")
    study = pd.DataFrame({"subject": ["patient0001"], "agreement": [0.5]})
    blocks = [Text("Masks came from /home/alice/masks."), Table("noise", "Agreement under noise.", study)]
    Section("Noise", blocks).save(directory / "results/sections/noise")
    write_record(_create_record(classes, list(separations)) | record, directory)
    return directory


def _write_results(directory, rows, classes, separations, plan):
    split = plan[0].split
    members = {
        name: simulate_probabilities(rows, classes, separation * (3 if split == "image" else 1), i)
        if separation
        else np.tile(np.arange(1, len(classes) + 1) / sum(range(len(classes) + 1)), (len(rows), 1))
        for i, (name, separation) in enumerate(separations.items())
    }
    X, y = np.stack(list(members.values()), axis=1), pd.Index(classes).get_indexer(rows.label)
    stacks = [fit_copy(LogisticStack(), X[fold.held_out], y[fold.held_out]) for fold in plan]
    storage.write_estimator(stacks[0], directory / "models/stacking.npz")
    for role in ("held_out", "test"):
        parts = [getattr(fold, role) for fold in plan]
        indices, numbers = (np.concatenate(parts), np.repeat([fold.number for fold in plan], list(map(len, parts))))
        stacked = np.concatenate([stack.predict_proba(X[part]) for stack, part in zip(stacks, parts, strict=True)])
        probabilities = {name: values[indices] for name, values in members.items()}
        probabilities |= {
            "hard-voting": HardVote().fit(X, y).predict_proba(X[indices]),
            "stacking": stacked,
            "final": stacked,
        }
        scored_rows = rows.iloc[indices].assign(fold=numbers).reset_index(drop=True)
        results = Results(split, classes, list(members), scored_rows, probabilities)
        sharpened = pd.DataFrame(stacked**2, index=scored_rows.scan).groupby(level=0).mean()
        results = replace(
            results,
            scan_probabilities={"final": sharpened.div(sharpened.sum(axis=1), axis=0)},
            decisions=np.where(stacked[:, 0] > 0.15, 0, stacked.argmax(axis=1)),
        )
        results.save(directory / f"results/{split}-{role}.npz")
    return results


def _create_record(classes, members):
    lookup = {"accuracy": 0.996, "balanced_accuracy": 0.99}, {"accuracy": 0.55, "balanced_accuracy": 0.4}
    return {
        "format": FORMAT,
        "finished": True,
        "xaimed": "0.1.0",
        "command": "reproduce",
        "seed": 0,
        "classes": classes,
        "device": "CPU",
        "libraries": {"keras": "3.15.1"},
        "paper": {
            "name": "example",
            "title": "An example ensemble",
            "citation": "The example's citation.",
            "data": "21,976 other images",
            "published": [
                {"model": "stacking", "metric": "accuracy", "value": 0.98, "where": "Table 2"},
                {"model": "stacking", "metric": "f1", "value": 0.97, "where": "Table 2"},
                {"model": members[0], "metric": "accuracy", "value": 0.88, "where": "Table 1"},
                {"model": "vgg19", "metric": "accuracy", "value": 0.83, "where": "Table 1"},
            ],
        },
        "settings": {
            "recipe": "fast",
            "image_size": 224,
            "epochs": 8,
            "batch_size": 32,
            "learning_rate": None,
            "diseased": classes[:1],
            "sensitivity": 0.9,
            "calibrate": True,
            "weights": "C:\\Users\\alice\\private study",
            "scheduler": "tcp://10.0.0.7:8786",
        },
        "reading": {"labels": "diagnoses.xlsx", "merge": {classes[0]: ["mild", "severe"]}},
        "preprocessing": {"kind": "none", "options": {}},
        "method": ["The members were combined by logistic regression."],
        "members": members,
        "ensembles": ["hard-voting", "stacking"],
        "final": "stacking",
        "weights": {"resnet50": "hf://timm/resnet50.a1_in1k", "densenet121": "/home/alice/private study/w.h5"},
        "departures": ["Backbones are frozen.", "Weights were read from /home/alice/private study/w.h5."],
        "data": {
            "images": 300,
            "subjects": 60,
            "scans": 60,
            "subject_source": "table",
            "synthetic": False,
            "source": {
                "title": "Example MRI",
                "citation": "The data's citation.",
                "acknowledgement": "Thanks to the donors.",
            },
        },
        "leakage": {
            "exact_copies": 2,
            "leaked_fraction": 1.0,
            "joined_ids": {"patient0001": "patient0002"},
            "leaking_examples": ["patient0003"],
            "nearest_neighbour": {"given": None, "image": lookup[0], "subject": lookup[1]},
        },
    }
