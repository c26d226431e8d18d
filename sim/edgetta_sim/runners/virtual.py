"""A device's worker, a server and the link between them, on a virtual clock.

The work is real, and only its duration is assumed.
"""

import heapq
import itertools
import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from pathlib import Path
from typing import Any

from edgetta_cloud.hosting.core import TIDY_EVERY_S, Core
from edgetta_cloud.hosting.limits import Limits
from edgetta_cloud.hosting.session import Session
from edgetta_cloud.hosting.work import Job as ServerJob
from edgetta_cloud.learning.engine import Engine
from edgetta_edge.adaptation.jobs import Job
from edgetta_edge.link.flow_control import FlowControl
from edgetta_edge.link.interface import Outgoing
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.frames.preprocessing import Preprocessing
from edgetta_shared.protocol.messages import REPORT_EVERY_S, Hello, News, Report
from edgetta_shared.protocol.wire import Wire, size_bytes
from edgetta_sim.runners.arms import Timing


class Clock:
    def __init__(self) -> None:
        self.now_s = 0.0

    def __call__(self) -> float:
        return self.now_s


class VirtualWorker(Executor):
    """Runs each job at once, and shows its result when its virtual time is up."""

    def __init__(self, clock: Clock, timing: Timing, size: Preprocessing) -> None:
        self._clock = clock
        # A review's job builds a session, and passes 16 large frames or 32 small ones through it.
        share = min(1, 2 * size.height * size.width / 224**2)
        review_s = timing.build_s + share * (timing.review_s - timing.build_s)
        self._costs_s = {"review": review_s, "build": timing.build_s, "release": 0.0}
        self._running: deque[tuple[float, Callable[[], None]]] = deque()

    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        start_s = self._running[-1][0] if self._running else self._clock.now_s
        if not isinstance(fn, Job):
            raise TypeError(f"the virtual clock has no price for {fn!r}")
        cost_s = self._costs_s[fn.kind]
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


class VirtualServer:
    """The server's real core, with one learning thread, for any number of virtual devices."""

    def __init__(
        self, engine: Engine, timing: Timing, seed: int, limits: Limits | None = None
    ) -> None:
        self.clock, self.timing, self.bundle = Clock(), timing, engine.bundle
        self.state = Path(tempfile.mkdtemp(prefix="edgetta-"))
        weakref.finalize(self, shutil.rmtree, self.state)
        self.now_s = 0.0
        """The time of the event being handled, which may be a little behind the clock."""
        self.core = Core([engine], self.state, limits or Limits(), clock=self.clock, seed=seed)
        self.links: list[VirtualLink] = []
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._tickets, self._is_busy = itertools.count(), False
        self._tidy()

    def at(self, time_s: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._events, (time_s, next(self._tickets), action))

    def catch_up(self) -> None:
        while self._events and self._events[0][0] <= self.clock.now_s:
            self.now_s, _, action = heapq.heappop(self._events)
            action()
            for link in self.links:
                link.send_replies()
            if not self._is_busy and (jobs := self.core.work.take()):
                for job in jobs:
                    job.run()
                self._is_busy, cost_s = True, self.timing.step_s * sum(job.steps for job in jobs)
                self.at(self.now_s + cost_s, partial(self._finish, jobs))

    def _finish(self, jobs: list[ServerJob[Any]]) -> None:
        self._is_busy = False
        self.core.finish(jobs)

    def _tidy(self) -> None:
        self.core.tidy()
        self.at(self.now_s + TIDY_EVERY_S, self._tidy)


class VirtualLink:
    """A device's port. Every message goes through protobuf, as on a real link."""

    def __init__(self, server: VirtualServer, flow: FlowControl) -> None:
        self._server, self._flow, self._wire = server, flow, Wire(server.bundle)
        self.traffic, self.has_credit = flow.traffic, flow.has_credit
        self._up, self._down = _Lane(server.timing), _Lane(server.timing)
        self._session: Session | None = None
        self._sent_bytes, self._report_s = 0, 0.0

    def open(self, hello: Callable[[], Hello], report: Callable[[], Report]) -> None:
        self._report = report
        self._server.links.append(self)
        self._flow.begin(hello)

    def send(self, message: Outgoing) -> None:
        self._flow.send(message)
        self._carry()

    def receive(self) -> Iterator[News]:
        self._server.catch_up()
        if self._flow.welcomed and (now_s := self._server.clock.now_s) >= self._report_s:
            self._report_s = now_s + REPORT_EVERY_S
            self._flow.send(self._report())
        self._carry()
        return self._flow.receive()

    def send_replies(self) -> None:
        """Carry the server's replies to the device. An error that would end a stream is raised."""
        if not self._session:
            return
        server, sent_bytes, self._sent_bytes = self._server, self._sent_bytes, 0
        for down in map(
            self._wire.encode_down, server.core.replies(self._session, sent_bytes) or ()
        ):
            self._sent_bytes += (size := size_bytes(down))
            server.at(self._down.arrival_s(server.now_s, size), partial(self._flow.take, down))

    def _carry(self) -> None:
        server = self._server
        while up := self._flow.next_up():
            arrival_s = self._up.arrival_s(server.clock.now_s, size_bytes(up))
            server.at(arrival_s, partial(self._arrive, up))

    def _arrive(self, up: pb.Up) -> None:
        core, message = self._server.core, self._wire.decode_up(up)
        if self._session:
            core.receive(self._session, message, size_bytes(up))
        elif isinstance(message, Hello):
            self._session = core.open(message)
