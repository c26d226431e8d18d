"""What a load's devices see, and the whole devices among them, whose accuracy is scored."""

import itertools
import threading
from dataclasses import dataclass
from pathlib import Path

from edgetta_cloud.data.sampling import sample_frames
from edgetta_edge.sources.base import paced
from edgetta_shared.frames.images import list_images
from edgetta_shared.frames.pictures import random_pictures
from edgetta_shared.frames.preprocessing import Frame
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.runtime import AnswerModel, Runtime
from edgetta_shared.protocol.transport import Endpoint
from edgetta_sim.streams.jpeg import jpeg

_STUB_FRAMES, _WHOLE_FRAMES = 256, 1000
_FPS = 30.0


@dataclass(frozen=True)
class Scored:
    frames: int
    frozen_accuracy: float
    accuracy: float


def stub_frames(bundle: Bundle, folder: Path | None) -> list[Frame]:
    preprocessing = bundle.manifest.preprocessing
    if folder:
        pictures = sample_frames(preprocessing, list_images(folder), _STUB_FRAMES)[0]
    else:
        pictures = random_pictures(_STUB_FRAMES, preprocessing.height, preprocessing.width)
    return [preprocessing.frame(jpeg(pixels)) for pixels in pictures]


def whole_frames(bundle: Bundle, folder: Path, corruption: str) -> list[tuple[bytes, int, bool]]:
    """Each JPEG, its label, and whether the frozen model gets it right."""
    from edgetta_sim.streams.scenarios import one_shift

    preprocessing, frozen = bundle.manifest.preprocessing, AnswerModel(bundle, Runtime())
    return [
        (image, label, bool(frozen.logits(preprocessing.frame(image).pixels).argmax() == label))
        for image, label in one_shift(bundle, folder, corruption, _WHOLE_FRAMES)
    ]


def run_whole(
    endpoint: Endpoint,
    bundle: Bundle,
    name: str,
    frames: list[tuple[bytes, int, bool]],
    stop: threading.Event,
) -> Scored:
    count = right = frozen = 0
    from edgetta_sim.runners.processes import scratch_client

    options = {"server": endpoint.address, "device_id": name, "insecure": endpoint.insecure}
    with scratch_client(bundle, **options) as client:
        for image, label, frozen_is_right in paced(itertools.cycle(frames), _FPS):
            right += client.predict(image).class_index == label
            count, frozen = count + 1, frozen + frozen_is_right
            if stop.is_set():
                break
    return Scored(count, round(100 * frozen / count, 1), round(100 * right / count, 1))
