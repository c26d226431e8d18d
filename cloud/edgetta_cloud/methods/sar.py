"""SAR: sharpness-aware, reliable entropy minimisation (Niu et al., ICLR 2023).

Unlike the official code, a reset also clears the momentum and the EMA, an empty selection
takes no step, and the reset threshold scales with the number of classes.
"""

import math
import re
from dataclasses import replace

import numpy as np

from edgetta_cloud.methods.base import Batch, Method, State, Step
from edgetta_cloud.methods.losses import entropy, reliable_entropy
from edgetta_cloud.methods.steps import descend, gradient_of, sharpness_probe, variable
from edgetta_cloud.network import Network
from edgetta_shared.norms import Layout, sizes

RADIUS = 0.05
_PAPER_TOP = re.compile(r"layer4\.|blocks\.(9|10|11)\.|norm$")


class Sar(Method):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._learned = network.tensor(_below_top(network.layout))
        is_transformer = all(layer.kind == "layer" for layer in network.layout.layers)
        self._rate = 1e-3 if is_transformer else 2.5e-4

    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        theta = variable(state.theta)
        output = self.network(batch.pixels, theta)
        entropies, limit = entropy(output.logits), reliable_entropy(output.logits)
        reliable = entropies < limit
        if not reliable.any():
            return Step(state, output)
        ascent = self._learned * gradient_of(entropies[reliable].mean(), theta)

        probe = sharpness_probe(state.theta, ascent, RADIUS)
        entropies = entropy(self.network(batch.pixels, probe).logits)
        reliable = reliable & (entropies < limit)
        if not reliable.any():
            return Step(state, output)
        loss = entropies[reliable].mean()
        gradient = self._learned * gradient_of(loss, probe)

        ema = loss.item() if state.ema_loss is None else 0.9 * state.ema_loss + 0.1 * loss.item()
        floor = 0.2 * math.log(output.logits.shape[1], 1000)
        collapse = f"SAR's EMA entropy, {ema:.3f}, is under {floor:.3f}" if ema < floor else None
        state = replace(descend(state, gradient, self._rate), ema_loss=ema)
        return Step(state, output, gradient, collapse)


def _below_top(layout: Layout) -> np.ndarray:
    """A mask over θ. The top is the paper's for ResNets and ViTs, and else the last quarter."""
    names = [layer.name for layer in layout.layers]
    top = [bool(_PAPER_TOP.match(name)) for name in names]
    if sum(top) < 2 or all(top):
        top = [index >= 0.75 * len(names) for index in range(len(names))]
    return np.repeat(np.logical_not(2 * top), sizes(layout.theta)).astype(np.float32)
