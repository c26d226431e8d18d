"""The boundary with protobuf. Whatever is decoded here has been checked against the bundle."""

from dataclasses import asdict
from typing import Any, get_args

from google.protobuf.message import Message

from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.arrays import Floats
from edgetta_shared.errors import MessageError
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.norms import Statistics
from edgetta_shared.protocol import messages as m
from edgetta_shared.protocol.packing import pack, pack_moments, unpack, unpack_moments
from edgetta_shared.signals.condition import MAX_MEASURES, Condition

_GRPC_FRAME_BYTES = 5
_MAX_REASON_CHARS = 300


def size_bytes(message: Message) -> int:
    return message.ByteSize() + _GRPC_FRAME_BYTES


class Wire:
    def __init__(self, bundle: Bundle) -> None:
        self._layout, self._source_theta = bundle.layout, bundle.source_theta
        self.fingerprint, self._classes = bundle.fingerprint, len(bundle.manifest.classes)
        size = bundle.manifest.preprocessing
        self._max_sample_bytes = 4 * size.height * size.width + 1024  # a WebP of noise fits
        moment_bytes = 8 * self._layout.statistics_size
        self.max_snapshot_bytes = 4 * self._layout.theta_size + moment_bytes + 512
        report_bytes = m.MAX_DECISIONS * 4 * (_MAX_REASON_CHARS + 32)
        self.max_up_bytes = (
            max(self._max_sample_bytes + 4 * self._classes, moment_bytes, report_bytes) + 1024
        )

    def encode_up(self, message: m.Up) -> pb.Up:
        match message:
            case m.Hello():
                return pb.Up(hello=pb.Hello(**asdict(message)))
            case m.Sample(generation, condition, image, mix):
                where = pb.Condition(**pack_moments(condition))
                shares = b"" if mix is None else pack(mix)
                sample = pb.Sample(
                    generation=generation, condition=where, image=image, class_mix=shares
                )
                return pb.Up(sample=sample)
            case m.Moments(generation, condition, statistics):
                moments = pb.Moments(
                    generation=generation,
                    condition=pb.Condition(**pack_moments(condition)),
                    statistics=pb.Statistics(**pack_moments(statistics)),
                )
                return pb.Up(moments=moments)
            case m.Alarm():
                return pb.Up(alarm=pb.Alarm(**asdict(message)))
            case m.Refusal():
                return pb.Up(refusal=pb.Refusal(**asdict(message)))
            case m.Ready():
                return pb.Up(ready=pb.Ready())
            case m.Report():
                return pb.Up(report=pb.Report(**asdict(message)))

    def decode_up(self, up: pb.Up) -> m.Up:
        match up.WhichOneof("kind"):
            case "hello":
                return _hello(up.hello)
            case "sample":
                sample = up.sample
                if len(sample.image) > self._max_sample_bytes:
                    raise MessageError(f"a sample has at most {self._max_sample_bytes:,} bytes")
                mix = self._class_mix(sample.class_mix) if sample.class_mix else None
                return m.Sample(sample.generation, _condition(sample.condition), sample.image, mix)
            case "moments":
                statistics = self._statistics(up.moments.statistics)
                if statistics.frames < m.MIN_MOMENT_FRAMES:
                    raise MessageError(f"moments must cover {m.MIN_MOMENT_FRAMES} frames or more")
                condition = _condition(up.moments.condition)
                return m.Moments(up.moments.generation, condition, statistics)
            case "alarm":
                return m.Alarm(up.alarm.generation, _words(up.alarm.reason))
            case "refusal":
                return m.Refusal(up.refusal.version, _words(up.refusal.reason))
            case "ready":
                return m.Ready()
            case "report":
                return decode_report(up.report)
        raise MessageError("the message is of no known kind")

    def encode_down(self, message: m.Down) -> pb.Down:
        match message:
            case m.Welcome(credit):
                return pb.Down(welcome=pb.Welcome(credit=credit))
            case m.Credit(uploads, taken):
                return pb.Down(credit=pb.Credit(uploads=uploads, taken=taken))
            case m.Overruled(generation):
                return pb.Down(overruled=pb.Overruled(generation=generation))
            case m.Snapshot():
                return pb.Down(snapshot=self.encode_snapshot(message))

    def decode_down(self, down: pb.Down) -> m.Down:
        match down.WhichOneof("kind"):
            case "welcome":
                return m.Welcome(down.welcome.credit)
            case "credit":
                return m.Credit(down.credit.uploads, down.credit.taken)
            case "overruled":
                return m.Overruled(down.overruled.generation)
            case "snapshot":
                return self.decode_snapshot(down.snapshot)
        raise MessageError("the message is of no known kind")

    def encode_snapshot(self, snapshot: m.Snapshot) -> pb.Snapshot:
        adaptation = None
        if snapshot.adaptation:
            adaptation = pb.Adaptation(
                condition=pb.Condition(**pack_moments(snapshot.adaptation.condition)),
                theta_change=pack(snapshot.adaptation.theta - self._source_theta),
                statistics=pb.Statistics(**pack_moments(snapshot.adaptation.statistics)),
                steps=snapshot.adaptation.steps,
                gate=snapshot.adaptation.gate,
            )
        return pb.Snapshot(
            fingerprint=self.fingerprint,
            version=snapshot.version,
            generation=snapshot.generation,
            adaptation=adaptation,
        )

    def decode_snapshot(self, snapshot: pb.Snapshot) -> m.Snapshot:
        if snapshot.fingerprint != self.fingerprint:
            raise MessageError("the snapshot is for another bundle")
        adaptation = None
        if snapshot.HasField("adaptation"):
            gate = snapshot.adaptation.gate
            change = unpack("theta", snapshot.adaptation.theta_change, self._layout.theta_size)
            adaptation = m.Adaptation(
                _condition(snapshot.adaptation.condition),
                self._source_theta + change,
                self._statistics(snapshot.adaptation.statistics),
                snapshot.adaptation.steps,
                gate if snapshot.adaptation.HasField("gate") and 0 <= gate <= 1 else None,
            )
        return m.Snapshot(snapshot.version, snapshot.generation, adaptation)

    def _class_mix(self, data: bytes) -> Floats:
        mix = unpack("the class mix", data, self._classes)
        if mix.min() < 0 or not 0.9 < mix.sum() < 1.1:
            raise MessageError("the class mix must be shares that add up to 1")
        return mix / float(mix.sum())

    def _statistics(self, statistics: pb.Statistics) -> Statistics:
        return Statistics(*unpack_moments("statistics", statistics, self._layout.statistics_size))


