"""Load on a running server, from many stub devices and a few whole ones."""

import asyncio
import contextlib
import random
import secrets
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from edgetta_cloud.cli.control import ask
from edgetta_cloud.frontend.open_files import allow_many_sockets
from edgetta_cloud.hosting.status import Status
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.preprocessing import Frame
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.protocol.fetch import fetch_bundle
from edgetta_shared.protocol.transport import Endpoint
from edgetta_shared.signals.condition import Condition
from edgetta_shared.signals.pixel_measures import pixel_measures
from edgetta_sim.load.load_frames import Scored, run_whole, stub_frames, whole_frames
from edgetta_sim.load.stub_device import StubDevice

_TICK_S = 0.02
_CONNECT_TIMEOUT_S = 60.0
_STATUS_READINGS = 10
_MOST_DOUBLINGS = 12
_SATURATED_SHARE = 0.9


@dataclass(frozen=True, kw_only=True)
class Load:
    endpoint: Endpoint
    devices: int
    groups: int
    samples_per_s: float
    """Offered by each device."""
    duration_s: float
    images: Path | None = None
    whole_devices: int = 0
    corruption: str = "fog"
    ramp: bool = False
    """Double the offered load, stage by stage, until the server falls behind."""


@dataclass(frozen=True)
class Stage:
    offered_per_s: float
    samples_per_s: float
    """Taken in by the learners."""
    samples_sent: int
    samples_held_back: int
    """Dropped on the device, for want of credit."""
    snapshots: int
    snapshot_wait_p50_s: float | None
    """From a device's first upload after a snapshot, to its next snapshot."""
    snapshot_wait_p99_s: float | None
    fairness: float
    """Jain's index of the groups' samples taken in for each device: 1 if all have the same."""
    starved_groups: int
    bytes_up: int
    bytes_down: int
    server_memory_mb: list[int]
    """At even times through the stage."""
    status_worst_s: float


@dataclass(frozen=True)
class LoadReport:
    devices: int
    devices_connected: int
    connect_s: float
    devices_updated: int
    streams_lost: int
    longest_outage_s: float
    """From the first stream lost, until all were back."""
    saturates_at_per_s: float | None
    """The most samples taken in a second, if the server fell behind what was offered."""
    stages: list[Stage]
    whole_devices: list[Scored]


def run_load(load: Load) -> LoadReport:
    allow_many_sockets()
    # Names of its own, so that the load never teaches a real group.
    prefix, stop = f"load-{secrets.token_hex(3)}", threading.Event()
    with (
        tempfile.TemporaryDirectory(prefix="edgetta-") as scratch,
        ThreadPoolExecutor(max(load.whole_devices, 1)) as threads,
    ):
        bundle = fetch_bundle(load.endpoint, Path(scratch))
        frames, shown = stub_frames(bundle, load.images), []
        if load.whole_devices:
            if load.images is None:
                raise EdgettaError("--whole-devices needs --images")
            shown = whole_frames(bundle, load.images, load.corruption)
        whole = [
            threads.submit(run_whole, load.endpoint, bundle, f"{prefix}-whole{index}", shown, stop)
            for index in range(load.whole_devices)
        ]
        try:
            report = asyncio.run(_Fleet(load, bundle, prefix, frames).run())
        finally:
            stop.set()
            threads.shutdown()
            _forget_groups(load.endpoint, prefix)
        return replace(report, whole_devices=[each.result() for each in whole])


def _forget_groups(endpoint: Endpoint, prefix: str) -> None:
    """Otherwise they would stay in the server's state, and count against its limit."""
    with contextlib.suppress(EdgettaError):  # the server may have gone
        for group in msgspec.json.decode(ask(endpoint, "status").json, type=Status).groups:
            if group.name.startswith(prefix):
                ask(endpoint, "forget", group.name)


