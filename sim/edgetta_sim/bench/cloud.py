"""Our SAR step, beside one written the usual way: eager, float32, torch's default settings."""

import argparse
import gc
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.learning.learner import Learner
from edgetta_cloud.methods.base import Batch, State
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.methods.losses import entropy, reliable_entropy
from edgetta_cloud.methods.sar import RADIUS
from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.loading import load_bundled_model
from edgetta_cloud.model.network import Network
from edgetta_cloud.model.pixel_model import PixelModel
from edgetta_shared.allocator import keep_freed_memory
from edgetta_shared.arrays import Pixels
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.images import list_images
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.protocol.messages import Sample
from edgetta_shared.signals.condition import Condition
from edgetta_shared.signals.pixel_measures import pixel_measures
from edgetta_sim.bench.photos import sample_crops
from edgetta_sim.streams.corruptions import Corruption
from edgetta_sim.streams.jpeg import jpeg
from edgetta_sim.streams.scenarios import YARDSTICK

Step = Callable[[torch.Tensor], float]

_BATCH = 64


def bench_cloud(bundle: Bundle, options: argparse.Namespace) -> dict[str, float]:
    if options.threads:
        torch.set_num_threads(options.threads)
    hardware = Hardware.choose(options.device, options.precision)
    batches = _trusted(Network.load(bundle, hardware), _samples(bundle, options.images))

    def samples_per_s(step: Step, warm_ups: int = len(batches)) -> float:
        """Each new shape is slow the first time, and the baseline has one shape."""
        for batch in batches[:warm_ups]:
            step(batch)
        start = time.perf_counter()
        for batch in options.steps * batches:
            step(batch)  # it returns a number from after the update, so CUDA has finished
        return int(options.steps) * len(batches) * _BATCH / (time.perf_counter() - start)

    # The baseline goes first, since the allocator's setting cannot be undone.
    baseline = samples_per_s(_plain_sar(bundle, hardware), warm_ups=1)
    keep_freed_memory()
    fast, exact = (
        samples_per_s(_our_sar(Engine.load(bundle, MethodChoice(name=name), hardware)))
        for name in ("fast-sar", "sar")
    )
    return {
        "samples_per_s": fast,
        "baseline_samples_per_s": baseline,
        "ratio": fast / baseline,
        "exact_samples_per_s": exact,
        "exact_ratio": exact / baseline,
        "group_mb": _group_mb(Engine.load(bundle, MethodChoice(), hardware), batches[0]),
    }


def _samples(bundle: Bundle, folder: Path | None) -> Pixels:
    """From a folder, one batch under each of the yardstick's corruptions."""
    size = bundle.manifest.preprocessing
    if folder is None:
        return sample_crops(_BATCH, size.height, size.width)
    paths, rng = list_images(folder), np.random.default_rng(0)
    return np.stack(
        [
            size.frame(
                jpeg(Corruption(name, 5).apply(size.frame(paths[index]).pixels, index))
            ).pixels
            for name in YARDSTICK
            for index in rng.permutation(max(len(paths), _BATCH))[:_BATCH] % len(paths)
        ]
    )


def _trusted(network: Network, samples: Pixels) -> list[torch.Tensor]:
    """The batches on which SAR takes a step. On the others there is none to time."""
    batches = []
    for batch in network.tensor(samples).split(_BATCH):
        logits = network(batch, network.source_theta).logits
        if (entropy(logits) < reliable_entropy(logits)).any():
            batches.append(batch)
    if not batches:
        raise EdgettaError("SAR trusts none of the frames; give varied photos as --images")
    return batches


def _group_mb(engine: Engine, batch: torch.Tensor) -> float:
    """The size of a group's arrays once it has learned a condition, without its replay."""
    images = [jpeg(pixels) for pixels in batch.cpu().numpy()[: 2 * engine.method.fresh]]
    measures = [
        pixel_measures(engine.bundle.manifest.preprocessing.sample_pixels(each)) for each in images
    ]
    condition = Condition.of(np.array(measures))

    def tensor_bytes() -> int:
        tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor)
        storages = (each.untyped_storage() for each in tensors)
        return sum({each.data_ptr(): each.nbytes() for each in storages}.values())

    gc.collect()
    before = tensor_bytes()
    tracemalloc.start()
    learner = Learner(engine, "bench", np.random.default_rng(0))
    for image in images:
        learner.handle("device", Sample(0, condition, image))
    learner.replay.trim(0)
    gc.collect()
    others = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return (tensor_bytes() - before + others) / 1e6


def _our_sar(engine: Engine) -> Step:
    state, rng = State.at(engine.network.source_theta), np.random.default_rng(0)

    def step(pixels: torch.Tensor) -> float:
        return engine.method.step(state, Batch(pixels), rng).state.theta.sum().item()

    return step


def _plain_sar(bundle: Bundle, hardware: Hardware) -> Step:
    inner = load_bundled_model(bundle)
    model = PixelModel(inner, bundle.manifest.preprocessing).to(hardware.device).train()
    theta = [inner.get_parameter(name).requires_grad_() for name in bundle.layout.theta]
    optimiser = torch.optim.SGD(theta, 2.5e-4, momentum=0.9)

    def backward(pixels: torch.Tensor) -> torch.Tensor:
        optimiser.zero_grad()
        logits = model(pixels)
        entropies = entropy(logits)
        entropies[entropies < reliable_entropy(logits)].mean().backward()
        return parameters_to_vector(each.grad for each in theta if each.grad is not None)

    def step(pixels: torch.Tensor) -> float:
        start, gradient = parameters_to_vector(theta).detach(), backward(pixels)
        vector_to_parameters(start + RADIUS * gradient / (gradient.norm() + 1e-12), theta)
        backward(pixels)
        vector_to_parameters(start, theta)
        optimiser.step()
        return theta[0].sum().item()

    return step
