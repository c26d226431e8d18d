"""Whether to adapt, and how deep, decided without labels.

New statistics take out whatever the frames have in common. That wins accuracy back when it
is fog, and destroys it when it is the subject.
"""

import math

import numpy as np

from edgetta_edge.strategies.base import Verdict
from edgetta_shared.arrays import Floats
from edgetta_shared.model.bundle import Manifest
from edgetta_shared.signals.entropy import information, softmax, uncertainty, variety
from edgetta_shared.signals.pixel_measures import disparity

MANY_CLASSES = 100
"""With fewer, chance alone can spread one subject over the classes, so more proof is needed."""

_LEAST_VARIETY = 0.68
_LEAST_VARIETY_UNPROBED = 0.45
_LEAST_VARIETY_GAIN = 0.03
# A source that still works has more to lose than one that guesses.
_LEAST_BREADTH, _LEAST_BREADTH_IF_GUESSING = 0.93, 0.875
_LEAST_INFORMATION = 0.45
_LEAST_INFORMATION_GAIN = 0.08
_GUESSING = 0.5
_MOST_DISPARITY = 0.38
# The `uncertainty` of a typical ImageNet model on clean frames.
_TYPICAL_UNCERTAINTY = 0.15


def shallow_weights(layers: int) -> Floats:
    """All of the batch's moments in the first layer, falling to none three quarters up.

    The early layers hold most of a corruption and little of the subject.
    """
    return np.maximum(0.0, 1 - np.arange(layers) / (0.75 * layers))


def deep_weights(layers: int) -> Floats:
    """Deep layers keep more of the source's moments, as theirs depend on the classes in view."""
    return np.linspace(0.95, 0.65, layers)


def prefers_deep(shallow_logits: Floats, deep_logits: Floats) -> bool:
    return information(deep_logits) >= information(shallow_logits)


def doubt_limit(manifest: Manifest) -> float:
    """The `uncertainty` above which the source has lost confidence."""
    clean = manifest.clean_uncertainty
    if clean is None:
        clean = _TYPICAL_UNCERTAINTY * math.log(len(manifest.classes), 1000)
    return 1.4 * clean + 0.01


def judge_evenness(signatures: Floats) -> Verdict | None:
    """One set of statistics cannot serve frames that are each under another shift."""
    if (found := disparity(signatures)) <= _MOST_DISPARITY:
        return None
    return Verdict(False, f"the frames are under a mix of conditions (disparity {found:.2f})")


def judge_by_probe(source_logits: Floats, shallow_logits: Floats) -> Verdict:
    """For a model with BatchNorm: see what `shallow_weights` do to the same frames."""
    before, after = variety(source_logits), variety(shallow_logits)
    figures = f"variety {before:.2f}, or {after:.2f} with new shallow statistics"
    if after < _LEAST_VARIETY:
        return Verdict(False, f"the frames show too few classes to learn from ({figures})")
    if source_logits.shape[1] < MANY_CLASSES:
        return _judge_few_classes(information(source_logits), information(shallow_logits))
    doubt = uncertainty(softmax(source_logits))
    least = _LEAST_BREADTH_IF_GUESSING if doubt > _GUESSING else _LEAST_BREADTH
    if (breadth := _breadth(shallow_logits)) < least:
        return Verdict(False, f"the frames show only related classes (breadth {breadth:.2f})")
    if doubt > _GUESSING:
        return Verdict(True, f"the source model is mostly guessing (uncertainty {doubt:.2f})")
    if after - before >= _LEAST_VARIETY_GAIN:
        return Verdict(True, f"a shift pushes all the answers the same way ({figures})")
    return Verdict(False, f"there is no sign of a shift ({figures})")


def _judge_few_classes(before: float, after: float) -> Verdict:
    figures = f"information {before:.2f}, or {after:.2f} with new shallow statistics"
    if after < _LEAST_INFORMATION:
        return Verdict(False, f"new statistics would only scatter the answers ({figures})")
    if after - before >= _LEAST_INFORMATION_GAIN:
        return Verdict(True, f"a shift has blurred the classes together ({figures})")
    return Verdict(False, f"there is no sign of a shift ({figures})")


def _breadth(logits: Floats) -> float:
    """The variety of which classes make a frame's top tenth.

    Label smoothing fills the unlikely classes' logits with noise, which passes for variety.
    """
    return variety((logits >= np.quantile(logits, 0.9, axis=1, keepdims=True)).astype(np.float32))


def judge_by_entropy(source_logits: Floats, limit: float) -> Verdict:
    """For a model with no statistics to probe: is it less sure than on clean frames?"""
    doubt = uncertainty(softmax(source_logits))
    figures = f"uncertainty {doubt:.2f}, against a limit of {limit:.2f}"
    if doubt <= limit:
        return Verdict(False, f"there is no sign of a shift ({figures})")
    if (found := variety(source_logits)) < _LEAST_VARIETY_UNPROBED:
        return Verdict(
            False, f"the frames show too few classes to learn from (variety {found:.2f})"
        )
    return Verdict(True, f"the source model has lost confidence ({figures})")
