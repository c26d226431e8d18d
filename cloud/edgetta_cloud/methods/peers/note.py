"""NOTE: continual test-time adaptation against temporal correlation (Gong et al., NeurIPS 2022).

Each frame corrects the running statistics where its own moments differ by more than chance.
Those statistics and θ are learned from a reservoir that is balanced by class.

The paper trains the source with that normalisation in place. Here the source is the user's.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgetta_cloud.methods.base import Batch, Method, State, Step
from edgetta_cloud.methods.losses import entropy
from edgetta_cloud.methods.peers.normalising import Normalising
from edgetta_cloud.methods.steps import Adam, gradient_of, variable
from edgetta_shared.model.norms import Statistics

CAPACITY = 64
RATE = 1e-4
STATISTICS_WEIGHT = 0.01
STANDARD_ERRORS = 4.0


class _Sample(NamedTuple):
    pixels: Tensor
    label: int


@dataclass(frozen=True, eq=False, kw_only=True)
class _State(State):
    statistics: Statistics
    optimiser: Adam
    memory: tuple[_Sample, ...] = ()
    seen: Counter[int] = field(default_factory=Counter)
    """How often each class was answered."""


class Note(Method):
    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        network = self.network
        if not isinstance(state, _State):
            source = network.source_statistics
            state = _State(**vars(state), statistics=source, optimiser=Adam(state.theta))
        with Normalising(_instance_aware):
            output = network(batch.pixels, state.theta, state.statistics)
        memory, seen = state.memory, state.seen.copy()
        for pixels, label in zip(batch.pixels, output.logits.argmax(1).tolist(), strict=True):
            seen[label] += 1
            memory = _remember(memory, _Sample(pixels.clone(), label), seen[label], rng)

        pixels, theta = torch.stack([each.pixels for each in memory]), variable(state.theta)
        with Normalising(_instance_aware_in_training):
            learned = network(pixels, theta, state.statistics)
        gradient = gradient_of(entropy(learned.logits).mean() / learned.logits.shape[1], theta)
        optimiser = state.optimiser.descend(gradient, RATE)
        state = replace(
            state,
            theta=optimiser.value,
            steps=state.steps + 1,
            statistics=learned.statistics(),
            optimiser=optimiser,
            memory=memory,
            seen=seen,
        )
        return Step(state, output, gradient)


def _remember(
    memory: tuple[_Sample, ...], new: _Sample, seen: int, rng: np.random.Generator
) -> tuple[_Sample, ...]:
    """Prediction-balanced reservoir sampling (the paper's Algorithm 1)."""
    if len(memory) < CAPACITY:
        return (*memory, new)
    counts = Counter(each.label for each in memory)
    largest = sorted(label for label, count in counts.items() if count == max(counts.values()))
    if new.label not in largest:
        giving = int(rng.choice(largest))
    elif rng.random() <= counts[new.label] / seen:
        giving = new.label
    else:
        return memory
    place = rng.choice([place for place, each in enumerate(memory) if each.label == giving])
    return (*memory[:place], *memory[place + 1 :], new)


def _instance_aware(
    values: Tensor, mean: Tensor, variance: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Instance-aware BatchNorm: move to each frame's moments, less what chance would explain."""
    if (positions := values.shape[2]) == 1:
        return mean, variance
    own_variance, own_mean = torch.var_mean(values, 2, keepdim=True)
    mean_reach = STANDARD_ERRORS * ((variance + eps) / positions).sqrt()
    variance_reach = STANDARD_ERRORS * (variance + eps) * math.sqrt(2 / (positions - 1))
    return (
        mean.clamp(own_mean - mean_reach, own_mean + mean_reach),
        variance.clamp(own_variance - variance_reach, own_variance + variance_reach),
    )


def _instance_aware_in_training(
    values: Tensor, mean: Tensor, variance: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Instance-aware BatchNorm around the batch's statistics, which also move the running ones."""
    batch_variance, batch_mean = (each[:, None] for each in torch.var_mean(values, (0, 2)))
    mean.lerp_(batch_mean.detach(), STATISTICS_WEIGHT)
    variance.lerp_(batch_variance.detach(), STATISTICS_WEIGHT)
    return _instance_aware(values, batch_mean, batch_variance, eps)
