"""The boundary with protobuf. Whatever is decoded here has been checked against the bundle."""

from dataclasses import asdict
from typing import Any

import numpy as np
from google.protobuf.message import Message

from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared import messages as m
from edgetta_shared.arrays import Floats
from edgetta_shared.bundle import Bundle
from edgetta_shared.condition import MEASURES, Condition
from edgetta_shared.errors import MessageError
from edgetta_shared.norms import Statistics

_GRPC_FRAME_BYTES = 5
# Far enough under 2**64 that counting on from a device's claim cannot overflow.
_MAX_COUNT = 2**53
# Far enough under float32's maximum that squares and sums stay finite.
_MAX_VALUE = 1e15
_MAX_REASON_CHARS = 300


def size_bytes(message: Message) -> int:
    return message.ByteSize() + _GRPC_FRAME_BYTES


class Wire:
    def __init__(self, bundle: Bundle) -> None:
        self._layout = bundle.layout
        self._fingerprint = bundle.fingerprint
        size = bundle.manifest.preprocessing
        self._max_sample_bytes = 4 * size.height * size.width + 1024  # a PNG of noise fits

    def encode_up(self, message: m.Up) -> pb.Up:
        match message:
            case m.Hello():
                return pb.Up(hello=pb.Hello(**asdict(message)))
            case m.Sample(generation, condition, image):
                where = pb.Condition(**_pack_moments(condition))
                return pb.Up(sample=pb.Sample(generation=generation, condition=where, image=image))
            case m.Moments(generation, condition, statistics):
                moments = pb.Moments(
                    generation=generation,
                    condition=pb.Condition(**_pack_moments(condition)),
                    statistics=pb.Statistics(**_pack_moments(statistics)),
                )
                return pb.Up(moments=moments)
            case m.Alarm():
                return pb.Up(alarm=pb.Alarm(**asdict(message)))
            case m.Ack():
                return pb.Up(ack=pb.Ack(**asdict(message)))

    def decode_up(self, up: pb.Up) -> m.Up:
        match up.WhichOneof("kind"):
            case "hello":
                return _hello(up.hello)
            case "sample":
                sample = up.sample
                if len(sample.image) > self._max_sample_bytes:
                    raise MessageError(f"a sample has at most {self._max_sample_bytes:,} bytes")
                return m.Sample(sample.generation, _condition(sample.condition), sample.image)
            case "moments":
                statistics = self._statistics(up.moments.statistics)
                if statistics.frames < m.MIN_MOMENT_FRAMES:
                    raise MessageError(f"moments must cover {m.MIN_MOMENT_FRAMES} frames or more")
                condition = _condition(up.moments.condition)
                return m.Moments(up.moments.generation, condition, statistics)
            case "alarm":
                return m.Alarm(up.alarm.generation, up.alarm.reason[:_MAX_REASON_CHARS])
            case "ack":
                return m.Ack(up.ack.version, up.ack.refusal[:_MAX_REASON_CHARS])
        raise MessageError("the message is of no known kind")

    def encode_down(self, message: m.Down) -> pb.Down:
        match message:
            case m.Welcome(credit):
                return pb.Down(welcome=pb.Welcome(credit=credit))
            case m.Credit(uploads):
                return pb.Down(credit=pb.Credit(uploads=uploads))
            case m.Snapshot():
                return pb.Down(snapshot=self.encode_snapshot(message))

    def decode_down(self, down: pb.Down) -> m.Down:
        match down.WhichOneof("kind"):
            case "welcome":
                return m.Welcome(down.welcome.credit)
            case "credit":
                return m.Credit(down.credit.uploads)
            case "snapshot":
                return self.decode_snapshot(down.snapshot)
        raise MessageError("the message is of no known kind")

    def encode_snapshot(self, snapshot: m.Snapshot) -> pb.Snapshot:
        adaptation = None
        if snapshot.adaptation:
            adaptation = pb.Adaptation(
                condition=pb.Condition(**_pack_moments(snapshot.adaptation.condition)),
                theta=_pack(snapshot.adaptation.theta),
                statistics=pb.Statistics(**_pack_moments(snapshot.adaptation.statistics)),
                steps=snapshot.adaptation.steps,
                gate=snapshot.adaptation.gate,
            )
        return pb.Snapshot(
            fingerprint=self._fingerprint,
            version=snapshot.version,
            generation=snapshot.generation,
            adaptation=adaptation,
        )

    def decode_snapshot(self, snapshot: pb.Snapshot) -> m.Snapshot:
        if snapshot.fingerprint != self._fingerprint:
            raise MessageError("the snapshot is for another bundle")
        adaptation = None
        if snapshot.HasField("adaptation"):
            gate = snapshot.adaptation.gate
            adaptation = m.Adaptation(
                _condition(snapshot.adaptation.condition),
                _unpack("theta", snapshot.adaptation.theta, self._layout.theta_size),
                self._statistics(snapshot.adaptation.statistics),
                snapshot.adaptation.steps,
                gate if snapshot.adaptation.HasField("gate") and 0 <= gate <= 1 else None,
            )
        return m.Snapshot(snapshot.version, snapshot.generation, adaptation)

    def _statistics(self, statistics: pb.Statistics) -> Statistics:
        return Statistics(*_unpack_moments("statistics", statistics, self._layout.statistics_size))


def _hello(hello: pb.Hello) -> m.Hello:
    m.check_name("device id", hello.device)
    m.check_name("group name", hello.group)
    if max(hello.version, hello.generation) > _MAX_COUNT:
        raise MessageError("the version or the generation is out of range")
    return m.Hello(
        hello.fingerprint,
        hello.device,
        hello.group,
        hello.version,
        hello.generation,
        hello.alarmed,
        hello.protocol,
    )


def _condition(condition: pb.Condition) -> Condition:
    if not condition.frames:
        raise MessageError("the condition covers no frames")
    return Condition(*_unpack_moments("condition", condition, MEASURES))


def _pack(values: Floats) -> bytes:
    return values.astype("<f4").tobytes()


def _unpack(what: str, data: bytes, size: int) -> Floats:
    if len(data) != 4 * size:
        raise MessageError(f"{what} has {len(data)} bytes, and should have {4 * size}")
    values = np.frombuffer(data, "<f4").astype(np.float32)
    if not (np.abs(values) < _MAX_VALUE).all():
        raise MessageError(f"{what} holds a value that is not finite, or is absurdly large")
    return values


def _pack_moments(moments: Condition | Statistics) -> dict[str, Any]:
    mean, variance = _pack(moments.mean), _pack(moments.variance)
    return {"mean": mean, "variance": variance, "frames": moments.frames}


def _unpack_moments(
    what: str, moments: pb.Condition | pb.Statistics, size: int
) -> tuple[Floats, Floats, int]:
    variance = _unpack(f"the variance of the {what}", moments.variance, size)
    if (variance < 0).any() or moments.frames > _MAX_COUNT:
        raise MessageError(f"the variance or the frame count of the {what} is out of range")
    return _unpack(f"the mean of the {what}", moments.mean, size), variance, moments.frames
