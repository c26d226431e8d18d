"""Reset rules that wrap any method. They act within a generation, unlike collapse recovery."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edgetta_cloud.methods.base import AsrMemory, Batch, Method, State, Step
from edgetta_cloud.methods.losses import entropy
from edgetta_shared.model.norms import sizes


class _Wrapper(Method):
    def __init__(self, inner: Method) -> None:
        super().__init__(inner.network)
        self.inner = inner
        self.fresh, self.replayed = inner.fresh, inner.replayed
        self.eager_steps = inner.eager_steps
        self.needs_source, self.averaging = inner.needs_source, inner.averaging

    def answer(self, step: Step) -> Tensor:
        return self.inner.answer(step)


class Periodic(_Wrapper):
    """RDumb (Press et al., NeurIPS 2023): back to the source after a fixed number of steps."""

    period_steps = 1000

    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        step = self.inner.step(state, batch, rng)
        if step.gradient is None or step.state.steps % self.period_steps:
            return step
        return replace(step, state=_restarted(step.state, self.network.source_theta))


class Asr(_Wrapper):
    """Adaptive, selective reset (arXiv 2603.03796), with the constants given for ResNet-50.

    When the batch's mean answer narrows, the layers nearest the output return to the source.
    """

    FORGETTING = 0.15
    FIRST_SPREAD = 0.5
    MOST_KEPT = 0.5
    DEPTH_PER_NAT = 20.0

    def __init__(self, inner: Method) -> None:
        super().__init__(inner)
        self.needs_source = True
        layout = self.network.layout
        depths = np.arange(len(layout.layers)) / len(layout.layers)
        self._depth = self.network.tensor(np.repeat(np.tile(depths, 2), sizes(layout.theta)))

    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        step = self.inner.step(state, batch, rng)
        if step.gradient is None:
            return step
        assert batch.source_logits is not None
        logits, theta = step.output.logits.detach(), step.state.theta
        first_spread = math.log(max(self.FIRST_SPREAD * logits.shape[1], 1.0))
        zeros = torch.zeros_like(theta)
        memory = state.asr or AsrMemory(first_spread, zeros, zeros, 0, theta, zeros)
        memory = replace(
            memory,
            theta_sum=memory.theta_sum + theta,
            fisher_sum=memory.fisher_sum + step.gradient.square(),
            count=memory.count + 1,
            disagreement=(logits.argmax(1) != batch.source_logits.argmax(1)).float().mean().item(),
        )
        fall = memory.usual_spread - entropy(logits.mean(0, keepdim=True)).item()
        if fall <= 0:
            usual = memory.usual_spread - self.FORGETTING * (1 - memory.disagreement) * fall
            return replace(step, state=replace(step.state, asr=replace(memory, usual_spread=usual)))

        kept = self._depth < self.MOST_KEPT - self.DEPTH_PER_NAT * fall
        state = _restarted(step.state, torch.where(kept, theta, self.network.source_theta))
        kept_theta = 0.9 * memory.kept_theta + 0.1 * memory.theta_sum / memory.count
        kept_fisher = 0.9 * memory.kept_fisher + 0.1 * memory.fisher_sum / memory.count
        memory = AsrMemory(
            first_spread, zeros, zeros, 0, kept_theta, kept_fisher, memory.disagreement
        )
        return replace(step, state=replace(state, asr=memory))


def _restarted(state: State, theta: Tensor) -> State:
    return replace(State.at(theta), steps=state.steps)
