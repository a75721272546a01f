"""A paper with a layer, a step and a combiner of its own, as a user would write them."""

import keras
import numpy as np
from sklearn.linear_model import LogisticRegression

import xaimed
from common.ensembling.base import Estimator
from common.models.heads import logits
from common.models.member import Member


@xaimed.register_component
class ChannelGate(keras.Layer):
    def build(self, shape):
        self.gains = self.add_weight(shape=(shape[-1],), initializer="zeros")

    def call(self, x):
        return 2 * x * keras.ops.sigmoid(self.gains)


@xaimed.register_component
def invert_pixels(image):
    return 255 - image


@xaimed.register_component(name="geometric-mean", version=3)
class GeometricMean(Estimator):
    reads = "probabilities"

    def fit(self, X, y, groups=None):
        self.priors_ = np.bincount(y, minlength=X.shape[-1]) + 1
        return self

    def predict_proba(self, X):
        scores = np.exp(np.log(X + 1e-9).mean(axis=1)) * self.priors_
        return scores / scores.sum(axis=1, keepdims=True)


class GatedProbe(xaimed.Paper):
    def preprocessing(self):
        return invert_pixels

    def build_members(self):
        return [Member("gated", (self.branch(self.members[0]),), self.apply_head, self.schedule(1e-2))]

    def apply_head(self, features, class_count):
        return logits(ChannelGate()(features[0]), class_count)

    def build_ensembles(self, classes):
        return {"geometric": GeometricMean(), "logistic": LogisticRegression(C=10)}
