"""Which classes the frames show, judged from a probe's answers.

A probe that assumes an even mix takes the leading class's features for weather, and scatters
that class's frames over the others. So its shares are flatter than the truth. They are sharpened
by as much as the probe has overturned answers of which the source was sure.
"""

import math
from dataclasses import dataclass

import numpy as np

from edgetta_edge.strategies.tuning import Tuning
from edgetta_shared.arrays import Floats
from edgetta_shared.signals.entropy import softmax, uncertainty, variety


def changed_share(source_logits: Floats, logits: Floats) -> float:
    return float(np.mean(source_logits.argmax(axis=1) != logits.argmax(axis=1)))


def _concentration(logits: Floats) -> float:
    """How much likelier two frames are to get the same class than under an even mix."""
    frames, classes = logits.shape
    alike = (answers := softmax(logits)) @ answers.T
    return float((alike.sum() - alike.trace()) / frames / (frames - 1) - 1 / classes)


@dataclass(frozen=True)
class Probe:
    source_logits: Floats
    logits: Floats
    tuning: Tuning

    def guess(self) -> Floats:
        """The mix for a second probe to assume."""
        powered = self._shares ** np.clip(self._gain, 1, self.tuning.most_power)
        guess: Floats = powered / powered.sum()
        return guess

    def mix(self) -> Floats | None:
        """None where no class leads by more than the probe's mistakes would explain."""
        even = 1 / len(self._shares)
        scattered = self.tuning.scatter * changed_share(self.source_logits, self.logits)
        excess = self._shares - even - scattered
        if not ((leads := excess > 0).any() and self._gain):
            return None
        mix: Floats = np.where(leads, even + self._gain * excess, 0)
        mix *= min(1.0, self.tuning.most_lead / float(mix.sum()))
        mix[~leads] = (1 - mix.sum()) / (~leads).sum()
        return mix

    def unevenness(self, needs_margin: bool) -> str:
        """Why plain statistics would erase the subject of these frames, or the empty string."""
        tuning, (frames, classes) = self.tuning, self.logits.shape
        if classes < tuning.many_classes:
            found, before = _concentration(self.logits), _concentration(self.source_logits)
            most = max(tuning.most_concentration, tuning.most_concentration_left * before)
            margin = needs_margin * 2 * math.sqrt(2 / classes) / frames
            is_even = found + margin <= most
            return "" if is_even else f"a few classes may lead (concentration {found:.2f})"
        if (found := variety(self.logits)) < tuning.least_variety:
            return f"the frames show few classes (variety {found:.2f})"
        # Label smoothing fills the unlikely classes with noise, so look at each frame's top tenth.
        likely = self.logits >= np.quantile(self.logits, 0.9, axis=1, keepdims=True)
        least = tuning.least_breadth if self._sureness > 0 else tuning.least_breadth_if_guessing
        if (found := variety(likely.astype(np.float32))) < least:
            return f"the frames show only related classes (breadth {found:.2f})"
        return ""

    @property
    def _shares(self) -> Floats:
        shares: Floats = softmax(self.logits).mean(axis=0)
        return shares

    @property
    def _sureness(self) -> float:
        """Under 0 where the source is mostly guessing."""
        return 0.5 - uncertainty(softmax(self.source_logits))

    @property
    def _gain(self) -> float:
        overturned = changed_share(self.source_logits, self.logits)
        return max(0.0, 1 + self.tuning.flattening * overturned * self._sureness)
