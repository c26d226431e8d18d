"""Whether to adapt at all, decided without labels.

New statistics take out whatever the frames have in common. That wins accuracy back when it
is fog, and destroys it when it is the subject.
"""

import math
from dataclasses import dataclass

import numpy as np

from edgetta_shared.arrays import Floats
from edgetta_shared.entropy import softmax, uncertainty, variety

_LEAST_VARIETY = 0.68
_LEAST_BREADTH = 0.875
_LEAST_VARIETY_GAIN = 0.03
_UNSURE = 0.5
# The `uncertainty` of a typical ImageNet model on clean frames.
_TYPICAL_UNCERTAINTY = 0.15


@dataclass(frozen=True)
class Verdict:
    adapt: bool
    reason: str


def shallow_weights(layers: int) -> Floats:
    """All of the batch's moments in the first layer, falling to none three quarters up.

    The early layers hold most of a corruption and little of the subject.
    """
    return np.maximum(0.0, 1 - np.arange(layers) / (0.75 * layers))


def judge_by_probe(source_logits: Floats, shallow_logits: Floats) -> Verdict:
    """For a model with BatchNorm: see what `shallow_weights` do to the same frames."""
    before, after = variety(source_logits), variety(shallow_logits)
    doubt = uncertainty(softmax(source_logits))
    figures = f"variety {before:.2f}, or {after:.2f} with new shallow statistics"
    if after < _LEAST_VARIETY:
        return Verdict(False, f"the frames show too few classes to learn from ({figures})")
    if (breadth := _breadth(shallow_logits)) < _LEAST_BREADTH:
        return Verdict(False, f"the frames show only related classes (breadth {breadth:.2f})")
    if after - before >= _LEAST_VARIETY_GAIN:
        return Verdict(True, f"a shift pushes all the answers the same way ({figures})")
    if doubt > _UNSURE:
        return Verdict(True, f"the source model is mostly guessing (uncertainty {doubt:.2f})")
    return Verdict(False, f"there is no sign of a shift ({figures})")


def _breadth(logits: Floats) -> float:
    """The variety of which classes make a frame's top tenth, for a model of many classes.

    Label smoothing fills the unlikely classes' logits with noise, which passes for variety.
    """
    classes = logits.shape[1]
    if classes < 100:
        return 1.0
    return variety((logits >= np.quantile(logits, 0.9, axis=1, keepdims=True)).astype(np.float32))


def judge_by_entropy(source_logits: Floats, clean_uncertainty: float | None) -> Verdict:
    """For a model with no statistics to probe: is it less sure than on clean frames?"""
    if clean_uncertainty is None:
        classes = source_logits.shape[1]
        clean_uncertainty = _TYPICAL_UNCERTAINTY * math.log(classes, 1000)
    doubt = uncertainty(softmax(source_logits))
    figures = f"uncertainty {doubt:.2f}, against {clean_uncertainty:.2f} on clean frames"
    if doubt > 1.4 * clean_uncertainty + 0.01:
        return Verdict(True, f"the source model has lost confidence ({figures})")
    return Verdict(False, f"there is no sign of a shift ({figures})")
