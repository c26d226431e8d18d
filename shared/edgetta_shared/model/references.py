"""Summaries of clean images, class by class, with which a camera's frames are compared.

New statistics remove whatever frames have in common, weather and subject alike. Comparing the
frames with clean images of the same classes leaves the weather alone to be removed.

The file lies in the bundle's folder but outside its manifest, so older devices can use the rest.
"""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from edgetta_shared.arrays import Floats
from edgetta_shared.errors import EdgettaError, first_line
from edgetta_shared.model.norms import Layout, Statistics, sizes

FORMAT = 1


@dataclass(frozen=True, eq=False)
class References:
    rows: NDArray[np.int32]
    """Each class's row in the next two. Row 0 serves the classes that have too few images."""
    moments: Floats
    """E[x] and E[x²] of every BatchNorm channel."""
    signatures: Floats
    spread: Floats
    """How much signatures vary within a class, for each layer."""
    epsilon: Floats
    """What BatchNorm adds to each channel's variance."""
    replaces: NDArray[np.uint8]
    """The fingerprints of this model's earlier bundles, whose stored state is still its own."""

    def cover(self, shares: Floats) -> float:
        """How much of this mix of classes has references."""
        return float(shares[self.rows > 0].sum())

    def by_row(self, shares: Floats) -> Floats:
        by_row: Floats = shares @ np.eye(len(self.moments), dtype=np.float32)[self.rows]
        return by_row

    def statistics(self, shares: Floats) -> Statistics:
        """Those of clean images with this mix of classes."""
        mean, square = np.tensordot(self.by_row(shares), self.moments, 1).astype(np.float32)
        return Statistics(mean, np.maximum(square - mean**2, 0))

    @cached_property
    def digest(self) -> str:
        arrays = (getattr(self, each.name).tobytes() for each in fields(self))
        return hashlib.sha256(b"".join(arrays)).hexdigest()

    def encode(self) -> bytes:
        arrays = {
            each.name: np.ascontiguousarray(getattr(self, each.name)) for each in fields(self)
        }
        return safetensors.numpy.save(arrays, {"format": str(FORMAT), "sha256": self.digest})

    @classmethod
    def read(cls, path: Path, layout: Layout, classes: int) -> References:
        try:
            with safetensors.safe_open(path, "np") as file:
                facts = file.metadata() or {}
                if (found := facts["format"]) != str(FORMAT):
                    raise EdgettaError(f"{path} has format {found[:9]}; edgetta reads {FORMAT}")
                own = cls(*(file.get_tensor(each.name) for each in fields(cls)))
            if own.digest != facts["sha256"]:
                raise ValueError("it does not match its checksum")
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise EdgettaError(f"the bundle is damaged: {path}: {first_line(error)}") from error
        count, size, early = own.moments.shape[:1], layout.statistics_size, layout.early_sizes
        shapes = (classes,), (*count, 2, size), (*count, 2, sum(early)), (len(early),), (size,)
        found_shapes = tuple(getattr(own, each.name).shape for each in fields(cls)[:5])
        if found_shapes != shapes or not np.isin(own.rows, range(len(own.moments))).all():
            raise EdgettaError(f"{path} does not fit the bundle's model")
        return own


class Matching:
    """BatchNorm that gives a batch the moments which the references have under the source.

    Plain BatchNorm does that once its scales and shifts are changed by `apply`, so neither the
    device nor the server needs another graph. `restate` then gives the statistics under which the
    unchanged θ computes the same: new σ = r·σ₀ and new μ = μ − r·(μr − μ₀), where r = σ/σr.
    """

    def __init__(
        self, references: References, shares: Floats, layout: Layout, source: Statistics
    ) -> None:
        self.reference, self._source = references.statistics(shares), source
        self._epsilon = references.epsilon
        is_batch = np.repeat(
            [each.kind == "batch" for each in layout.layers],
            sizes(layout.theta)[: len(layout.layers)],
        )
        self.factors = np.outer([1, 0], np.ones_like(is_batch)).astype(np.float32)
        """For each channel of θ: σr/σ₀, and (μr − μ₀)/σ₀."""
        self.factors[:, is_batch] = [
            self._deviation(self.reference),
            self.reference.mean - source.mean,
        ] / self._deviation(source)

    @staticmethod
    def apply(theta: Any, factors: Any) -> list[Any]:
        """The new scales and shifts, from numpy arrays or from tensors."""
        scales, shifts = theta.reshape(2, -1)
        return [scales * factors[0], shifts + scales * factors[1]]

    def restate(self, used: Statistics) -> Statistics:
        ratio = self._deviation(used) / self._deviation(self.reference)
        variance = np.square(ratio * self._deviation(self._source)) - self._epsilon
        mean = used.mean - ratio * (self.reference.mean - self._source.mean)
        return Statistics(mean, np.maximum(variance, 0), used.frames)

    def _deviation(self, statistics: Statistics) -> Floats:
        return np.sqrt(statistics.variance + self._epsilon)
