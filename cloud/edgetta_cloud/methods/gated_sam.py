"""The default: a sharpness-aware step on the gated-anchor objective, with replay.

Uploads are dear and server time is cheap, so it steps often and sees each sample several times.
"""

import numpy as np
from torch import Tensor

from edgetta_cloud.methods import augment
from edgetta_cloud.methods.base import Batch, State
from edgetta_cloud.methods.rmemsafe import RMemSafe
from edgetta_cloud.methods.steps import gradient_of, sharpness_probe, variable
from edgetta_cloud.network import Network


class GatedSam(RMemSafe):
    fresh = 16
    replayed = 32
    rate = 6e-4
    pull = 0.0  # the anchor alone holds θ near the source
    least_rate_share = 0.0
    radius = 0.05

    def __init__(
        self, network: Network, mirror: bool, gated: bool = True, sharp: bool = True
    ) -> None:
        super().__init__(network, gated)
        self._mirror, self._sharp = mirror, sharp

    def point(self, state: State, batch: Batch) -> Tensor:
        """The probe needs only a direction, so the new samples alone give it, unaugmented."""
        theta = variable(state.theta)
        if not self._sharp:
            return theta
        loss, _ = self.objective(state, batch.first(self.fresh), theta, rng=None)
        return sharpness_probe(state.theta, gradient_of(loss, theta), self.radius)

    def augment(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        return augment.light(pixels, rng, self._mirror)
