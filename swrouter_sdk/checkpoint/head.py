"""From a prompt's vector to each model's predicted quality, cost and answer length."""

import math
from typing import NamedTuple

import numpy as np

from swrouter_sdk.encoders import Vector, unit

BY_MODEL = ("models", "scale", "bias", "log_cost", "log_length")
"""The arrays of a `Head` that have a row for each model."""

_SIZE_FEATURES = 2


class Head(NamedTuple):
    """With D the vector's size, H the hidden size, R the routing size and T the number of models."""

    hidden: Vector
    """D by H. H is 0 for a fine-tuned encoder, whose vector is the routing vector."""
    hidden_bias: Vector
    projection: Vector
    """H by R."""
    projection_bias: Vector
    models: Vector
    """T by R: a unit vector for each model."""
    scale: Vector
    bias: Vector
    """With `scale`, turns each model's cosine into the logit of its quality."""
    log_cost: Vector
    """T by D + 2, over `size_features`: the log of a call's dollars."""
    log_length: Vector
    """The same for the answer's tokens."""

    def project(self, vector: Vector) -> Vector:
        if not self.hidden.size:
            return vector
        return unit(np.maximum(vector @ self.hidden + self.hidden_bias, 0) @ self.projection + self.projection_bias)

    def logits(self, vector: Vector) -> Vector:
        result: Vector = self.models @ self.project(vector) * self.scale + self.bias
        return result

    def fits(self, count: int) -> bool:
        """Whether the arrays are finite, and shaped for each other and for `count` models."""
        if self.hidden.ndim != 2 or self.models.ndim != 2:
            return False
        (size, hidden), routing = self.hidden.shape, self.models.shape[1]
        layers = [(size, hidden), (hidden,), (hidden, routing), (routing,)]
        shapes = [*layers, (count, routing), (count,), (count,), *[(count, size + _SIZE_FEATURES)] * 2]
        return [array.shape for array in self] == shapes and all(np.isfinite(array).all() for array in self)


def size_features(vector: Vector, tokens: int) -> Vector:
    """What cost and length are predicted from: the subject, the prompt's size and a constant."""
    return np.concatenate([vector, np.array([math.log(tokens), 1], np.float32)])


def sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)
