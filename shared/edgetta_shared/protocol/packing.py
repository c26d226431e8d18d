"""Vectors as bytes for messages and checkpoints, in float16 or float32."""

from typing import Any

import numpy as np

from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.arrays import Floats
from edgetta_shared.errors import MessageError
from edgetta_shared.model.norms import Statistics
from edgetta_shared.signals.condition import Condition

# Far enough under float32's maximum that squares and sums stay finite.
_MAX_VALUE = 1e15
_MAX_HALF = 6e4
_MAX_FRAMES = 2**53


def pack(values: Floats, half: bool = True) -> bytes:
    return values.astype("<f2" if half and (np.abs(values) < _MAX_HALF).all() else "<f4").tobytes()


def unpack(what: str, data: bytes, size: int) -> Floats:
    if len(data) not in (2 * size, 4 * size):
        raise MessageError(
            f"{what} has {len(data)} bytes, and should have {2 * size} or {4 * size}"
        )
    with np.errstate(invalid="ignore"):
        values = np.frombuffer(data, "<f2" if len(data) == 2 * size else "<f4").astype(np.float32)
    if not (np.abs(values) < _MAX_VALUE).all():
        raise MessageError(f"{what} holds a value that is not finite, or is absurdly large")
    return values


def pack_moments(moments: Condition | Statistics) -> dict[str, Any]:
    """A message's fields for these means and variances. Packing again after `unpack` is exact.

    They go in float32, since rounding them to float16 moves a deep model's logits by up to 1%.
    """
    return {
        "mean": pack(moments.mean, half=False),
        "deviation": pack(np.sqrt(moments.variance), half=False),
        "frames": moments.frames,
    }


def unpack_moments(
    what: str, moments: pb.Condition | pb.Statistics, size: int
) -> tuple[Floats, Floats, int]:
    deviation = unpack(f"the deviation of the {what}", moments.deviation, size)
    if (deviation < 0).any() or moments.frames > _MAX_FRAMES:
        raise MessageError(f"the deviation or the frame count of the {what} is out of range")
    mean = unpack(f"the mean of the {what}", moments.mean, size)
    return mean, np.square(deviation), moments.frames
