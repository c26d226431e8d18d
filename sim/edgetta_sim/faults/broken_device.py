"""A device that skips its own checks, on the virtual clock."""

import numpy as np

from edgetta_edge.link.flow_control import FlowControl
from edgetta_shared.protocol.messages import Alarm, Hello, Report, Sample, Snapshot
from edgetta_shared.signals.condition import Condition
from edgetta_shared.signals.pixel_measures import pixel_measures
from edgetta_sim.runners.split import GROUP
from edgetta_sim.runners.virtual import VirtualLink, VirtualServer
from edgetta_sim.streams.jpeg import jpeg


class BrokenDevice:
    """Once its group has learned something, it sends noise under any condition, and alarms."""

    def __init__(self, server: VirtualServer, rng: np.random.Generator) -> None:
        self._size, self._rng = server.bundle.manifest.preprocessing, rng
        self._link = VirtualLink(server, FlowControl(server.bundle))
        self._link.open(lambda: Hello(server.bundle.fingerprint, "broken", GROUP), Report)
        self._generation = 0
        self._peers: Condition | None = None

    def send_rubbish(self) -> None:
        size, rng = self._size, self._rng
        for news in self._link.receive():
            self._generation = news.generation
            if isinstance(news, Snapshot) and news.adaptation:
                self._peers = self._peers or news.adaptation.condition
        if self._peers is None:
            return
        noise = jpeg(rng.integers(0, 256, (size.height, size.width, 3), np.uint8))
        own = Condition.of(pixel_measures(size.sample_pixels(noise))[None].repeat(64, axis=0))
        self._link.send(
            Sample(self._generation, self._peers if rng.random() < 0.75 else own, noise)
        )
        if rng.random() < 0.05:
            self._link.send(Alarm(self._generation, "rubbish"))
