"""The adaptable part of a model: its normalisation layers, laid out as flat vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import msgspec
import numpy as np

from edgetta_shared.arrays import Floats


class NormLayer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    kind: Literal["batch", "group", "layer"]
    shape: tuple[Annotated[int, msgspec.Meta(gt=0)], ...]


@dataclass(frozen=True, eq=False)
class Statistics:
    """The mean and variance of every BatchNorm channel. Empty for a model that has none."""

    mean: Floats
    variance: Floats
    frames: int = 0

    def updated(self, other: Statistics, least_weight: float = 0.0) -> Statistics:
        """The mean by frames, or a moving average once `other` would weigh less than that."""
        weight = max(least_weight, other.frames / (self.frames + other.frames))
        return Statistics(
            self.mean + weight * (other.mean - self.mean),
            self.variance + weight * (other.variance - self.variance),
            self.frames + other.frames,
        )

    @classmethod
    def pooled(cls, parts: Sequence[Statistics]) -> Statistics:
        """The moments of all the parts' frames together, by the law of total variance."""
        frames = [part.frames for part in parts]
        means = np.array([part.mean for part in parts])
        variances = np.array([part.variance for part in parts])
        mean = np.average(means, axis=0, weights=frames)
        variance = np.average(variances + np.square(means - mean), axis=0, weights=frames)
        return cls(mean.astype(np.float32), variance.astype(np.float32), sum(frames))


@dataclass(frozen=True)
class Layout:
    """Where each tensor of the layers, in the order that they run, lies in the flat vectors."""

    layers: tuple[NormLayer, ...]

    @cached_property
    def batch_layers(self) -> tuple[NormLayer, ...]:
        return tuple(layer for layer in self.layers if layer.kind == "batch")

    @cached_property
    def theta(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of each tensor in θ: all the scales, and then all the shifts."""
        return _tensors(self.layers, "weight") | _tensors(self.layers, "bias")

    @cached_property
    def mean(self) -> dict[str, tuple[int, ...]]:
        return _tensors(self.batch_layers, "running_mean")

    @cached_property
    def variance(self) -> dict[str, tuple[int, ...]]:
        return _tensors(self.batch_layers, "running_var")

    @property
    def names(self) -> list[str]:
        return [*self.theta, *self.mean, *self.variance]

    @cached_property
    def theta_size(self) -> int:
        return sum(sizes(self.theta))

    @cached_property
    def statistics_size(self) -> int:
        return sum(sizes(self.mean))

    @cached_property
    def early_sizes(self) -> list[int]:
        """The channels of each layer in the first half of those with BatchNorm."""
        return sizes(self.mean)[: max(1, len(self.mean) // 2)]

    def tensors(self, theta: Floats, statistics: Statistics) -> dict[str, Floats]:
        parts = (
            (self.theta, theta),
            (self.mean, statistics.mean),
            (self.variance, statistics.variance),
        )
        return {
            name: piece.reshape(shapes[name])
            for shapes, flat in parts
            for name, piece in zip(shapes, np.split(flat, np.cumsum(sizes(shapes))), strict=False)
        }


def sizes(shapes: dict[str, tuple[int, ...]]) -> list[int]:
    return [math.prod(shape) for shape in shapes.values()]


def _tensors(layers: Sequence[NormLayer], tensor: str) -> dict[str, tuple[int, ...]]:
    return {f"{layer.name}.{tensor}": layer.shape for layer in layers}
