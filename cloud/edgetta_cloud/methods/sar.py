"""SAR: sharpness-aware, reliable entropy minimisation (Niu et al., ICLR 2023).

Unlike the official code, a reset also clears the momentum and the EMA, an empty selection
takes no step, and the reset threshold scales with the number of classes.
"""

import math
import re
from dataclasses import replace

import numpy as np
from torch import Tensor

from edgetta_cloud.methods.base import Batch, Method, State, Step
from edgetta_cloud.methods.losses import entropy, reliable_entropy
from edgetta_cloud.methods.steps import descend, gradient_of, sharpness_probe, variable
from edgetta_cloud.model.network import Network, Output
from edgetta_shared.model.norms import Layout, sizes

RADIUS = 0.05
_PAPER_TOP = re.compile(r"layer4\.|blocks\.(9|10|11)\.|norm$")


class Sar(Method):
    filters_twice = True

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._learned = network.tensor(_below_top(network.layout))
        is_transformer = all(layer.kind == "layer" for layer in network.layout.layers)
        self._rate = 1e-3 if is_transformer else 2.5e-4

    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        theta = variable(state.theta)
        output = self.network(batch.pixels, theta)
        entropies = entropy(output.logits)
        reliable = entropies < reliable_entropy(output.logits)
        if not reliable.any():
            return Step(state, output)
        ascent = gradient_of(entropies[reliable].mean(), theta)
        return self.finish(state, output, ascent, batch.pixels, reliable)

    def finish(
        self, state: State, output: Output, ascent: Tensor, pixels: Tensor, reliable: Tensor
    ) -> Step:
        """Descend from the worst point nearby, on the samples that are still reliable there."""
        probe = sharpness_probe(state.theta, self._learned * ascent, RADIUS)
        entropies = entropy(self.network(pixels, probe).logits)
        if self.filters_twice:
            reliable = reliable & (entropies < reliable_entropy(output.logits))
        if not reliable.any():
            return Step(state, output)
        loss = entropies[reliable].mean()
        gradient = self._learned * gradient_of(loss, probe)

        ema = loss.item() if state.ema_loss is None else 0.9 * state.ema_loss + 0.1 * loss.item()
        floor = 0.2 * math.log(output.logits.shape[1], 1000)
        collapse = f"SAR's EMA entropy, {ema:.3f}, is under {floor:.3f}" if ema < floor else None
        state = replace(descend(state, gradient, self._rate), ema_loss=ema)
        return Step(state, output, gradient, collapse)


class FastSar(Sar):
    """SAR with no backward pass for the samples that it rejects.

    It is not exact under BatchNorm, through whose moments the rejected samples have a gradient.
    The probe needs only a direction, so the surest few give it.
    """

    filters_twice = False  # the kept samples alone have other statistics, and so other entropies
    probe_samples = 8
    least_samples = 16  # for reliable statistics; sizes go up by eights, so few shapes occur

    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        output = self.network(batch.pixels, state.theta)
        entropies = entropy(output.logits)
        reliable = entropies < reliable_entropy(output.logits)
        if not (count := int(reliable.sum())):
            return Step(state, output)
        order, theta = entropies.argsort(), variable(state.theta)
        surest = self.network(batch.pixels[order[: self.probe_samples]], theta).logits
        ascent = gradient_of(entropy(surest)[:count].mean(), theta)
        kept = order[: max(self.least_samples, 8 * round(count / 8))]
        return self.finish(state, output, ascent, batch.pixels[kept], reliable[kept])


def _below_top(layout: Layout) -> np.ndarray:
    """A mask over θ. The top is the paper's for ResNets and ViTs, and else the last quarter."""
    names = [layer.name for layer in layout.layers]
    top = [bool(_PAPER_TOP.match(name)) for name in names]
    if sum(top) < 2 or all(top):
        top = [index >= 0.75 * len(names) for index in range(len(names))]
    return np.repeat(np.logical_not(2 * top), sizes(layout.theta)).astype(np.float32)
