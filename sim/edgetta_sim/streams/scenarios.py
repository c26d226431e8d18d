"""From a plan and some images to the shots of a stream."""

from collections.abc import Sequence
from itertools import cycle, islice, pairwise
from pathlib import Path

import numpy as np

from edgetta_cloud.data.dataset import Item, read_dataset
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.runtime import AnswerModel, Runtime
from edgetta_sim.streams.corruptions import COMMON, Corruption
from edgetta_sim.streams.drift import JITTER, TARGETS, drift_path
from edgetta_sim.streams.plan import Plan
from edgetta_sim.streams.stream import MAX_FRAMES, Shot, Stream, Studio

YARDSTICK = ("gaussian_noise", "fog", "defocus_blur", "pixelate")


def plan_shots(
    plan: Plan, datasets: Sequence[tuple[str, Sequence[Item]]], studio: Studio
) -> list[Shot]:
    """`datasets` holds the name and the items of each folder."""
    rng = np.random.default_rng(plan.seed)
    items = [item for _, dataset in datasets for item in dataset]
    names = plan.corruptions or (COMMON if plan.scenario in ("continual", "mixed") else YARDSTICK)
    corruptions = [Corruption(name, plan.severity) for name in names]
    visits = plan.visits if plan.scenario == "recurring" else 1
    if (plan.frames or len(items)) * visits * max(len(names), len(datasets)) > MAX_FRAMES:
        raise EdgettaError(f"a stream has at most {MAX_FRAMES:,} frames; lower --frames")

    def one_pass(pool: Sequence[Item]) -> list[Item]:
        return shuffled(pool, plan.frames or len(pool), rng)

    def shot(segment: str, item: Item, *applied: Corruption) -> Shot:
        drifts = plan.scenario in TARGETS
        return Shot(segment, item, applied, int(rng.integers(2**31)), drifts * JITTER, flip=drifts)

    if plan.scenario == "folders":
        return [
            Shot(name, item, (), 0, lossless=True)
            for name, pool in datasets
            for item in (
                one_pass(pool) if plan.shuffle else islice(cycle(pool), plan.frames or len(pool))
            )
        ]
    if plan.scenario == "mixed":
        picks = (corruptions[rng.integers(len(corruptions))] for _ in range(MAX_FRAMES))
        return [shot("mixed", item, next(picks)) for item in one_pass(items)]
    shots = []
    if plan.scenario in TARGETS:
        if len(names) < 2:
            raise EdgettaError("drift needs two corruptions or more")
        for first, second in pairwise(names):
            order = one_pass(items)
            path = drift_path(first, second, TARGETS[plan.scenario], items, studio, rng)
            for place, item in enumerate(order):
                shots.append(
                    shot(f"{first} to {second}", item, *path[place * len(path) // len(order)])
                )
        return shots
    for visit in range(1, visits + 1):
        for corruption in corruptions:
            order = one_pass(items)
            if plan.scenario == "label-shift":
                order = class_by_class(order, rng)
            segment = f"{corruption.name} {visit}" if visits > 1 else corruption.name
            shots += [shot(segment, item, corruption) for item in order]
    return shots


def one_shift(
    bundle: Bundle, folder: Path, corruption: str, frames: int | None = None, seed: int = 0
) -> list[tuple[bytes, int]]:
    """A shuffled pass of a folder under one corruption: each JPEG, and its label."""
    studio = Studio(bundle.manifest.preprocessing, AnswerModel(bundle, Runtime()))
    plan = Plan(scenario="continual", corruptions=(corruption,), frames=frames, seed=seed)
    items = read_dataset(folder, bundle.manifest.classes)
    with Stream(plan_shots(plan, [(folder.name, items)], studio), studio) as stream:
        return list(zip(stream, stream.labels, strict=True))


def shuffled(pool: Sequence[Item], count: int, rng: np.random.Generator) -> list[Item]:
    """Each image comes once before any comes again."""
    passes = [rng.permutation(len(pool)) for _ in range(max(1, -(-count // len(pool))))]
    return [pool[index] for index in np.concatenate(passes)[:count]]


def by_class(items: Sequence[Item]) -> dict[int | None, list[Item]]:
    classes: dict[int | None, list[Item]] = {}
    for item in items:
        classes.setdefault(item.label, []).append(item)
    return classes


def skewed(
    pools: Sequence[Sequence[Item]], leader: int, share: float, count: int, rng: np.random.Generator
) -> list[Item]:
    """Random frames, with `share` of them from the pool at `leader` and the rest spread evenly."""
    shares = np.full(len(pools), (1 - share) / max(1, len(pools) - 1))
    shares[leader] = share
    drawn = rng.choice(len(pools), count, p=shares / shares.sum()).tolist()
    return [pools[index][int(rng.integers(len(pools[index])))] for index in drawn]


def class_by_class(items: list[Item], rng: np.random.Generator) -> list[Item]:
    if any(item.label is None for item in items):
        raise EdgettaError("label-shift needs labels: class folders, or a labels.csv")
    ranks = {label: rng.random() for label in dict.fromkeys(item.label for item in items)}
    return sorted(items, key=lambda item: ranks[item.label])
