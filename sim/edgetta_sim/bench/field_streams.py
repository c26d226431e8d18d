"""The field suite's streams: real cameras in their own order, and CIFAR-10 with a leading class.

The data folder holds field/TASK/STREAM/*.csv and cifar10/test/CLASS/, and each task's train/.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from edgetta_cloud.data.dataset import read_dataset
from edgetta_shared.arrays import Pixels
from edgetta_shared.errors import EdgettaError
from edgetta_sim.evaluation.testbed import Testbed
from edgetta_sim.streams.plan import Plan
from edgetta_sim.streams.scenarios import by_class, plan_shots, skewed
from edgetta_sim.streams.stream import Shot

CIFAR = "cifar10"
EVEN = "even"
SHUFFLED = "/shuffled"
_SKEWED_FRAMES = 600


def _haze(pixels: Pixels, rng: np.random.Generator) -> np.ndarray:
    """The picture behind a cloud, which is three octaves of smooth noise."""
    cloud = np.zeros(pixels.shape[:2])
    for octave in range(3):
        coarse = Image.fromarray(rng.random((2 << octave, 2 << octave), np.float32))
        cloud += np.asarray(coarse.resize(cloud.shape[::-1])) / 3**octave
    brightness = np.interp(cloud, (cloud.min(), cloud.max()), (0, 255))
    return np.asarray(0.4 * pixels + 0.6 * brightness[..., None])


_SHIFTS: dict[str, Callable[[Pixels, np.random.Generator], np.ndarray]] = {
    "clean": lambda pixels, _: pixels,
    "noise": lambda pixels, rng: rng.normal(pixels, 25),
    "haze": _haze,
    "blur": lambda pixels, _: np.array(
        Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(0.8))
    ),
    "contrast": lambda pixels, _: 0.15 * pixels + 0.85 * pixels.mean((0, 1)),
}


@dataclass(frozen=True)
class _Shift:
    name: str

    def apply(self, pixels: Pixels, seed: int) -> Pixels:
        shifted = _SHIFTS[self.name](pixels, np.random.default_rng(seed))
        return shifted.clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Recorded:
    """TASK/STREAM, and then the table's name unless it is labels.csv."""

    name: str
    task: Path
    table: Path
    is_random: bool

    def shots(self, bed: Testbed, seed: int) -> list[Shot]:
        items = read_dataset(self.table, bed.source.manifest.classes)
        plan = Plan(scenario="folders", shuffle=self.is_random, seed=seed)
        return plan_shots(plan, [(self.name, items)], bed.studio)


@dataclass(frozen=True)
class Skewed:
    """cifar10/SHIFT/LEADER/SHARE, or cifar10/SHIFT/even."""

    name: str
    task: Path
    shift: str
    leader: str
    share: float
    is_random = True

    def shots(self, bed: Testbed, seed: int) -> list[Shot]:
        items = read_dataset(self.task / "test", bed.source.manifest.classes)
        pools, rng = list(by_class(items).values()), np.random.default_rng(seed)
        leader = [pool[0].path.parent.name for pool in pools].index(self.leader)
        return [
            Shot(self.name, item, (_Shift(self.shift),), int(rng.integers(2**31)), lossless=True)
            for item in skewed(pools, leader, self.share, _SKEWED_FRAMES, rng)
        ]


def recorded_streams(data: Path, shuffle: bool) -> Iterator[Recorded]:
    for table in sorted(data.glob("field/*/*/*.csv")):
        task = table.parent.parent
        name = f"{task.name}/{table.parent.name}/{table.stem}".removesuffix("/labels")
        if table.parent.name != "train":
            yield Recorded(name + SHUFFLED * shuffle, task, table, shuffle)


def skewed_streams(data: Path, shares: Sequence[float], leaders: Sequence[str]) -> Iterator[Skewed]:
    """Without `leaders`, each class leads in turn."""
    task = data / CIFAR
    classes = sorted(folder.name for folder in task.glob("test/*/"))
    if unknown := sorted(set(leaders) - set(classes)):
        raise EdgettaError(f"{task / 'test'} has no class folder {unknown[0]!r}")
    for shift in _SHIFTS if classes else ():
        for share in shares:
            if np.isclose(share, 1 / len(classes)):
                yield Skewed(f"{CIFAR}/{shift}/{EVEN}", task, shift, classes[0], share)
                continue
            for leader in leaders or classes:
                yield Skewed(f"{CIFAR}/{shift}/{leader}/{share:g}", task, shift, leader, share)
