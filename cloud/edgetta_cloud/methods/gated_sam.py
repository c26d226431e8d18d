"""The default: a sharpness-aware step on the gated-anchor objective, with replay.

Uploads are dear and server time is cheap, so it steps often and sees each sample several times.
"""

import math

import numpy as np
import torch
from torch import Tensor

from edgetta_cloud.methods import augment
from edgetta_cloud.methods.base import Batch, State
from edgetta_cloud.methods.losses import cross_entropy
from edgetta_cloud.methods.rmemsafe import RMemSafe
from edgetta_cloud.methods.steps import gradient_of, sharpness_probe, variable
from edgetta_cloud.model.network import Network, Output


class GatedSam(RMemSafe):
    fresh = 8
    replayed = 24
    eager_steps = 64
    # Long steps and their average learn sooner than momentum does, and with less noise.
    momentum = 0.0
    averaging = 0.5
    pull = 0.0  # the anchor alone holds θ near the source
    radius = 0.02
    first_stride = 0.006
    """The root mean square of the first step, as a share of the source's median scale."""
    largest_unit = 0.5  # a model with larger scales does not bear longer steps
    halving_steps = 64
    least_stride_share = 0.125
    teacher_weight = 30.0
    student_temperature = 3.0

    def __init__(
        self, network: Network, mirror: bool, gated: bool = True, sharp: bool = True
    ) -> None:
        super().__init__(network, gated)
        self._mirror, self._sharp = mirror, sharp
        scales = network.source_theta.chunk(2)[0]
        unit = scales.abs().median().clamp(max=self.largest_unit)
        self._stride = self.first_stride * unit * math.sqrt(2 * len(scales))

    def point(self, state: State, batch: Batch) -> Tensor:
        """The probe needs only a direction, so the first few samples give it, unaugmented."""
        theta = variable(state.theta)
        if not self._sharp:
            return theta
        loss, _ = self.objective(state, batch.first(self.fresh), theta, rng=None)
        return sharpness_probe(state.theta, gradient_of(loss, theta), self.radius)

    def base_rate(self, state: State, gradient: Tensor) -> Tensor:
        """Steps have a set length, since the size of gradients differs widely between models."""
        share = max(1 / (1 + state.steps / self.halving_steps), self.least_stride_share)
        return share * self._stride / torch.clamp(gradient.norm(), min=1.0)

    def objective(
        self, state: State, batch: Batch, theta: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Output]:
        loss, output = super().objective(state, batch, theta, rng)
        if batch.teacher_logits is not None:
            # Undivided, the student would spend its steps on matching the teacher's doubt.
            student = output.logits / self.student_temperature
            loss = loss + self.teacher_weight * cross_entropy(batch.teacher_logits, student).mean()
        return loss, output

    def augment(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        return augment.light(pixels, rng, self._mirror)
