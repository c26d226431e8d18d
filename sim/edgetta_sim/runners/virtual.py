"""A worker and a link on a virtual clock. The work is real; only its duration is assumed."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from typing import Any

from edgetta_cloud.hosting.session import Session
from edgetta_cloud.learning.learner import Learner, Lesson
from edgetta_edge.link.byte_budget import ByteBudget
from edgetta_edge.link.flow_control import FlowControl
from edgetta_edge.link.interface import Outgoing
from edgetta_edge.settings import Settings
from edgetta_edge.strategies.review import Reviewer
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.runtime import AnswerModel
from edgetta_shared.protocol.messages import UPLOAD_CREDIT, Down, Hello, News, Ready, Up, Upload
from edgetta_shared.protocol.wire import Wire, size_bytes
from edgetta_sim.runners.arms import Timing


class Clock:
    def __init__(self) -> None:
        self.now_s = 0.0

    def __call__(self) -> float:
        return self.now_s


class VirtualWorker(Executor):
    """Runs each job at once, and shows its result when its virtual time is up."""

    def __init__(self, clock: Clock, timing: Timing) -> None:
        self._clock = clock
        self._costs_s: dict[object, float] = {
            AnswerModel: timing.build_s,
            Reviewer.advance: timing.review_s,
        }
        self._running: deque[tuple[float, Callable[[], None]]] = deque()

    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        start_s = self._running[-1][0] if self._running else self._clock.now_s
        cost_s = self._costs_s.get(getattr(fn, "__func__", fn), 0.0)
        future: Future[T] = Future()
        try:
            finish = partial(future.set_result, fn(*args, **kwargs))
        except Exception as error:
            finish = partial(future.set_exception, error)
        self._running.append((start_s + cost_s, finish))
        return future

    def tick(self) -> None:
        while self._running and self._running[0][0] <= self._clock.now_s:
            _, finish = self._running.popleft()
            finish()


class _Lane:
    """One direction of the link."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._free_s = 0.0

    def arrival_s(self, sent_s: float, size: int) -> float:
        kbps = self._timing.link_kbps
        self._free_s = max(self._free_s, sent_s) + (size * 8 / 1000 / kbps if kbps else 0.0)
        return self._free_s + self._timing.link_delay_s


class VirtualLink:
    """Joins a device to a learner. Every message goes through protobuf, as on a real link."""

    def __init__(
        self,
        clock: Clock,
        timing: Timing,
        bundle: Bundle,
        learner: Learner,
        settings: Settings,
        device: str = "device",
    ) -> None:
        self._clock, self._timing, self._learner, self._device = clock, timing, learner, device
        self._wire = Wire(bundle)
        budget = ByteBudget(settings.max_kbps, settings.max_daily_mb, None, clock, clock)
        self._channel = FlowControl(bundle, budget)
        self.traffic, self.has_credit = self._channel.traffic, self._channel.has_credit
        self._up, self._down = _Lane(timing), _Lane(timing)
        self._coming: deque[tuple[float, pb.Down]] = deque()
        self._learner_free_s = 0.0
        hello = Hello(bundle.fingerprint, device, "group")
        self._session = Session(hello)
        self._channel.begin(lambda: hello)
        self._reply(self._session.welcome(UPLOAD_CREDIT))

    def send(self, message: Outgoing) -> None:
        self._channel.send(message)
        self._carry()

    def receive(self) -> Iterator[News]:
        while self._coming and self._coming[0][0] <= self._clock.now_s:
            self._channel.take(self._coming.popleft()[1])
        self._carry()
        return self._channel.receive()

    def _carry(self) -> None:
        session = self._session
        while encoded := self._channel.next_up():
            arrival_s = self._up.arrival_s(self._clock.now_s, size_bytes(encoded))
            self._learner_free_s = max(self._learner_free_s, arrival_s)
            self._take(self._wire.decode_up(encoded))
        if self._learner_free_s <= self._clock.now_s:
            self._learner_free_s = self._clock.now_s
            with self._timed():
                self._learner.use_spare_time()
        while snapshot := session.next_snapshot(self._learner.checkpoint):
            self._reply(snapshot)
        if credit := session.credit(UPLOAD_CREDIT):
            self._reply(credit)

    def _take(self, message: Up) -> None:
        if isinstance(message, Ready):
            self._session.ready = True
        with self._timed():
            if isinstance(message, Lesson) and (
                reply := self._learner.handle(self._device, message)
            ):
                self._reply(reply)
        if isinstance(message, Upload):
            self._session.spend()
            self._session.taken()

    @contextmanager
    def _timed(self) -> Iterator[None]:
        batches = self._learner.batches
        yield
        self._learner_free_s += self._timing.step_s * (self._learner.batches - batches)

    def _reply(self, message: Down) -> None:
        encoded = self._wire.encode_down(message)
        arrival_s = self._down.arrival_s(self._learner_free_s, size_bytes(encoded))
        self._coming.append((arrival_s, encoded))
