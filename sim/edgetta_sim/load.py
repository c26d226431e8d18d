"""Load on a running server, from light devices: the real link and real frames, but no model."""

import random
import secrets
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgetta_edge.fetch import fetch_bundle
from edgetta_edge.ledger import Ledger
from edgetta_edge.link import Link
from edgetta_edge.port import Selected
from edgetta_shared.bundle import Bundle
from edgetta_shared.condition import Condition, signature
from edgetta_shared.errors import EdgettaError
from edgetta_shared.images import list_images
from edgetta_shared.messages import Ack
from edgetta_shared.pictures import random_pictures
from edgetta_shared.preprocessing import Frame
from edgetta_sim.jpeg import jpeg

_FRAMES = 128
_TICK_S = 0.01
_CONNECT_TIMEOUT_S = 30.0


@dataclass(frozen=True, kw_only=True)
class Load:
    server: str
    devices: int
    groups: int
    samples_per_s: float
    """Offered by each device."""
    duration_s: float
    images: Path | None = None


@dataclass(frozen=True)
class LoadReport:
    devices: int
    devices_connected: int
    devices_updated: int
    duration_s: float
    samples_sent: int
    samples_per_s: float
    """Taken in by the learners, as the credit that came back shows."""
    samples_held_back: int
    """For want of credit. Above 0, the server is saturated."""
    snapshots: int
    snapshot_wait_p50_s: float | None
    """From a device's first upload after a snapshot, to its next snapshot."""
    snapshot_wait_p99_s: float | None
    bytes_up: int
    bytes_down: int


class _LightDevice:
    def __init__(self, server: str, bundle: Bundle, name: str, group: str) -> None:
        self.ledger = Ledger()
        self.held_back = self.snapshots = 0
        self.waits_s: list[float] = []
        self._waiting_since: float | None = None
        self.link = Link(server, bundle)
        self.link.open(lambda: self.ledger.hello(bundle.fingerprint, name, group))

    def offer(self, frame: Frame, condition: Condition) -> None:
        if self.link.has_credit():
            self.link.send(Selected(self.ledger.generation, condition, frame))
            self._waiting_since = self._waiting_since or time.monotonic()
        else:
            self.held_back += 1

    def poll(self) -> None:
        for snapshot in self.link.receive():
            self.link.send(Ack(snapshot.version))
            self.ledger = self.ledger.accepting(snapshot)
            self.snapshots += 1
            if self._waiting_since:
                self.waits_s.append(time.monotonic() - self._waiting_since)
            self._waiting_since = None


def run_load(load: Load) -> LoadReport:
    with tempfile.TemporaryDirectory(prefix="edgetta-") as scratch:
        bundle = fetch_bundle(load.server, Path(scratch, "bundle"))
    frames = _frames(bundle, load.images)
    # Names of its own, so that the load never teaches a real group.
    prefix = f"load-{secrets.token_hex(3)}"
    devices = [
        _LightDevice(load.server, bundle, f"{prefix}-{index}", f"{prefix}-g{index % load.groups}")
        for index in range(load.devices)
    ]
    try:
        deadline = time.monotonic() + _CONNECT_TIMEOUT_S
        while not all(each.link.has_credit() for each in devices) and time.monotonic() < deadline:
            time.sleep(_TICK_S)
        connected = sum(device.link.has_credit() for device in devices)
        if not connected:
            raise EdgettaError(f"{load.server} let no device in")
        _drive(devices, frames, load)
        return _report(devices, connected, load)
    finally:
        with ThreadPoolExecutor(len(devices)) as closers:
            closers.map(Link.close, [device.link for device in devices])


def _frames(bundle: Bundle, folder: Path | None) -> list[Frame]:
    preprocessing = bundle.manifest.preprocessing
    if folder:
        paths = list_images(folder)
        picks = np.random.default_rng(0).permutation(len(paths))[:_FRAMES]
        pictures = [preprocessing.frame(paths[index]).pixels for index in picks]
    else:
        pictures = list(random_pictures(_FRAMES, preprocessing.height, preprocessing.width))
    return [Frame(pixels, jpeg(pixels)) for pixels in pictures]


def _drive(devices: Sequence[_LightDevice], frames: Sequence[Frame], load: Load) -> None:
    condition = Condition.of(np.array([signature(frame.pixels) for frame in frames]))
    rng = random.Random(0)
    start, offered = time.monotonic(), 0
    while (elapsed_s := time.monotonic() - start) < load.duration_s:
        due = int(elapsed_s * load.samples_per_s * len(devices))
        for turn in range(offered, due):
            devices[turn % len(devices)].offer(rng.choice(frames), condition)
        offered = due
        for device in devices:
            device.poll()
        time.sleep(_TICK_S)


def _report(devices: Sequence[_LightDevice], connected: int, load: Load) -> LoadReport:
    waits_s = [wait for device in devices for wait in device.waits_s]
    p50, p99 = np.percentile(waits_s, (50, 99)).round(3).tolist() if waits_s else (None, None)
    traffic = [device.link.traffic for device in devices]
    return LoadReport(
        devices=len(devices),
        devices_connected=connected,
        devices_updated=sum(device.snapshots > 0 for device in devices),
        duration_s=load.duration_s,
        samples_sent=sum(each.uploaded_frames for each in traffic),
        samples_per_s=round(sum(each.uploads_taken for each in traffic) / load.duration_s, 1),
        samples_held_back=sum(device.held_back for device in devices),
        snapshots=sum(device.snapshots for device in devices),
        snapshot_wait_p50_s=p50,
        snapshot_wait_p99_s=p99,
        bytes_up=sum(each.bytes_up for each in traffic),
        bytes_down=sum(each.bytes_down for each in traffic),
    )
