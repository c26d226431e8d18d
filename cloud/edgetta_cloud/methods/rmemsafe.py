"""RMemSafe (arXiv 2605.14063): ROID, with every use of the source gated by its reliability R.

The gate and the anchor's strength are the paper's. The other equations and constants are our
reconstruction; docs/methods.md marks each.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from edgetta_cloud.methods.base import Batch, State, Step
from edgetta_cloud.methods.losses import (
    certainty,
    jensen_shannon,
    roid_weights,
    soft_likelihood_ratio,
)
from edgetta_cloud.methods.roid import PULL, Roid
from edgetta_cloud.methods.steps import gradient_of, variable
from edgetta_cloud.model.network import Network, Output

ANCHOR = 2.0
DIVERGENCE = 1.0
CALIBRATION = 0.1
LEAST_RATE_SHARE = 0.5


class RMemSafe(Roid):
    needs_source = True
    pull = PULL

    def __init__(self, network: Network, gated: bool = True) -> None:
        super().__init__(network)
        self._gated = gated

    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        theta = self.point(state, batch)
        loss, output = self.objective(state, batch, theta, rng)
        gradient, logits = gradient_of(loss, theta), output.logits.detach()
        share = LEAST_RATE_SHARE + (1 - LEAST_RATE_SHARE) * certainty(logits)
        rate = share * self.base_rate(state, gradient)
        # The pull is a use of the source too. Ungated, θ0 would steer the model at R = 0.
        pull = self.pull * self.gate(batch)
        state = self.advance(state, logits, gradient, rate, pull)
        return Step(state, output, gradient)

    def point(self, state: State, batch: Batch) -> Tensor:
        """Where the gradient is taken."""
        return variable(state.theta)

    def base_rate(self, state: State, gradient: Tensor) -> Tensor | float:
        return self.rate

    def gate(self, batch: Batch) -> Tensor | float:
        assert batch.source_logits is not None
        return certainty(batch.source_logits) if self._gated else 1.0

    def objective(
        self, state: State, batch: Batch, theta: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Output]:
        """Without `rng`, the consistency term is left out."""
        assert batch.source_logits is not None
        output = self.network(batch.pixels, theta)
        logits, source, gate = output.logits, batch.source_logits, self.gate(batch)
        prior = self.prior(state, logits)
        with torch.no_grad():
            weights, kept = roid_weights(logits, prior)
            weights *= (1 - gate) + gate * cosine_similarity(logits.softmax(1), source.softmax(1))
            strength = (
                ANCHOR * gate * (1 + DIVERGENCE * gate * jensen_shannon(logits, source).mean())
            )
        losses = soft_likelihood_ratio(logits)
        if rng:
            losses = losses + self.consistency(batch, theta, logits, kept, rng)
        marginal = logits.softmax(1).mean(0)
        calibration = (marginal * torch.log((marginal + 1e-8) / (prior + 1e-8))).sum()
        anchor = strength * (theta - self.network.source_theta).square().sum()
        return (weights * losses).mean() + CALIBRATION * calibration + anchor, output
