"""Long runs of faults on real processes: `kill -9` at random, and then constant reconnects."""

import random
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from edgetta_cloud.prepare.prepare import prepare
from edgetta_sim import digits
from edgetta_sim.faults.harness import FPS, RESUME_S, BrokenPromiseError, Harness, write_frames
from edgetta_sim.streams.scenarios import one_shift

_READINGS = 10
_MOST_GROWTH = 1.1
_SPARE_HANDLES = 8
_MOST_ROUND_S = 30


@dataclass(frozen=True)
class Usage:
    memory_mb: list[int]
    handles: list[int]


@dataclass(frozen=True)
class SoakReport:
    kills: int
    slowest_resume_s: float
    reconnects: int
    versions: int
    server: Usage
    device: Usage


def kill_at_random(
    harness: Harness, rounds: int, rng: random.Random, resume_s: float = RESUME_S
) -> float:
    """Kill each side in turn. Return the longest that adaptation took to resume."""
    slowest_s = 0.0
    for round_ in range(rounds):
        time.sleep(rng.uniform(0, 1))
        if round_ % 2:
            harness.kill_device()
            harness.start_device(harness.device.version)
        else:
            harness.kill_server()
            harness.start_server()
        slowest_s = max(slowest_s, harness.resumes(resume_s))
    return slowest_s


def run_soak(rounds: int, minutes: float, seed: int) -> SoakReport:
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory(prefix="edgetta-") as scratch:
        model_options, folder = digits.train(Path(scratch))
        bundle = prepare(model_options, Path(scratch, "bundle"))
        images = [image for image, _ in one_shift(bundle, folder, "impulse_noise", seed=seed)]
        count = int(FPS * (60 * minutes + 4 * _MOST_ROUND_S))
        frames = write_frames(Path(scratch, "frames"), images, count)
        with Harness(bundle, frames, Path(scratch)) as harness:
            slowest_s = kill_at_random(harness, rounds, rng)
            reconnects, server, device = _reconnect(harness, 60 * minutes, rng)
            harness.resumes()
            versions = harness.device.version
    return SoakReport(rounds, round(slowest_s, 2), reconnects, versions, server, device)


def _reconnect(harness: Harness, duration_s: float, rng: random.Random) -> tuple[int, Usage, Usage]:
    sides = {
        "server": (psutil.Process(harness.server.pid), Usage([], [])),
        "device": (psutil.Process(harness.device.process.pid), Usage([], [])),
    }
    start_s, joined = time.monotonic(), harness.relay.connections
    for reading in range(1, _READINGS + 1 if duration_s else 0):
        while time.monotonic() - start_s < duration_s * reading / _READINGS:
            time.sleep(rng.uniform(0.5, 3))
            harness.relay.cut()
            harness.device.wait_for_frames(1)
        for process, usage in sides.values():
            usage.memory_mb.append(process.memory_info().rss // 10**6)
            usage.handles.append(process.num_fds())
    for name, (_, usage) in sides.items():
        # The first readings are of buffers that are still filling.
        memory, handles = usage.memory_mb[2:], usage.handles[2:]
        if memory and (
            memory[-1] > _MOST_GROWTH * memory[0] or handles[-1] > handles[0] + _SPARE_HANDLES
        ):
            raise BrokenPromiseError(f"the {name} keeps growing: {usage}")
    return harness.relay.connections - joined, sides["server"][1], sides["device"][1]
