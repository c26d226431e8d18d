"""The default strategy: pixel measures find a shift, and a probe of the early layers judges it."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from edgetta_edge.strategies.base import Estimate, Observation, Seen, Setup, Strategy
from edgetta_edge.strategies.class_prior import ClassPrior
from edgetta_edge.strategies.review import CHUNK_FRAMES, Review, Reviewer
from edgetta_edge.strategies.shift_detector import ShiftDetector
from edgetta_edge.strategies.verdict import doubt_limit
from edgetta_shared.arrays import Floats
from edgetta_shared.signals.entropy import variety
from edgetta_shared.signals.pixel_measures import pixel_measures

_RECENT_FRAMES = 32
# Routine reviews catch what the shift detector cannot see. They thin out while nothing changes.
_FIRST_REST_FRAMES, _LONGEST_REST_FRAMES = 128, 2048
# Under this, the server's batches would hold one subject, and their statistics would erase it.
_LEAST_UPLOAD_VARIETY = 0.5


class DeviceStrategy(Strategy[Review]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        manifest = setup.bundle.manifest
        self._reviewer = Reviewer(setup.bundle, setup.source, setup.runtime)
        self._detector = ShiftDetector()
        self._prior = ClassPrior(len(manifest.classes), doubt_limit(manifest))
        self._recent: deque[tuple[Seen, Floats]] = deque(maxlen=_RECENT_FRAMES)
        self._adapted, self._varied = 0, True
        self._unreviewed, self._review, self._rest_frames = 0, Review(), _FIRST_REST_FRAMES

    def observe(self, seen: Seen) -> Observation:
        measures = pixel_measures(seen.pixels)
        self._recent.append((seen, measures))
        self._unreviewed += 1
        self._adapted = 0 if seen.by_source else self._adapted + 1
        if self.setup.bundle.layout.batch_layers and self._adapted % CHUNK_FRAMES == 0:
            adapted = [each.logits for each, _ in self._recent if not each.by_source]
            self._varied = seen.by_source or variety(np.array(adapted)) >= _LEAST_UPLOAD_VARIETY
        if kept := self._detector.observe(measures):
            self._start(kept)
        condition = self.condition = self._detector.condition
        # The first frames after a shift come before it is detected, and often look certain. One
        # of them among the old condition's samples would swamp the statistics of its batch.
        teachable = self._review.adapt and self._varied and condition and condition.fits(measures)
        return Observation("the frames look different" if kept else "", bool(teachable))

    def review(self, wants_statistics: bool) -> Callable[[], Review] | None:
        if self._review.done and self._unreviewed >= self._rest_frames:
            self._review = Review(self._review.verdict, routine=True)
            self._rest_frames = min(2 * self._rest_frames, _LONGEST_REST_FRAMES)
        if self._review.done or self._unreviewed < CHUNK_FRAMES:
            return None
        waiting = list(self._recent)[-self._unreviewed :]
        self._unreviewed = len(waiting) - CHUNK_FRAMES
        chunk = waiting[:CHUNK_FRAMES]
        return partial(self._reviewer.advance, self._review, chunk, wants_statistics)

    def estimate(self, result: Review) -> Estimate:
        before, self._review = (
            self._review,
            result if result.adapt else replace(result, estimate=None),
        )
        found = self._review.estimate
        # An estimate is worth a new model each time that its frames have doubled.
        is_due = found and found is not before.estimate and found.frames.bit_count() == 1
        verdict = result.verdict and replace(
            result.verdict,
            reason=result.verdict.reason + ("" if result.deep else "; the shallow layers only"),
            is_firm=len(result.source_logits) >= _RECENT_FRAMES,
        )
        return Estimate(verdict, found if is_due else None)

    def restart(self, reuse_frames: bool) -> None:
        self._start(len(self._recent) if reuse_frames else 0)

    def answer(self, seen: Seen, probabilities: Floats, entropy: float) -> int:
        if not self.setup.settings.class_prior:
            return super().answer(seen, probabilities, entropy)
        return self._prior.choose(seen.logits, probabilities, entropy)

    def _start(self, frames: int) -> None:
        self._unreviewed, self._review, self._rest_frames = frames, Review(), _FIRST_REST_FRAMES
