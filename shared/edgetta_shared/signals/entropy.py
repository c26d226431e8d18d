"""Measures of a classifier's answers that need no labels. All entropies are in nats."""

import math

import numpy as np

from edgetta_shared.arrays import Floats


def softmax(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities


def entropy(probabilities: Floats) -> Floats:
    terms = probabilities * np.log(np.maximum(probabilities, 1e-30))
    return np.asarray(np.abs(terms.sum(axis=-1)))


def uncertainty(probabilities: Floats) -> float:
    """The mean entropy as a share of its maximum: 0 is certain, 1 is a blind guess."""
    return float(entropy(probabilities).mean()) / math.log(probabilities.shape[-1])


def variety(logits: Floats) -> float:
    """The share of the logits' energy that differs from frame to frame.

    It is near 1 when the frames cover the model's classes. It falls when they share something
    that pushes every answer the same way: one subject, or one corruption.
    """
    centred = logits - logits.mean(axis=1, keepdims=True)
    return float(centred.var(axis=0, ddof=1).mean() / (np.square(centred).mean() + 1e-12))


def relative_error(logits: Floats, found: Floats) -> float:
    """The root mean square of the difference, as a share of the logits' spread."""
    return math.sqrt((found - logits).var(axis=1).mean() / (logits.var(axis=1).mean() + 1e-12))
