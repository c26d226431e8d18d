"""A review: the device's background look at recent frames, one chunk at a time.

It gives a verdict and, where that is to adapt, new BatchNorm statistics.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgetta_edge.strategies.base import Seen, Verdict
from edgetta_edge.strategies.verdict import (
    MANY_CLASSES,
    deep_weights,
    doubt_limit,
    judge_by_entropy,
    judge_by_probe,
    judge_evenness,
    prefers_deep,
    shallow_weights,
)
from edgetta_shared.allocator import return_freed_memory
from edgetta_shared.arrays import Floats, Pixels
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.norms import Statistics
from edgetta_shared.model.runtime import AnswerModel, Runtime, StatisticsModel
from edgetta_shared.protocol.messages import MIN_MOMENT_FRAMES

CHUNK_FRAMES = MIN_MOMENT_FRAMES
VERDICT_FRAMES = 64
ESTIMATE_FRAMES = 128
_LARGE_CHANNELS = 20_000


@dataclass(frozen=True, eq=False)
class Review:
    verdict: Verdict | None = None
    routine: bool = False
    """It checks a standing verdict. Otherwise it follows a shift, and there is none."""
    signatures: tuple[Floats, ...] = ()
    source_logits: tuple[Floats, ...] = ()
    shallow_logits: tuple[Floats, ...] = ()
    settled: bool = False
    deep: bool = True
    """Whether the estimate moves every layer, or the shallow ones only."""
    estimate: Statistics | None = None
    done: bool = False

    @property
    def adapt(self) -> bool:
        return self.verdict is not None and self.verdict.adapt


class Reviewer:
    def __init__(self, bundle: Bundle, source: AnswerModel, runtime: Runtime) -> None:
        self._bundle, self._source, self._runtime = bundle, source, runtime
        self._layers = len(bundle.layout.batch_layers)
        self._few_classes = len(bundle.manifest.classes) < MANY_CLASSES
        self._shallow = shallow_weights(self._layers)

    def _run(self, pixels: Pixels, weights: Floats) -> tuple[Floats, Statistics]:
        """This is a device's peak of memory, so a large model takes half a chunk at a time."""
        parts = 2 if self._bundle.layout.statistics_size > _LARGE_CHANNELS else 1
        results = []
        for part in np.split(pixels, parts):
            return_freed_memory()
            # A new session maps each weight only when its layer runs, after the large activations.
            results.append(StatisticsModel(self._bundle, self._runtime).run(part, weights))
        return_freed_memory()
        logits, statistics = zip(*results, strict=True)
        return np.concatenate(logits), Statistics.pooled(statistics)

    def advance(
        self, review: Review, chunk: Sequence[tuple[Seen, Floats]], wants_estimate: bool
    ) -> Review:
        pixels = np.stack([seen.pixels for seen, _ in chunk])
        if not review.settled:
            review = self._judge(review, chunk, pixels)
        if not (review.adapt and self._layers and wants_estimate) or review.routine:
            return replace(review, done=review.settled)
        review = self._estimate(review, pixels)
        assert review.estimate
        return replace(review, done=review.settled and review.estimate.frames >= ESTIMATE_FRAMES)

    def _judge(
        self, review: Review, chunk: Sequence[tuple[Seen, Floats]], pixels: Pixels
    ) -> Review:
        source = review.source_logits + tuple(
            seen.logits if seen.by_source else self._source.logits(seen.pixels) for seen, _ in chunk
        )
        shallow = review.shallow_logits
        if self._layers:
            shallow += tuple(self._run(pixels, self._shallow)[0])
            verdict = judge_by_probe(np.array(source), np.array(shallow))
        else:
            verdict = judge_by_entropy(np.array(source), doubt_limit(self._bundle.manifest))
        signatures = review.signatures + tuple(measures for _, measures in chunk)
        # The first chunk after a shift can hold frames from before it.
        verdict = judge_evenness(np.array(signatures[CHUNK_FRAMES:] or signatures)) or verdict
        review = replace(
            review, signatures=signatures, source_logits=source, shallow_logits=shallow
        )
        if review.routine and verdict.adapt == review.adapt:
            return replace(review, settled=True)
        if len(source) >= VERDICT_FRAMES:
            return replace(review, verdict=verdict, settled=True, routine=False)
        # After a shift every frame counts, so adaptation starts on early evidence. Overturning
        # a standing verdict waits for all of the evidence.
        too_early = self._few_classes and len(source) <= CHUNK_FRAMES
        return review if review.routine or too_early else replace(review, verdict=verdict)

    def _estimate(self, review: Review, pixels: Pixels) -> Review:
        """The mean over chunks. The first of them decides the depth."""
        weights = deep_weights(self._layers) if review.deep else self._shallow
        logits, chunk = self._run(pixels, weights)
        if review.estimate:
            return replace(review, estimate=review.estimate.updated(chunk))
        shallow = np.array(review.shallow_logits[-len(pixels) :])
        if self._few_classes and review.deep and not prefers_deep(shallow, logits):
            return self._estimate(replace(review, deep=False), pixels)
        return replace(review, estimate=chunk)