def _hello(hello: pb.Hello) -> m.Hello:
    m.check_name("device id", hello.device)
    m.check_name("group name", hello.group)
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
    if not 0 < (measures := len(condition.mean) // 4) <= MAX_MEASURES:  # always in float32
        raise MessageError(f"a condition has 1 to {MAX_MEASURES} measures")
    return Condition(*unpack_moments("condition", condition, measures))


def encode_decision(decision: m.Decision) -> pb.Decision:
    return pb.Decision(**asdict(decision))


def decode_decision(decision: pb.Decision) -> m.Decision:
    kind = _one_of(m.DecisionKind, "kind of decision", decision.kind)
    return m.Decision(kind, _words(decision.reason), decision.time_s, decision.device)


def decode_report(report: pb.Report) -> m.Report:
    if not 0 <= report.entropy < 100 or len(report.decisions) > m.MAX_DECISIONS:
        raise MessageError("the report's entropy or number of decisions is out of range")
    serving = _one_of(m.Serving, "source of answers", report.serving)
    decisions = tuple(map(decode_decision, report.decisions))
    return m.Report(report.frames, report.version, serving, report.entropy, decisions)


def _one_of(literal: Any, what: str, text: str) -> Any:
    if text not in get_args(literal):
        raise MessageError(f"{text[:80]!r} is no known {what}")
    return text


def _words(text: str) -> str:
    """A peer's text is shown in logs and terminals, where it must not act."""
    return "".join(each if each.isprintable() else " " for each in text[:_MAX_REASON_CHARS])
