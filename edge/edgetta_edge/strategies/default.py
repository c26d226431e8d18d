"""The default strategy: remember a sample of the whole condition, and review it now and then.

Cheap pixel measures only say when to look. A change is called when the model's early layers show
one, class for class, so that a new subject is not taken for new weather.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from edgetta_edge.strategies.base import Estimate, Seen, Setup, Strategy
from edgetta_edge.strategies.evidence import Evidence, Sighting, Steps
from edgetta_edge.strategies.review import Review
from edgetta_edge.strategies.tuning import Tuning
from edgetta_edge.strategies.upload_quota import UploadQuota
from edgetta_shared.arrays import Floats
from edgetta_shared.signals.condition import Condition
from edgetta_shared.signals.pixel_measures import pixel_measures

type Outcome = tuple[Steps[Estimate], Estimate | None]
"""Some steps, and their result if they have ended."""


class DeviceStrategy(Strategy[Outcome]):
    tuning = Tuning()

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        tuning, size = self.tuning, setup.bundle.manifest.preprocessing
        self._evidence, self._rng = Evidence(setup, tuning), np.random.default_rng(0)
        affordable = tuning.pool_bytes // (3 * size.height * size.width)
        self._capacity = int(np.clip(affordable, tuning.pool_frames // 4, tuning.pool_frames))
        self._newest: deque[Sighting] = deque(maxlen=tuning.first_review_frames * 2)
        self._latest: deque[Floats] = deque(maxlen=tuning.pool_frames)
        self._pool: list[Sighting] = []
        self._reviewed: list[Sighting] = []
        """The sample of the last review."""
        self._look: Steps[Estimate] | None = None
        self._review: Steps[Estimate] | None = None
        self._cleared: Condition | None = None
        """The last frames that looked different, and proved not to be."""
        self._frames = self._looked_at = self._due = 0
        self._standing_frames, self._is_first = 0, True
        self._class_mix: Floats | None = None
        self.restart()

    def observe(self, seen: Seen) -> bool:
        sighting = Sighting(seen, pixel_measures(seen.pixels))
        self._remember(sighting)
        # The first frames after a change come before it is called, and often look certain. One
        # of them among the old condition's samples would swamp the statistics of its batch.
        if not (
            self._standing_frames and self.condition and self.condition.fits(sighting.measures)
        ):
            return False
        answer = int(seen.logits.argmax())
        share = 1 / len(seen.logits) if self._class_mix is None else self._class_mix[answer]
        return self._quota.passes(answer, share)

    def review(self, wants_statistics: bool) -> Callable[[], Outcome] | None:
        self._look = self._look or self._look_if_due()
        if not (self._look or self._review) and self._frames >= self._due:
            self._review = self._start_review(wants_statistics)
        return partial(_advance, steps) if (steps := self._look or self._review) else None

    def estimate(self, result: Outcome) -> Estimate:
        steps, found = result
        if found is None:
            return Estimate()
        if steps is self._look:
            self._look = None
            if found.shift:
                # Of the frames that were compared, the older half may be from before the change.
                count = self._frames - self._looked_at + self.tuning.newest_frames // 2
                kept = list(self._newest)[-count:]
                self.restart()
                for sighting in kept:
                    self._remember(sighting)
            return found
        self._review = None
        if found.verdict:
            self._standing_frames = len(self._reviewed) if found.verdict.adapt else 0
        if found.statistics:
            self._class_mix = found.class_mix
        self._describe()
        # So few frames can prove a shift, but are no reason to drop a remembered adaptation.
        return Estimate() if self._is_first and not self._standing_frames else found

    def restart(self) -> None:
        self._pool, self._reviewed = [], []
        self._newest.clear()
        self._latest.clear()
        self.condition = self._look = self._review = self._cleared = None
        self._frames, self._looked_at, self._due = 0, 0, self.tuning.first_review_frames
        self._standing_frames, self._quota = 0, UploadQuota(self.tuning)

    def _remember(self, sighting: Sighting) -> None:
        self._frames += 1
        self._newest.append(sighting)
        self._latest.append(sighting.measures)
        if len(self._pool) < self._capacity:
            self._pool.append(sighting)
        elif (
            place := self._rng.integers(min(self._frames, self.tuning.horizon_frames))
        ) < self._capacity:
            self._pool[place] = sighting
        if self._frames == self.tuning.first_review_frames:
            self._describe()

    def _describe(self) -> None:
        self.condition = _condition_of(self._pool)

    def _start_review(self, wants_statistics: bool) -> Steps[Estimate]:
        tuning, is_costly = self.tuning, self._evidence.is_costly
        rest = self._frames if is_costly else self._frames // 2
        self._due = self._frames + min(rest, tuning.longest_rest_frames)
        self._is_first = not self._reviewed
        most = self._capacity // 2 if is_costly and not wants_statistics else self._capacity
        count = min(most, max(tuning.first_review_frames, 2 * len(self._reviewed)))
        self._reviewed = [self._pool[n] for n in self._rng.permutation(len(self._pool))[:count]]
        review = Review(
            self.setup,
            tuning,
            self._evidence,
            self._reviewed,
            self._standing_frames,
            wants_statistics,
        )
        return review.steps()

    def _look_if_due(self) -> Steps[Estimate] | None:
        tuning, unwatched = self.tuning, self._frames - self._looked_at
        if not self.condition or unwatched < tuning.newest_frames or self._frames % 2:
            return None
        new = list(self._newest)[-tuning.newest_frames :]
        now = _condition_of(new)
        is_familiar = any(each and now.matches(each) for each in (self.condition, self._cleared))
        if is_familiar and unwatched < tuning.longest_unwatched_frames:
            return None
        old = [each for each in self._reviewed if each.signature is not None and each not in new]
        if len(old) < tuning.newest_frames:
            return None
        self._looked_at, self._cleared = self._frames, now
        return self._compare(new, old, np.array(self._latest)[: -len(new)])

    def _compare(self, new: list[Sighting], old: list[Sighting], latest: Floats) -> Steps[Estimate]:
        yield from self._evidence.measure(new)
        if (ratio := self._evidence.change_ratio(new, old, latest)) <= self.tuning.change_ratio:
            return Estimate()
        return Estimate(
            shift=f"the newest frames differ from the earlier ones {ratio:.0f} times as much as "
            "chance would explain"
        )


def _advance(steps: Steps[Estimate]) -> Outcome:
    try:
        next(steps)
    except StopIteration as end:
        return steps, end.value
    return steps, None


def _condition_of(frames: list[Sighting]) -> Condition:
    return Condition.of(np.array([each.measures for each in frames]))
