"""Batch statistics alone, Tent (Wang et al., ICLR 2021) and ETA (Niu et al., ICML 2022)."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from edgetta_cloud.methods.base import Batch, Method, State, Step
from edgetta_cloud.methods.losses import entropy, reliable_entropy
from edgetta_cloud.methods.steps import descend, gradient_of, running_mean, variable

RATE = 2.5e-4


class Stats(Method):
    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        return Step(state, self.network(batch.pixels, state.theta))


class Tent(Method):
    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        theta = variable(state.theta)
        output = self.network(batch.pixels, theta)
        gradient = gradient_of(entropy(output.logits).mean(), theta)
        return Step(descend(state, gradient, RATE), output, gradient)


class Eta(Method):
    """Tent on the samples that are reliable, and unlike those already learned from."""

    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        theta = variable(state.theta)
        output = self.network(batch.pixels, theta)
        entropies, limit = entropy(output.logits), reliable_entropy(output.logits)
        p = output.logits.detach().softmax(1)
        kept = entropies < limit
        if state.mean_answer is not None:
            kept &= cosine_similarity(p, state.mean_answer[None]) < _similarity_limit(p.shape[1])
        if not kept.any():
            return Step(state, output)
        weights = torch.exp(limit - entropies.detach())
        gradient = gradient_of((weights * entropies)[kept].mean() + self.penalty(theta), theta)
        state = replace(state, mean_answer=running_mean(state.mean_answer, p[kept].mean(0)))
        return Step(descend(state, gradient, RATE), output, gradient)

    def penalty(self, theta: Tensor) -> Tensor | float:
        return 0.0


def _similarity_limit(classes: int) -> float:
    """The paper's 0.4 for 10 classes and 0.05 for 1,000, and a power law through them."""
    return float(0.4 * (0.05 / 0.4) ** (np.log10(classes / 10) / 2))
