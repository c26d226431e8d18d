"""A review: the device's background look at recent frames, one chunk at a time.

It gives a verdict and, where that is to adapt, new BatchNorm statistics.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgetta_edge.verdict import Verdict, judge_by_entropy, judge_by_probe, shallow_weights
from edgetta_shared.arrays import Floats, Pixels
from edgetta_shared.bundle import Bundle
from edgetta_shared.messages import MIN_MOMENT_FRAMES
from edgetta_shared.norms import Statistics
from edgetta_shared.runtime import AnswerModel, Runtime, StatisticsModel

CHUNK_FRAMES = MIN_MOMENT_FRAMES
VERDICT_FRAMES = 64
ESTIMATE_FRAMES = 128


@dataclass(frozen=True, eq=False)
class Seen:
    """A frame that has been answered."""

    pixels: Pixels
    logits: Floats
    by_source: bool


@dataclass(frozen=True, eq=False)
class Review:
    verdict: Verdict | None = None
    routine: bool = False
    """It checks a standing verdict. Otherwise it follows a shift, and there is none."""
    source_logits: tuple[Floats, ...] = ()
    shallow_logits: tuple[Floats, ...] = ()
    settled: bool = False
    estimate: Statistics | None = None
    done: bool = False

    @property
    def adapt(self) -> bool:
        return self.verdict is not None and self.verdict.adapt


class Reviewer:
    def __init__(self, bundle: Bundle, source: AnswerModel, runtime: Runtime) -> None:
        self._bundle = bundle
        self._source = source
        self._runtime = runtime
        self._layers = len(bundle.layout.batch_layers)

    @cached_property
    def _model(self) -> StatisticsModel:
        return StatisticsModel(self._bundle, self._runtime)

    def advance(self, review: Review, chunk: Sequence[Seen]) -> Review:
        pixels = np.stack([seen.pixels for seen in chunk])
        if not review.settled:
            review = self._judge(review, chunk, pixels)
        if not (review.adapt and self._layers) or review.routine:
            return replace(review, done=review.settled)
        estimate = self._estimate(review.estimate, pixels)
        done = review.settled and estimate.frames >= ESTIMATE_FRAMES
        return replace(review, estimate=estimate, done=done)

    def _judge(self, review: Review, chunk: Sequence[Seen], pixels: Pixels) -> Review:
        source = review.source_logits + tuple(
            seen.logits if seen.by_source else self._source.logits(seen.pixels) for seen in chunk
        )
        shallow = review.shallow_logits
        if self._layers:
            weights = shallow_weights(self._layers)
            shallow += tuple(self._model.run(pixels, weights)[0])
            verdict = judge_by_probe(np.array(source), np.array(shallow))
        else:
            verdict = judge_by_entropy(np.array(source), self._bundle.manifest.clean_uncertainty)
        review = replace(review, source_logits=source, shallow_logits=shallow)
        if review.routine and verdict.adapt == review.adapt:
            return replace(review, settled=True)
        if len(source) >= VERDICT_FRAMES:
            return replace(review, verdict=verdict, settled=True, routine=False)
        # After a shift every frame counts, so adaptation starts on early evidence. Ending it,
        # or overturning a standing verdict, waits for all of the evidence.
        return review if review.routine or review.adapt else replace(review, verdict=verdict)

    def _estimate(self, so_far: Statistics | None, pixels: Pixels) -> Statistics:
        """The mean over chunks. Each layer keeps some of the source's, and deep layers more:
        their moments depend on which classes happened to be in so few frames."""
        weights = np.linspace(0.95, 0.65, self._layers)
        _, chunk = self._model.run(pixels, weights)
        if so_far is None:
            return chunk
        return so_far.updated(chunk)
