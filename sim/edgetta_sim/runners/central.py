"""A method as its paper runs it: one machine answers every batch, and then learns from it."""

from itertools import batched

import numpy as np

from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.methods.base import State
from edgetta_cloud.methods.losses import entropy
from edgetta_edge.results import Diagnostics
from edgetta_sim.progress import progress
from edgetta_sim.runners.trace import Trace
from edgetta_sim.streams.stream import Stream

BATCH_FRAMES = 64


def run_central(name: str, stream: Stream, engine: Engine, seed: int) -> Trace:
    network, method = engine.network, engine.method
    preprocessing = engine.bundle.manifest.preprocessing
    rng = np.random.default_rng(seed)
    state = State.at(network.source_theta)
    trace = Trace(name)
    pixels: list[np.ndarray] = []
    sent_bytes = resets = 0
    for images in batched(progress(stream, name), BATCH_FRAMES, strict=False):
        # A short last batch is filled up with the frames before it, to have sound statistics.
        pixels = [*pixels, *(preprocessing.frame(image).pixels for image in images)][-BATCH_FRAMES:]
        batch = engine.annotate(network.tensor(np.stack(pixels)))
        step = method.step(state, batch, rng)
        change, gate = (state.theta - network.source_theta).norm().item(), batch.gate()
        answers = method.answer(step).argmax(1)[-len(images) :].tolist()
        entropies = entropy(step.output.logits)[-len(images) :].tolist()
        for image, answer, frame_entropy in zip(images, answers, entropies, strict=True):
            sent_bytes += len(image)
            trace.add(answer, frame_entropy, Diagnostics(change, gate, sent_bytes))
        state = step.state
        if step.collapse and engine.choice.reset != "none":
            state, resets = State.at(network.source_theta), resets + 1
    trace.totals = {
        "frames": len(stream),
        "uploaded_frames": len(stream),
        "bytes_up": sent_bytes,
        "bytes_down": 0,
        "resets": resets,
    }
    return trace
