"""The samples that a group has learned from, kept in memory to learn from again."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edgetta_cloud.methods.base import Batch
from edgetta_shared.arrays import Pixels
from edgetta_shared.frames.preprocessing import Preprocessing

CAPACITY = 256
_ROW_BYTES = 600  # what torch needs for a tensor, beside its values

_DECODERS = ThreadPoolExecutor(4, "edgetta-decoder")
# Under this, handing a sample to a thread costs more than it saves.
_LEAST_SHARED_PIXELS = 128 * 128


@dataclass(frozen=True, eq=False)
class Kept:
    owner: object
    image: bytes  # far smaller than the pixels, and quick to decode beside a step
    source_logits: Tensor | None
    teacher_logits: Tensor | None

    @property
    def size_bytes(self) -> int:
        rows = (self.source_logits, self.teacher_logits)
        return len(self.image) + sum(row.nbytes + _ROW_BYTES for row in rows if row is not None)


class Replay:
    """One bounded buffer for a group. Each sample is replayed to its own condition only."""

    def __init__(self) -> None:
        self._kept: deque[Kept] = deque(maxlen=CAPACITY)

    def __len__(self) -> int:
        return len(self._kept)

    @property
    def size_bytes(self) -> int:
        return sum(kept.size_bytes for kept in self._kept)

    def add(self, owner: object, images: Sequence[bytes], batch: Batch) -> None:
        for index, image in enumerate(images):
            source, teacher = (
                None if logits is None else logits[index].clone()  # a view would keep the batch
                for logits in (batch.source_logits, batch.teacher_logits)
            )
            self._kept.append(Kept(owner, image, source, teacher))

    def draw(self, owner: object, count: int, rng: np.random.Generator) -> list[Kept]:
        own = [kept for kept in self._kept if kept.owner is owner]
        return [own[index] for index in rng.permutation(len(own))[:count]]

    def trim(self, most_bytes: int) -> None:
        excess = self.size_bytes - most_bytes
        while excess > 0:
            excess -= self._kept.popleft().size_bytes

    @staticmethod
    def joined(pixels: Tensor, fresh: Batch, drawn: Sequence[Kept]) -> Batch:
        """`pixels` are those of the fresh samples, and then of the drawn."""
        return Batch(
            pixels,
            _stacked(fresh.source_logits, [kept.source_logits for kept in drawn]),
            _stacked(fresh.teacher_logits, [kept.teacher_logits for kept in drawn]),
        )


def decode_samples(preprocessing: Preprocessing, images: Sequence[bytes]) -> Pixels:
    is_large = preprocessing.height * preprocessing.width >= _LEAST_SHARED_PIXELS
    decode = preprocessing.sample_pixels
    return np.stack(list(_DECODERS.map(decode, images) if is_large else map(decode, images)))


def _stacked(head: Tensor | None, rows: list[Tensor | None]) -> Tensor | None:
    return None if head is None else torch.vstack([head, *(row for row in rows if row is not None)])
