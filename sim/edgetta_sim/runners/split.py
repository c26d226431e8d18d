"""The real device and the real learner, in one process on a virtual clock."""

from collections.abc import Iterable
from dataclasses import asdict, replace

import numpy as np

from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.learning.learner import Learner
from edgetta_edge.device import Device
from edgetta_edge.link.interface import Offline, Port
from edgetta_edge.results import Answer
from edgetta_edge.settings import Settings
from edgetta_shared.model.bundle import Bundle
from edgetta_sim.runners.arms import Timing
from edgetta_sim.runners.trace import Trace
from edgetta_sim.runners.virtual import Clock, VirtualLink, VirtualWorker


class VirtualDevice:
    """A learner is reached over a virtual link."""

    def __init__(
        self,
        name: str,
        bundle: Bundle,
        settings: Settings,
        server: Learner | Port | None,
        timing: Timing,
    ) -> None:
        self._preprocessing, self._timing = bundle.manifest.preprocessing, timing
        self._clock = Clock()
        self._worker = VirtualWorker(self._clock, timing)
        if isinstance(server, Learner):
            server = VirtualLink(self._clock, timing, bundle, server, settings, name)
        self.device = Device(bundle, settings, server or Offline(), self._worker)
        self._trace = Trace(name)

    def show(self, image: bytes) -> Answer:
        self._worker.tick()
        answer = self.device.predict(self._preprocessing.frame(image))
        self._trace.add(answer.class_index, answer.entropy, self.device.diagnostics())
        self._clock.now_s += 1 / self._timing.fps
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
    learner = Learner(engine, name, np.random.default_rng(seed)) if engine else None
    device = VirtualDevice("device", bundle, settings, learner, timing)
    for image in images:
        device.show(image)
    return replace(device.trace(), name=name)
