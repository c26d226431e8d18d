"""A review of some frames: is there a shift, what is the class mix, and what should serve?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgetta_edge.strategies.base import Estimate, Setup, Verdict
from edgetta_edge.strategies.class_mix import Probe, changed_share
from edgetta_edge.strategies.evidence import Evidence, Sighting, Steps
from edgetta_edge.strategies.tuning import Tuning
from edgetta_shared.arrays import Floats
from edgetta_shared.model.norms import Statistics
from edgetta_shared.signals.entropy import softmax, uncertainty, variety
from edgetta_shared.signals.pixel_measures import disparity


def _hold(reason: str) -> Estimate:
    return Estimate(Verdict(False, reason))


@dataclass(frozen=True)
class Review:
    setup: Setup
    tuning: Tuning
    evidence: Evidence
    frames: Sequence[Sighting]
    standing_frames: int
    """Behind the verdict to adapt, or 0 for none. To start, a finding must clear its limit by two
    standard errors."""
    wants_statistics: bool

    def steps(self) -> Steps[Estimate]:
        tuning, references = self.tuning, self.setup.bundle.references
        source = yield from self.evidence.measure(self.frames)
        if not self.evidence.layers:
            return self._mixed() or self._by_uncertainty(source)
        cover = references.cover(softmax(source).mean(axis=0)) if references else 0.0
        is_matched = cover >= tuning.least_cover
        ratio = self.evidence.shift_ratio(self.frames, is_matched)
        finding = (
            f"these frames differ from {'the references' if is_matched else 'the training images'} "
            f"{ratio:.{ratio < 10:d}f} times as much as chance would explain"
        )
        if ratio < (tuning.shift_ratio if is_matched else tuning.shift_ratio_without_references):
            return _hold(f"there is no sign of a shift: {finding}")
        return self._mixed() or (
            yield from (self._matched if is_matched else self._plain)(source, finding)
        )

    def _mixed(self) -> Estimate | None:
        """One set of statistics cannot serve frames that are each under another shift."""
        found = disparity(np.array([each.measures for each in self.frames]))
        if found <= self.tuning.most_disparity:
            return None
        return _hold(f"the frames are under a mix of conditions (disparity {found:.2f})")

    def _matched(self, source: Floats, finding: str) -> Steps[Estimate]:
        """Each review starts from an even mix, since a wrong one would confirm itself."""
        even = np.full(source.shape[1], 1 / source.shape[1], np.float32)
        logits, _ = yield from self._probe(self.tuning.probe_depth, even)
        logits, _ = yield from self._probe(1, Probe(source, logits, self.tuning).guess())
        if (mix := Probe(source, logits, self.tuning).mix()) is None:
            mix = even
        elif mix.max() > 2 / 3:
            finding += ", and one class leads"  # not named, since reasons are sent to the server
        found = yield from self.evidence.renormalise(
            self.frames, np.ones(self.evidence.layers), mix
        )
        return self._weigh(source, finding, *found, mix)

    def _plain(self, source: Floats, finding: str) -> Steps[Estimate]:
        """Without references, statistics are safe only if the frames show the classes evenly."""
        tuning = self.tuning
        is_confirmed = self.standing_frames >= tuning.confirming_frames
        if is_confirmed and not self.wants_statistics:
            return Estimate()
        is_many = source.shape[1] >= tuning.many_classes
        depth = tuning.probe_depth if is_many else tuning.unmatched_probe_depth
        found = yield from self._probe(depth, None)
        if why := Probe(source, found[0], tuning).unevenness(needs_margin=not self.standing_frames):
            reason = f"{finding}, but {why}, and there are no references for them"
            return Estimate() if is_confirmed else _hold(reason)
        if self.standing_frames and not self.wants_statistics:
            return Estimate(Verdict(True, finding))
        if self.standing_frames or not self.evidence.is_costly:  # or else the probe's serve at once
            weights = np.linspace(*tuning.unmatched_weights, self.evidence.layers)
            found = yield from self.evidence.renormalise(self.frames, weights, None)
        return self._weigh(source, finding, *found, None)

    def _probe(self, depth: float, mix: Floats | None) -> Steps[tuple[Floats, Statistics]]:
        """New statistics that fade out with depth, as the early layers hold most of a shift."""
        layers = self.evidence.layers
        weights = np.maximum(0.0, 1 - np.arange(layers) / (depth * layers))
        return self.evidence.renormalise(self.frames, weights, mix)

    def _weigh(
        self,
        source: Floats,
        finding: str,
        logits: Floats,
        statistics: Statistics,
        mix: Floats | None,
    ) -> Estimate:
        """Where few answers would change, there is little to win, and the source serves."""
        changed, least = changed_share(source, logits), self.tuning.least_change
        if not self.standing_frames:
            least += 2 * math.sqrt(least * (1 - least) / len(source))
        effect = f"new statistics change {changed:.0%} of {len(source)} answers"
        if changed < least:
            return _hold(f"{finding}, but {effect}, which is too few to be worth the risk")
        return Estimate(Verdict(True, f"{finding}; {effect}"), statistics, mix)

    def _by_uncertainty(self, source: Floats) -> Estimate:
        tuning, manifest = self.tuning, self.setup.bundle.manifest
        if (clean := manifest.clean_uncertainty) is None:
            clean = tuning.typical_uncertainty * math.log(len(manifest.classes), 1000)
        ratio = uncertainty(softmax(source)) / (clean + 0.01)
        finding = f"the source is {ratio:.1f} times as uncertain as on clean images"
        if ratio <= tuning.uncertainty_ratio:
            return _hold(f"there is no sign of a shift: {finding}")
        if (found := variety(source)) < tuning.least_variety_unprobed:
            return _hold(f"{finding}, but the frames show few classes (variety {found:.2f})")
        return Estimate(Verdict(True, finding))
