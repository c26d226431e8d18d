"""The real device and the real server, in one process on a virtual clock."""

from collections.abc import Iterable
from dataclasses import asdict, replace

from edgetta_cloud.learning.engine import Engine
from edgetta_edge.device import Device
from edgetta_edge.link.byte_budget import ByteBudget
from edgetta_edge.link.flow_control import FlowControl
from edgetta_edge.link.interface import Offline, Port
from edgetta_edge.results import Answer
from edgetta_edge.settings import Settings
from edgetta_shared.model.bundle import Bundle
from edgetta_sim.runners.arms import Timing
from edgetta_sim.runners.trace import Trace
from edgetta_sim.runners.virtual import Clock, VirtualLink, VirtualServer, VirtualWorker

GROUP = "group"


class VirtualDevice:
    """The devices of one server share its clock, and each sees its own frames at the full rate."""

    def __init__(
        self,
        name: str,
        bundle: Bundle,
        settings: Settings,
        server: VirtualServer | Port | None,
        timing: Timing,
    ) -> None:
        self._preprocessing, self._timing = bundle.manifest.preprocessing, timing
        self._clock, self._due_s = Clock(), 0.0
        if isinstance(server, VirtualServer):
            clock = self._clock = server.clock
            budget = ByteBudget(settings.max_kbps, settings.max_daily_mb, None, clock, clock)
            server = VirtualLink(server, FlowControl(bundle, budget))
        self._worker = VirtualWorker(self._clock, timing, self._preprocessing)
        device = self.device = Device(bundle, settings, server or Offline(), self._worker)
        if isinstance(server, VirtualLink):
            hello = device.membership.versions.hello(bundle.fingerprint, name, GROUP)
            server.open(lambda: hello, device.report)
        self._trace = Trace(name)

    def show(self, image: bytes, camera: str = "") -> Answer:
        self._clock.now_s = max(self._clock.now_s, self._due_s)
        self._due_s = self._clock.now_s + 1 / self._timing.fps
        self._worker.tick()
        answer = self.device.predict(self._preprocessing.frame(image), camera)
        self._trace.add(answer.class_index, answer.entropy, self.device.diagnostics())
        return answer

    def trace(self) -> Trace:
        self._trace.totals = asdict(self.device.summary())
        return self._trace


def run_split(
    name: str,
    images: Iterable[bytes],
    bundle: Bundle,
    settings: Settings,
    engine: Engine | None,
    timing: Timing,
    seed: int,
) -> Trace:
    server = VirtualServer(engine, timing, seed) if engine else None
    device = VirtualDevice("device", bundle, settings, server, timing)
    for image in images:
        device.show(image)
    return replace(device.trace(), name=name)
