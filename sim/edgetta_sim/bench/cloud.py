"""Our SAR step, beside one written the usual way: eager, float32, torch's default settings."""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from edgetta_cloud.engine import Engine
from edgetta_cloud.hardware import Hardware, keep_freed_memory
from edgetta_cloud.methods.base import Batch, State
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.methods.losses import entropy, reliable_entropy
from edgetta_cloud.methods.sar import RADIUS
from edgetta_cloud.models import load_bundled_model
from edgetta_cloud.pixel_model import PixelModel
from edgetta_shared.bundle import Bundle
from edgetta_shared.errors import EdgettaError
from edgetta_sim.bench.photos import sample_crops


def bench_cloud(bundle: Bundle, options: argparse.Namespace) -> dict[str, float]:
    if options.threads:
        torch.set_num_threads(options.threads)
    hardware = Hardware.choose(options.device, options.precision)
    size = bundle.manifest.preprocessing
    pixels = torch.tensor(sample_crops(64, size.height, size.width), device=hardware.device)

    def samples_per_s(step: Callable[[], float]) -> float:
        step()
        start = time.perf_counter()
        for _ in range(options.steps):
            step()  # it returns a number from after the update, so CUDA has finished
        return int(options.steps) * len(pixels) / (time.perf_counter() - start)

    baseline = samples_per_s(_plain_sar(bundle, pixels))  # first: the allocator's setting stays
    keep_freed_memory()
    ours = samples_per_s(_our_sar(Engine.load(bundle, MethodChoice(name="sar"), hardware), pixels))
    return {"samples_per_s": ours, "baseline_samples_per_s": baseline, "ratio": ours / baseline}


def _our_sar(engine: Engine, pixels: torch.Tensor) -> Callable[[], float]:
    state, rng = State.at(engine.network.source_theta), np.random.default_rng(0)

    def step() -> float:
        taken = engine.method.step(state, Batch(pixels), rng)
        if taken.gradient is None:
            raise EdgettaError("SAR trusts none of the samples, so there is no step to time")
        return taken.state.theta.sum().item()

    return step


def _plain_sar(bundle: Bundle, pixels: torch.Tensor) -> Callable[[], float]:
    inner = load_bundled_model(bundle)
    model = PixelModel(inner, bundle.manifest.preprocessing).to(pixels.device).train()
    theta = [inner.get_parameter(name).requires_grad_() for name in bundle.layout.theta]
    optimiser = torch.optim.SGD(theta, 2.5e-4, momentum=0.9)

    def backward() -> torch.Tensor:
        optimiser.zero_grad()
        logits = model(pixels)
        entropies = entropy(logits)
        entropies[entropies < reliable_entropy(logits)].mean().backward()
        return parameters_to_vector(each.grad for each in theta if each.grad is not None)

    def step() -> float:
        start, gradient = parameters_to_vector(theta).detach(), backward()
        vector_to_parameters(start + RADIUS * gradient / (gradient.norm() + 1e-12), theta)
        backward()
        vector_to_parameters(start, theta)
        optimiser.step()
        return theta[0].sum().item()

    return step
