"""ROID (Marsden et al., WACV 2024)."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edgetta_cloud.methods import augment
from edgetta_cloud.methods.base import Batch, Method, State, Step
from edgetta_cloud.methods.losses import (
    roid_weights,
    soft_likelihood_ratio,
    symmetric_cross_entropy,
)
from edgetta_cloud.methods.steps import descend, gradient_of, running_mean, variable

PULL = 0.01


class Roid(Method):
    rate = 2.5e-4
    momentum = 0.9

    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        theta = variable(state.theta)
        output = self.network(batch.pixels, theta)
        logits = output.logits
        weights, kept = roid_weights(logits.detach(), self.prior(state, logits))
        losses = soft_likelihood_ratio(logits) + self.consistency(batch, theta, logits, kept, rng)
        gradient = gradient_of((weights * losses).mean(), theta)
        return Step(self.advance(state, logits, gradient, self.rate, PULL), output, gradient)

    def answer(self, step: Step) -> Tensor:
        """Prior correction. The result serves for argmax, and not for entropy."""
        logits = step.output.logits
        prior = logits.softmax(1).mean(0)
        smoothing = 1 / min(logits.shape) / prior.max()
        return logits * (prior + smoothing) / (1 + smoothing * logits.shape[1])

    def augment(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        return augment.strong(pixels, rng)

    def prior(self, state: State, logits: Tensor) -> Tensor:
        if state.mean_answer is not None:
            return state.mean_answer
        mix = self.network.class_mix
        return torch.full_like(logits[0], 1 / logits.shape[1]) if mix is None else mix

    def consistency(
        self, batch: Batch, theta: Tensor, logits: Tensor, kept: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """The SCE of each kept sample with an augmented copy of itself, and 0 for the others."""
        losses = torch.zeros_like(logits[:, 0])
        if self.network.class_mix is not None:  # the kept samples alone would have another mix
            kept = torch.ones_like(kept)
        if kept.sum() < 2:  # one sample has no batch statistics
            return losses
        copies = self.network(self.augment(batch.pixels[kept], rng), theta).logits
        return losses.masked_scatter(kept, symmetric_cross_entropy(logits[kept], copies))

    def advance(
        self,
        state: State,
        logits: Tensor,
        gradient: Tensor,
        rate: float | Tensor,
        pull: float | Tensor,
    ) -> State:
        """Descend, move `pull` of the way back to the source, and update the mean answer."""
        mean_answer = running_mean(self.prior(state, logits), logits.detach().softmax(1).mean(0))
        state = descend(state, gradient, rate, self.momentum, nesterov=True)
        theta = state.theta + pull * (self.network.source_theta - state.theta)
        return replace(state, theta=theta, mean_answer=mean_answer)
