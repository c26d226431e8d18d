"""The samples that a group has learned from, kept in memory to learn from again."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edgetta_cloud.methods.base import Batch
from edgetta_shared.preprocessing import Preprocessing

CAPACITY = 256


@dataclass(frozen=True, eq=False)
class _Kept:
    owner: object
    image: bytes  # far smaller than the pixels, and quick to decode beside a step
    source_logits: Tensor | None
    teacher_logits: Tensor | None


class Replay:
    """One bounded buffer for a group. Each sample is replayed to its own condition only."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        self._kept: deque[_Kept] = deque(maxlen=CAPACITY)

    def __len__(self) -> int:
        return len(self._kept)

    def add(self, owner: object, images: Sequence[bytes], batch: Batch) -> None:
        for index, image in enumerate(images):
            source, teacher = (
                None if logits is None else logits[index]
                for logits in (batch.source_logits, batch.teacher_logits)
            )
            self._kept.append(_Kept(owner, image, source, teacher))

    def extend(self, batch: Batch, owner: object, count: int, rng: np.random.Generator) -> Batch:
        """The batch, followed by up to `count` of the owner's earlier samples."""
        own = [kept for kept in self._kept if kept.owner is owner]
        drawn = [own[index] for index in rng.permutation(len(own))[:count]]
        if not drawn:
            return batch
        pixels = np.stack([self._preprocessing.sample_pixels(kept.image) for kept in drawn])
        return Batch(
            torch.cat([batch.pixels, batch.pixels.new_tensor(pixels)]),
            _stacked(batch.source_logits, [kept.source_logits for kept in drawn]),
            _stacked(batch.teacher_logits, [kept.teacher_logits for kept in drawn]),
        )


def _stacked(head: Tensor | None, rows: list[Tensor | None]) -> Tensor | None:
    return None if head is None else torch.vstack([head, *(row for row in rows if row is not None)])
