"""Measuring frames with the model, and setting what is found against what chance would give."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from edgetta_edge.strategies.base import Seen, Setup
from edgetta_edge.strategies.tuning import Tuning
from edgetta_shared.allocator import return_freed_memory
from edgetta_shared.arrays import Floats
from edgetta_shared.model.norms import Statistics
from edgetta_shared.model.references import Matching
from edgetta_shared.model.runtime import StatisticsModel
from edgetta_shared.model.signatures import Signatures
from edgetta_shared.signals.entropy import softmax

type Steps[T] = Generator[None, None, T]
"""Slow work that pauses between chunks of frames, so that other jobs can go in between."""

_LARGE_PIXELS, _LARGE_CHANNELS = 128 * 128, 20_000


@dataclass(eq=False)
class Sighting:
    """A frame that is kept for reviews. `Evidence.measure` fills in the last two fields."""

    seen: Seen
    measures: Floats
    source_logits: Floats | None = None
    signature: Floats | None = None


class Evidence:
    def __init__(self, setup: Setup, tuning: Tuning) -> None:
        self._setup, self._tuning, bundle = setup, tuning, setup.bundle
        self._references, self._signatures = bundle.references, Signatures(bundle)
        self.layers = len(bundle.layout.batch_layers)
        size = bundle.manifest.preprocessing
        self.is_costly = size.height * size.width > _LARGE_PIXELS
        # A chunk's activations are a device's peak of memory.
        is_wide = bundle.layout.statistics_size > _LARGE_CHANNELS
        self._chunk_frames = (8 if is_wide else 16) if self.is_costly else 32

    def measure(self, frames: Sequence[Sighting]) -> Steps[Floats]:
        """Return the source's logits. Without BatchNorm, the pixel measures are the signature."""
        setup = self._setup
        unmeasured = [each for each in frames if each.signature is None]
        for index, chunk in enumerate(self._chunks(unmeasured)):
            if index:
                yield
            model = StatisticsModel(setup.bundle, setup.runtime) if self.layers else None
            for each in chunk:
                seen = each.seen
                if model:
                    each.source_logits, moments = self._signatures.measure(model, seen.pixels)
                    each.signature = self._signatures.of(moments)
                else:
                    each.source_logits = (
                        seen.logits if seen.by_source else setup.source.logits(seen.pixels)
                    )
                    each.signature = each.measures[None]
            del model
        return np.array([each.source_logits for each in frames])

    def renormalise(
        self, frames: Sequence[Sighting], weights: Floats, mix: Floats | None
    ) -> Steps[tuple[Floats, Statistics]]:
        """The logits under new statistics, and those. With a `mix`, they are class-matched."""
        bundle, matching = self._setup.bundle, None
        theta, reference = bundle.source_theta, bundle.source_statistics
        if self._references and mix is not None:
            matching = Matching(self._references, mix, bundle.layout, bundle.source_statistics)
            theta = np.concatenate(Matching.apply(bundle.source_theta, matching.factors))
            reference = matching.reference
        logits, parts = [], []
        for chunk in self._chunks(frames):
            yield
            pixels = np.stack([each.seen.pixels for each in chunk])
            # A new session maps each weight only when its layer runs, after the large activations.
            found, used = StatisticsModel(bundle, self._setup.runtime, theta, reference).run(
                pixels, weights
            )
            return_freed_memory()
            logits.append(found)
            parts.append(matching.restate(used) if matching else used)
        return np.concatenate(logits), reduce(Statistics.updated, parts)

    def shift_ratio(self, frames: Sequence[Sighting], is_matched: bool) -> float:
        """How far the frames are from the references, or else from the source's statistics."""
        if is_matched and self._references:
            gap, spread = self._residuals(frames).mean(axis=0), self._references.spread
        else:
            signatures = np.array([each.signature for each in frames])
            gap = self._signatures.gap_from_source(signatures)
            spread = self._signatures.by_layer(signatures.var(axis=0))
        return self._ratio(gap, 2 * spread / min(len(frames), self._tuning.independent_frames))

    def change_ratio(
        self, new: Sequence[Sighting], old: Sequence[Sighting], latest: Floats
    ) -> float:
        """How far the new frames are from the old, class for class.

        `latest` holds the pixel measures of consecutive frames. The more alike neighbours are,
        the less a few of them prove.
        """
        steps = np.square(np.diff(latest, axis=0)).mean(axis=0)
        likeness = np.clip(np.median(1 - steps / 2 / (latest.var(axis=0, ddof=1) + 1e-9)), 0, 1)
        after, before = self._residuals(new), self._residuals(old)
        spread = self._signatures.by_layer(before.var(axis=0, ddof=1))
        if self._references:
            spread = np.maximum(spread, self._references.spread)
        chance = spread * (likeness + (1 - likeness) * (1 / len(new) + 1 / len(old)))
        return self._ratio(after.mean(axis=0) - before.mean(axis=0), chance)

    def _ratio(self, gap: Floats, chance: Floats) -> float:
        return float(np.mean(self._signatures.by_layer(np.square(gap)) / (chance + 1e-6)))

    def _residuals(self, frames: Sequence[Sighting]) -> Floats:
        """The signatures, less those of the references of the classes that the source sees."""
        signatures = np.array([each.signature for each in frames])
        if references := self._references:
            answers = softmax(np.array([each.source_logits for each in frames]))
            signatures -= np.tensordot(references.by_row(answers), references.signatures, 1)
        return signatures

    def _chunks(self, frames: Sequence[Sighting]) -> Iterator[Sequence[Sighting]]:
        """Of about equal size."""
        count = -(-len(frames) // self._chunk_frames)
        return (
            frames[len(frames) * n // count : len(frames) * (n + 1) // count] for n in range(count)
        )
