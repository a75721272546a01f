import numpy as np
import pandas as pd

from common.backend import keras
from common.keras_internals import list_sublayers
from common.models.heads import dense_layers, logits
from common.models.member import Branch, Member, Schedule
from common.models.network import build_network
from common.models.registry import find_backbone
from common.preprocessing.step import Preprocessing
from common.training.devices import open_training_scope
from common.training.inputs import Inputs
from common.training.steps import Learner

FIT, HELD_OUT = np.arange(54), np.arange(54, 72)


def list_batch_norms(model):
    """Return the batch normalisation layers in `model`."""
    return [layer for layer in list_sublayers(model) if isinstance(layer, keras.layers.BatchNormalization)]


def make_learner(dataset, backbone, schedule=None, tuned_layers=0, dropout=0.0, fix_statistics=False, **input_options):
    """Return a Learner and its Network: a small head with `dropout` on `backbone`, reading `dataset`.

    `schedule`, `tuned_layers` and `input_options` go to the Member, the Branch and the Inputs. With `fix_statistics`,
    no batch normalisation updates its statistics.
    """

    def build_head(outputs, class_count):
        return logits(dense_layers(outputs[0], [(8, dropout)]), class_count)

    schedule = schedule or Schedule(4, 8, 1e-2)
    member = Member("member", (Branch(find_backbone(backbone, prefer_hub=True), tuned_layers),), build_head, schedule)
    input_options.setdefault("preprocessing", Preprocessing())
    inputs = Inputs(build_network(member, 3, 32, None, 0), dataset, **input_options)
    with open_training_scope():
        network = build_network(member, 3, 32, None, 0)
        y = pd.factorize(dataset.rows.label)[0]
        fixed_norms = list_batch_norms(network.trainable_model) if fix_statistics else []
        return Learner(network.trainable_model, inputs, y, schedule, len(FIT), fixed_norms), network
