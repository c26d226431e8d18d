"""The adapting device, beside a plain loop: Pillow, and the frozen graph on ONNX Runtime."""

import io
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from edgetta_edge import Client
from edgetta_shared.bundle import Bundle
from edgetta_shared.images import list_images
from edgetta_shared.runtime import AnswerModel, Runtime
from edgetta_sim.corruptions import Corruption
from edgetta_sim.jpeg import jpeg
from edgetta_sim.processes import serving
from edgetta_sim.progress import progress

_DISTINCT_FRAMES = 300


def bench_edge(bundle: Bundle, folder: Path, frames: int) -> dict[str, float]:
    preprocessing, fog = bundle.manifest.preprocessing, Corruption("fog", 5)
    paths = list_images(folder)
    order = np.random.default_rng(0).permutation(len(paths))[:_DISTINCT_FRAMES]
    foggy = [fog.apply(preprocessing.frame(paths[index]).pixels, index) for index in order]
    frozen, size = AnswerModel(bundle, Runtime()), (preprocessing.width, preprocessing.height)

    def plain(data: bytes) -> object:
        image = Image.open(io.BytesIO(data)).convert("RGB").resize(size, Image.Resampling.BILINEAR)
        return frozen.logits(np.asarray(image)).argmax()

    figures: dict[str, float] = {}
    # One thread for the server, so that the device has a core to itself.
    with serving(bundle.folder, ["--threads", 1], bundle.folder.parent / "server.log") as address:
        for name, shape in (("small", size), ("1080p", (1920, 1080))):
            distinct = [jpeg(np.asarray(Image.fromarray(each).resize(shape))) for each in foggy]
            stream = [distinct[index % len(distinct)] for index in range(frames)]
            baseline = _times_ms(plain, stream, f"{name}, plain")
            with Client(server=address) as client:
                ours = _times_ms(client.predict, stream, f"{name}, adapting")
            figures |= {
                f"{name}_frames_per_s": 1000 / ours.mean(),
                f"{name}_baseline_frames_per_s": 1000 / baseline.mean(),
                f"{name}_ratio": baseline.mean() / ours.mean(),
                f"{name}_p50_ms": np.percentile(ours, 50),
                f"{name}_p99_ms": np.percentile(ours, 99),
                f"{name}_updates_applied": client.summary().updates_applied,
            }
    return figures


def _times_ms(answer: Callable[[bytes], object], stream: Sequence[bytes], what: str) -> np.ndarray:
    times_ms = []
    for data in progress(stream, what):
        start = time.perf_counter()
        answer(data)
        times_ms.append(1000 * (time.perf_counter() - start))
    return np.array(times_ms)
