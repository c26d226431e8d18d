"""The adapting device, beside the plain loop that people write: Pillow and ONNX Runtime."""

import io
import itertools
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
from PIL import Image

from edgetta_cloud.data.sampling import sample_frames
from edgetta_cloud.prepare.export import plain_onnx
from edgetta_edge import Settings
from edgetta_edge.precision import choose_runtime
from edgetta_shared.frames.images import list_images
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.runtime import CPU, AnswerModel, Runtime
from edgetta_sim.faults.harness import write_frames
from edgetta_sim.runners.processes import running, scratch_client, started_server
from edgetta_sim.streams.corruptions import Corruption
from edgetta_sim.streams.jpeg import jpeg

Loop = Callable[[bytes], object]

_DISTINCT_FRAMES = 200
_BASELINE_FRAMES = 100
_SETTLING_FRAMES = 400
_BLOCK_FRAMES = 20
_SERVER_NICENESS = 10


def bench_edge(bundle: Bundle, folder: Path, frames: int, updates: int) -> dict[str, float]:
    preprocessing, fog, scratch = (
        bundle.manifest.preprocessing,
        Corruption("fog", 5),
        bundle.folder.parent,
    )
    clean, _ = sample_frames(preprocessing, list_images(folder), _DISTINCT_FRAMES)
    foggy = [Image.fromarray(fog.apply(pixels, index)) for index, pixels in enumerate(clean)]
    runtime, plain = choose_runtime(bundle, Settings()), _plain_loop(bundle)
    figures = {"int8": float(runtime.int8)}
    for name, size in (("small", foggy[0].size), ("1080p", (1920, 1080))):
        distinct = [jpeg(np.asarray(each.resize(size))) for each in foggy]
        stream = list(itertools.islice(itertools.cycle(distinct), frames))
        baseline = [_times_s(plain, distinct[:_BASELINE_FRAMES])]
        with (
            _server(bundle) as address,
            scratch_client(bundle, server=address) as client,
        ):
            ours = _times_s(client.predict, stream)
        with _server(bundle) as address:
            by_command = _command(bundle, address, write_frames(scratch / name, distinct, frames))
        baseline.append(_times_s(plain, distinct[:_BASELINE_FRAMES]))
        plain_s = float(np.mean(baseline))
        found = {
            "baseline_frames_per_s": 1 / plain_s,
            "frames_per_s": 1 / ours.mean(),
            "ratio": plain_s / ours.mean(),
            "p50_ms": 1000 * np.median(ours),
            "p99_ms": 1000 * np.percentile(ours, 99),
            "updates_applied": client.summary().updates_applied,
            **by_command,
            "command_ratio": by_command["command_frames_per_s"] * plain_s,
        }
        figures |= {f"{name}_{key}": value for key, value in found.items()}
    settled = _settled(
        bundle, runtime, list(map(jpeg, clean)), [jpeg(np.asarray(each)) for each in foggy]
    )
    return figures | settled | _growth(bundle, runtime, updates)


@contextmanager
def _server(bundle: Bundle) -> Iterator[str]:
    """A server with one thread and a low priority, so that it disturbs the device little."""
    log = bundle.folder.parent / "server.log"
    with started_server(bundle.folder, ["--threads", 1], log) as (process, address):
        for thread in psutil.Process(process.pid).threads():
            os.setpriority(os.PRIO_PROCESS, thread.id, _SERVER_NICENESS)
        yield address


def _plain_loop(bundle: Bundle) -> Loop:
    size = bundle.manifest.preprocessing
    mean, std = np.array(size.mean, np.float32), np.array(size.std, np.float32)
    session = onnxruntime.InferenceSession(plain_onnx(bundle, None), Runtime().options(), [CPU])

    def answer(data: bytes) -> object:
        image = Image.open(io.BytesIO(data)).convert("RGB")
        pixels = np.asarray(image.resize((size.width, size.height), Image.Resampling.BILINEAR))
        inputs = ((pixels.astype(np.float32) / 255 - mean) / std).transpose(2, 0, 1)[None]
        return session.run(None, {"input": inputs})[0].argmax()

    return answer


def _command(bundle: Bundle, address: str, folder: Path) -> dict[str, float]:
    arguments = ["run", "--source", folder, "--server", address, "--bundle", bundle.folder]
    start_s, times_s, peak_kb = time.perf_counter(), [], 0
    with running("edgetta_edge", arguments, folder.with_suffix(".log")) as device:
        assert device.stdout
        status = Path(f"/proc/{device.pid}/status")
        for line in device.stdout:
            times_s.append(time.perf_counter() - start_s)
            if json.loads(line)["frame"] % _BLOCK_FRAMES == 0 and status.exists():
                _, found, rest = status.read_text().partition("VmHWM:")
                peak_kb = int(rest.split()[0]) if found else peak_kb
    return {
        "command_frames_per_s": (len(times_s) - 1) / (times_s[-1] - times_s[0]),
        "command_first_answer_s": times_s[0],
        "command_peak_mb": peak_kb * 1024 / 1e6,
    }


def _settled(
    bundle: Bundle, runtime: Runtime, clean: Sequence[bytes], foggy: Sequence[bytes]
) -> dict[str, float]:
    """A settled device's time beside a bare loop's, and what a server that is down adds to it."""
    model = AnswerModel(bundle, runtime)

    def bare(data: bytes) -> object:
        return model.logits(np.asarray(Image.open(io.BytesIO(data)))).argmax()

    figures = {}
    for name, images in (("clean", clean), ("fog", foggy)):
        with (
            scratch_client(bundle) as alone,
            scratch_client(bundle, server="127.0.0.1:1") as cut_off,
        ):
            loops = bare, alone.predict, cut_off.predict
            for loop in loops[1:]:
                _times_s(loop, list(itertools.islice(itertools.cycle(images), _SETTLING_FRAMES)))
            # The loops alternate, so that changes in the machine's speed affect them all alike.
            starts = 2 * list(range(0, len(images), _BLOCK_FRAMES))
            blocks = []
            for turn, at in enumerate(starts):
                order = (0, 1, 2) if turn % 2 else (0, 2, 1)
                times = {n: _times_s(loops[n], images[at : at + _BLOCK_FRAMES]) for n in order}
                blocks.append([times[n] for n in range(len(loops))])
        bare_s, alone_s, cut_off_s = map(np.concatenate, zip(*blocks, strict=True))
        figures[f"settled_{name}_over_bare"] = alone_s.mean() / bare_s.mean()
        p99s = np.percentile([cut_off_s, alone_s], 99, axis=1)
        figures[f"settled_{name}_p99_server_down_over_none"] = p99s[0] / p99s[1]
    return figures


def _growth(bundle: Bundle, runtime: Runtime, updates: int) -> dict[str, float]:
    """Memory over many updates, each built while the last still stands, as on a device."""
    size, readings = bundle.manifest.preprocessing, []
    pixels = np.zeros((size.height, size.width, 3), np.uint8)
    for update in range(updates):
        model = AnswerModel(bundle, runtime, bundle.source_theta * (1 + update * 1e-5))
        model.logits(pixels)
        readings.append(psutil.Process().memory_info().rss / 1e6)
    tenth = max(1, updates // 10)
    return {"growth_over_updates_mb": max(readings[-tenth:]) - max(readings[:tenth])}


def _times_s(answer: Loop, stream: Sequence[bytes]) -> np.ndarray:
    times_s = []
    for data in stream:
        start = time.perf_counter()
        answer(data)
        times_s.append(time.perf_counter() - start)
    return np.array(times_s)
