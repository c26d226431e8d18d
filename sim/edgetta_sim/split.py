"""The real device and the real learner, in one process on a virtual clock."""

from dataclasses import asdict

import numpy as np

from edgetta_cloud.engine import Engine
from edgetta_cloud.learner import Learner
from edgetta_edge.device import Device
from edgetta_edge.port import Offline, Port
from edgetta_edge.records import Settings
from edgetta_shared.bundle import Bundle
from edgetta_sim.arms import Timing
from edgetta_sim.progress import progress
from edgetta_sim.stream import Stream
from edgetta_sim.trace import Trace
from edgetta_sim.virtual import Clock, VirtualLink, VirtualWorker


def run_split(
    name: str,
    stream: Stream,
    bundle: Bundle,
    settings: Settings,
    engine: Engine | None,
    timing: Timing,
    seed: int,
) -> Trace:
    """Without an engine there is no server."""
    clock = Clock()
    worker = VirtualWorker(clock, timing)
    port: Port = Offline()
    if engine:
        port = VirtualLink(
            clock, timing, bundle, Learner(engine, name, np.random.default_rng(seed))
        )
    device = Device(bundle, settings, port, worker)
    trace = Trace(name)
    for index, image in enumerate(progress(stream, name)):
        clock.now_s = index / timing.fps
        worker.tick()
        answer = device.predict(bundle.manifest.preprocessing.frame(image))
        trace.add(answer.class_index, answer.entropy, device.diagnostics())
    trace.totals = asdict(device.summary())
    return trace
