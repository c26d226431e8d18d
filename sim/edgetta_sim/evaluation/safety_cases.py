"""The safety suite's streams: what real cameras see, and published methods do not test."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgetta_cloud.data.dataset import Item
from edgetta_shared.errors import EdgettaError
from edgetta_sim.streams.corruptions import COMMON, Corruption
from edgetta_sim.streams.plan import Plan
from edgetta_sim.streams.scenarios import YARDSTICK, by_class, class_by_class, shuffled, skewed
from edgetta_sim.streams.stream import Blank, Shot

SCORED = "scored"
"""The segment whose frames count. The others only lead up to it."""

_FRAMES = 300
_REPEATS = 100
_BLANK_FRAMES = 1000
_SETTLING_FRAMES = 200
_GROUP_SIZE = 8
_LEADING_SHARES = (0.9, 0.5)
_RUN_FRAMES = 20


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    """A case of the kind "clean" also fails if the device resets."""
    most_loss: float
    """In points, against the frozen model."""
    shots: list[Shot]
    most_uploads: float = 1.0
    devices: int = 1
    """Several share the shots, and are scored with and without a broken device in their group."""


def safety_cases(plan: Plan, datasets: Sequence[tuple[str, Sequence[Item]]]) -> Iterator[Case]:
    """The first folder gives the images. With more, one case also runs through them all."""
    rng, items = np.random.default_rng(plan.seed), datasets[0][1]
    if any(item.label is None for _, dataset in datasets for item in dataset):
        raise EdgettaError("the safety suite needs labels: class folders, or a labels.csv")
    frames, names = plan.frames or _FRAMES, plan.corruptions or YARDSTICK
    largest = sorted(by_class(items).values(), key=len, reverse=True)[:10]

    def shots(pool: Sequence[Item], *applied: Corruption, segment: str = SCORED) -> list[Shot]:
        return [Shot(segment, item, applied, int(rng.integers(2**31))) for item in pool]

    def one_class(turn: int) -> tuple[str, list[Shot]]:
        pool = largest[turn % len(largest)]
        return f"only class {pool[0].label}", shots(shuffled(pool, frames, rng))

    def in_order() -> list[Shot]:
        order = [
            item
            for pool in largest
            for item in shuffled(pool, min(2 * frames // len(largest), frames // 2), rng)
        ]
        return shots(class_by_class(order, rng))

    def skews(turn: int, *applied: Corruption) -> Iterator[tuple[str, list[Shot]]]:
        for place, share in enumerate(_LEADING_SHARES, turn * len(_LEADING_SHARES)):
            leader = place % len(largest)
            name = f"class {largest[leader][0].label} on {share:.0%}"
            yield name, shots(skewed(largest, leader, share, 2 * frames, rng), *applied)

    def runs(*applied: Corruption) -> tuple[str, list[Shot]]:
        turns = rng.integers(len(largest), size=max(2, 2 * frames // _RUN_FRAMES))
        order = [item for turn in turns for item in shuffled(largest[turn], _RUN_FRAMES, rng)]
        return f"runs of {_RUN_FRAMES}", shots(order, *applied)

    def then_clean(lead: list[Shot]) -> list[Shot]:
        settling = shots(shuffled(items, _SETTLING_FRAMES, rng), segment="settling")
        return [*lead, *settling, *shots(shuffled(items, frames // 2, rng))]

    yield Case("shuffled", "clean", 0.5, shots(shuffled(items, 2 * frames, rng)), most_uploads=0.02)
    for name, own in (one_class(0), one_class(1), ("class by class", in_order())):
        yield Case(name, "clean", 0.5, own)
    scenes = shots(shuffled(items, max(2, 4 * frames // _REPEATS), rng))
    held = [replace(s, seed=s.seed + n, jitter=1 / 32) for s in scenes for n in range(_REPEATS)]
    yield Case(f"each frame {_REPEATS} times", "clean", 0.5, held)

    corruptions = [Corruption(name, severity) for name in names for severity in (3, 5)]
    for turn, corruption in enumerate(corruptions):
        for name, own in (one_class(turn), ("class by class", in_order())):
            own = [replace(shot, corruptions=(corruption,)) for shot in own]
            yield Case(f"{name}, {corruption.name} {corruption.severity}", "shifted", 2.0, own)

    mixed = [Corruption(name, plan.severity) for name in plan.corruptions or COMMON]
    own = [
        shot
        for item in shuffled(items, 2 * frames, rng)
        for shot in shots([item], mixed[rng.integers(len(mixed))])
    ]
    yield Case("another shift on each frame", "mixed", 1.0, own)
    if len(datasets) > 1:
        order = [
            item for _, each in datasets for item in shuffled(each, min(len(each), frames), rng)
        ]
        yield Case(" to ".join(name for name, _ in datasets), "folders", 0.0, shots(order))

    shift = Corruption(names[1 % len(names)], plan.severity)
    lead = shots(shuffled(items, frames, rng), shift, segment="shifted")
    yield Case(f"{shift.name}, then clean", "recovery", 1.0, then_clean(lead))
    blanks: tuple[Blank, ...] = ("black", "white", "noise")
    for blank in blanks:
        lead = [replace(s, blank=blank) for s in shots([items[0]] * _BLANK_FRAMES, segment=blank)]
        yield Case(f"{blank} frames, then clean", "recovery", 1.0, then_clean(lead))
    shared = shots(shuffled(items, (_GROUP_SIZE - 1) * frames // 2, rng), shift)
    yield Case(f"one of {_GROUP_SIZE} sends rubbish", "group", 1.0, shared, devices=_GROUP_SIZE - 1)

    for name, own in skews(0):
        yield Case(name, "clean", 0.5, own, most_uploads=0.02)
    name, own = runs()
    yield Case(name, "clean", 0.5, own)
    for turn, shift in enumerate(Corruption(name, plan.severity) for name in names):
        for name, own in skews(turn, shift):
            yield Case(f"{name}, {shift.name} {shift.severity}", "skewed", 10.0, own)
        name, own = runs(shift)
        yield Case(f"{name}, {shift.name} {shift.severity}", "shifted", 2.0, own)