class _Fleet:
    def __init__(self, load: Load, bundle: Bundle, prefix: str, frames: Sequence[Frame]) -> None:
        self._load, self._frames = load, frames
        self._condition = Condition.of(np.array([pixel_measures(frame.pixels) for frame in frames]))
        self._devices = [
            StubDevice(
                load.endpoint, bundle, f"{prefix}-{index}", f"{prefix}-g{index % load.groups}"
            )
            for index in range(load.devices)
        ]
        self._whole_s, self._longest_outage_s = 0.0, 0.0

    async def run(self) -> LoadReport:
        devices, start_s = self._devices, time.monotonic()
        tasks = [asyncio.create_task(device.run()) for device in devices]
        try:
            while (
                self._connected() < len(devices) and time.monotonic() - start_s < _CONNECT_TIMEOUT_S
            ):
                await asyncio.sleep(_TICK_S)
            connected, self._whole_s = self._connected(), time.monotonic()
            if not connected:
                raise EdgettaError(f"{self._load.endpoint.address} let no device in")
            connect_s, stages, saturated = self._whole_s - start_s, [], False
            for doublings in range(_MOST_DOUBLINGS if self._load.ramp else 1):
                stages.append(stage := await self._stage(self._load.samples_per_s * 2**doublings))
                is_behind = stage.samples_per_s < _SATURATED_SHARE * stage.offered_per_s
                if is_behind:
                    saturated = not any(device.streams_lost for device in devices)  # or an outage
                    break
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return LoadReport(
            devices=len(devices),
            devices_connected=connected,
            connect_s=round(connect_s, 2),
            devices_updated=sum(device.snapshots > 0 for device in devices),
            streams_lost=sum(device.streams_lost for device in devices),
            longest_outage_s=round(self._longest_outage_s, 2),
            saturates_at_per_s=max(each.samples_per_s for each in stages) if saturated else None,
            stages=stages,
            whole_devices=[],
        )

    def _connected(self) -> int:
        return sum(device.connected for device in self._devices)

    async def _stage(self, samples_per_s: float) -> Stage:
        devices, duration_s, before = self._devices, self._load.duration_s, self._counts()
        for device in devices:
            device.waits_s.clear()
        _, readings = await asyncio.gather(self._offer(samples_per_s), self._read_status())
        counts = self._counts() - before
        _, sent, held_back, snapshots, bytes_up, bytes_down = counts.sum(axis=0).tolist()
        taken, sizes = Counter[str](), Counter(device.group for device in devices)
        for device, row in zip(devices, counts, strict=True):
            taken[device.group] += row[0]
        shares = np.array([taken[group] / size for group, size in sizes.items()])
        waits_s = [wait for device in devices for wait in device.waits_s]
        p50, p99 = np.percentile(waits_s, (50, 99)).round(3).tolist() if waits_s else (None, None)
        return Stage(
            offered_per_s=samples_per_s * len(devices),
            samples_per_s=round(int(counts[:, 0].sum()) / duration_s, 1),
            samples_sent=sent,
            samples_held_back=held_back,
            snapshots=snapshots,
            snapshot_wait_p50_s=p50,
            snapshot_wait_p99_s=p99,
            fairness=round(float(shares.mean() ** 2 / (np.square(shares).mean() + 1e-12)), 3),
            starved_groups=int((shares == 0).sum()),
            bytes_up=bytes_up,
            bytes_down=bytes_down,
            server_memory_mb=[memory_mb for memory_mb, _ in readings],
            status_worst_s=round(max((wait_s for _, wait_s in readings), default=0.0), 3),
        )

    def _counts(self) -> np.ndarray:
        rows = (
            (t.uploads_taken, t.uploaded_frames, d.held_back, d.snapshots, t.bytes_up, t.bytes_down)
            for d in self._devices
            for t in [d.flow.traffic]
        )
        return np.array(list(rows))

    async def _offer(self, samples_per_s: float) -> None:
        devices, rng = self._devices, random.Random(0)
        start_s, offered = time.monotonic(), 0
        while (elapsed_s := time.monotonic() - start_s) < self._load.duration_s:
            due = int(elapsed_s * samples_per_s * len(devices))
            # If this process falls behind, skip the offers that no credit could cover.
            for turn in range(max(offered, due - 32 * len(devices)), due):
                devices[turn % len(devices)].offer(rng.choice(self._frames), self._condition)
            offered = due
            if self._connected() == len(devices):
                self._whole_s = time.monotonic()
            else:
                self._longest_outage_s = max(
                    self._longest_outage_s, time.monotonic() - self._whole_s
                )
            await asyncio.sleep(_TICK_S)

    async def _read_status(self) -> list[tuple[int, float]]:
        """Readings of the server's memory, each with the time that `status` took."""

        def read() -> tuple[int, float]:
            asked_s, reply = time.monotonic(), ask(self._load.endpoint, "status")
            wait_s = time.monotonic() - asked_s
            return msgspec.json.decode(reply.json, type=Status).memory_bytes // 10**6, wait_s

        readings, start_s = [], time.monotonic()
        for index in range(_STATUS_READINGS):
            due_s = start_s + (index + 0.5) * self._load.duration_s / _STATUS_READINGS
            await asyncio.sleep(due_s - time.monotonic())
            with contextlib.suppress(EdgettaError):  # the server may be restarting
                readings.append(await asyncio.to_thread(read))
        return readings
