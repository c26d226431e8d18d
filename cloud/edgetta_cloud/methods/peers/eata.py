"""EATA (Niu et al., ICML 2022): ETA, with θ held back where it matters on clean images."""

from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from edgetta_cloud.methods.baselines import Eta
from edgetta_cloud.methods.steps import gradient_of, variable
from edgetta_cloud.model.network import Network
from edgetta_shared.arrays import Pixels
from edgetta_shared.errors import EdgettaError

FISHER_FRAMES = 2000
STRENGTH = 2000.0


class Eata(Eta):
    def __init__(self, network: Network, clean: Pixels | None) -> None:
        super().__init__(network)
        if clean is None or len(clean) < 2:
            raise EdgettaError("eata's Fisher term needs two clean images or more")
        squares = []
        for frames in batched(clean, self.fresh, strict=False):
            if len(frames) > 1:  # one frame has no batch statistics
                theta = variable(network.source_theta)
                logits = network(network.tensor(np.stack(frames)), theta).logits
                squares.append(gradient_of(cross_entropy(logits, logits.argmax(1)), theta) ** 2)
        # As in the official code, each batch's gradient is squared, and not each frame's.
        self._fisher = torch.stack(squares).mean(0)

    def penalty(self, theta: Tensor) -> Tensor:
        return STRENGTH * (self._fisher * (theta - self.network.source_theta).square()).sum()
