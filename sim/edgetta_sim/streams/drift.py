"""Gradual drift in the style of CCC (Press et al., NeurIPS 2023)."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from edgetta_cloud.data.dataset import Item
from edgetta_shared.errors import FrameError
from edgetta_sim.streams.corruptions import Corruption
from edgetta_sim.streams.stream import Shot, Studio

TARGETS = {"drift-easy": 0.4, "drift-medium": 0.2, "drift-hard": 0.0}
JITTER = 1 / 8
"""As in CCC, each frame is cropped and mirrored at random, so that none comes twice."""

_STEP = 0.25
_PROBE_FRAMES = 32


def drift_path(
    first: str,
    second: str,
    target: float,
    items: Sequence[Item],
    studio: Studio,
    rng: np.random.Generator,
) -> list[tuple[Corruption, Corruption]]:
    """Severities from `first` alone to `second` alone, with the frozen model near `target`.

    CCC reads the accuracies from a table. Here they are measured, on a few frames that are
    cropped and mirrored as the stream's will be, since that costs accuracy too.
    """
    probes = [items[index] for index in rng.permutation(len(items))[:_PROBE_FRAMES]]

    def pair(severities: tuple[float, float]) -> tuple[Corruption, Corruption]:
        return Corruption(first, severities[0]), Corruption(second, severities[1])

    @cache
    def miss(severities: tuple[float, float]) -> float:
        right = []
        for seed, item in enumerate(probes):
            with suppress(FrameError):  # the stream reports it
                shot = Shot("", item, pair(severities), seed, JITTER, flip=True)
                pixels, label = studio.shoot(shot)
                right.append(studio.frozen.logits(pixels).argmax() == label)
        return abs(sum(right) / max(1, len(right)) - target)

    path = [min(((float(severity), 0.0) for severity in range(1, 6)), key=miss)]
    while path[-1][0] > 0:
        fading, rising = path[-1]
        moves = [(fading, rising + _STEP)] if rising < 5 else []
        path.append(min([*moves, (fading - _STEP, rising)], key=miss))
    return [pair(severities) for severities in path]
