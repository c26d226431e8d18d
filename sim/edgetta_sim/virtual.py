"""A worker and a link on a virtual clock. The work is real; only its duration is assumed."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, TypeVar

from edgetta_cloud.learner import Learner
from edgetta_edge.port import Outgoing, costs_credit, encode_and_count
from edgetta_edge.records import Traffic
from edgetta_edge.review import Reviewer
from edgetta_shared.bundle import Bundle
from edgetta_shared.messages import UPLOAD_CREDIT, Credit, Down, Snapshot, Welcome
from edgetta_shared.runtime import AnswerModel
from edgetta_shared.wire import Wire, size_bytes
from edgetta_sim.arms import Timing

T = TypeVar("T")


class Clock:
    def __init__(self) -> None:
        self.now_s = 0.0


class VirtualWorker(Executor):
    """Runs each job at once, and shows its result when its virtual time is up."""

    def __init__(self, clock: Clock, timing: Timing) -> None:
        self._clock = clock
        self._costs_s: dict[object, float] = {
            AnswerModel: timing.build_s,
            Reviewer.advance: timing.review_s,
        }
        self._running: deque[tuple[float, Callable[[], None]]] = deque()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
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

    def __init__(self, clock: Clock, timing: Timing, bundle: Bundle, learner: Learner) -> None:
        self.traffic = Traffic()
        self._clock, self._timing, self._learner = clock, timing, learner
        self._wire = Wire(bundle)
        self._up, self._down = _Lane(timing), _Lane(timing)
        self._coming: deque[tuple[float, int, Down]] = deque()
        self._learner_free_s = 0.0
        self._credit = 0
        self._reply(Welcome(UPLOAD_CREDIT))

    def has_credit(self) -> bool:
        return self._credit > 0

    def send(self, message: Outgoing) -> None:
        self._credit -= costs_credit(message)
        encoded = encode_and_count(message, self._wire, self.traffic)
        arrival_s = self._up.arrival_s(self._clock.now_s, size_bytes(encoded))
        self._learner_free_s = max(self._learner_free_s, arrival_s)
        version = self._learner.checkpoint.version
        self._learner.handle("device", self._wire.decode_up(encoded))
        for snapshot in self._learner.checkpoint.newer_than(version):
            if snapshot.adaptation and snapshot.adaptation.steps:
                self._learner_free_s += self._timing.step_s
            self._reply(snapshot)
        if costs_credit(message):
            self._reply(Credit(1))

    def receive(self) -> Iterator[Snapshot]:
        while self._coming and self._coming[0][0] <= self._clock.now_s:
            _, size, message = self._coming.popleft()
            self.traffic.bytes_down += size
            match message:
                case Welcome(uploads) | Credit(uploads):
                    self._credit += uploads
                case Snapshot():
                    yield message

    def _reply(self, message: Down) -> None:
        encoded = self._wire.encode_down(message)
        size = size_bytes(encoded)
        arrival_s = self._down.arrival_s(self._learner_free_s, size)
        self._coming.append((arrival_s, size, self._wire.decode_down(encoded)))
