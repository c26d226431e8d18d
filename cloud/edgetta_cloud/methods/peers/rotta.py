"""RoTTA: robust test-time adaptation in dynamic scenarios (Yuan et al., CVPR 2023).

A slow teacher answers. A student learns from it on a memory that is balanced by class, and each
of the two keeps running statistics of that memory.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from edgetta_cloud.methods import augment
from edgetta_cloud.methods.base import Batch, Method, State, Step
from edgetta_cloud.methods.losses import cross_entropy, entropy
from edgetta_cloud.methods.peers.normalising import Normalising
from edgetta_cloud.methods.steps import Adam, gradient_of, variable
from edgetta_shared.model.norms import Statistics

CAPACITY = 64
RATE = 1e-3
STATISTICS_WEIGHT = 0.05
STUDENT_WEIGHT = 0.001


@dataclass(frozen=True, eq=False)
class _Sample:
    pixels: Tensor
    label: int
    uncertainty: float
    """H / ln C."""
    frame: int

    def age(self, now: int) -> float:
        return (now - self.frame) / CAPACITY

    def cost(self, now: int) -> float:
        """The paper's heuristic score. Old and uncertain samples leave first."""
        return 1 / (1 + math.exp(-self.age(now))) + self.uncertainty


@dataclass(frozen=True, eq=False, kw_only=True)
class _State(State):
    """θ and `statistics` are the teacher's."""

    statistics: Statistics
    student: Adam
    student_statistics: Statistics
    memory: tuple[_Sample, ...] = ()
    frames: int = 0


class Rotta(Method):
    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        network, source = self.network, self.network.source_statistics
        if not isinstance(state, _State):
            state = _State(
                **vars(state),
                statistics=source,
                student=Adam(state.theta),
                student_statistics=source,
            )
        output = network(batch.pixels, state.theta, state.statistics)
        classes, memory, now = output.logits.shape[1], state.memory, state.frames
        labels, entropies = output.logits.argmax(1).tolist(), entropy(output.logits).tolist()
        for pixels, label, nats in zip(batch.pixels, labels, entropies, strict=True):
            new = _Sample(pixels.clone(), label, nats / math.log(classes), now)
            memory, now = _remember(memory, new, classes), now + 1

        pixels, theta = torch.stack([each.pixels for each in memory]), variable(state.student.value)
        augmented = augment.strong_and_degraded(pixels, rng)
        with Normalising(_robust):
            taught = network(pixels, state.theta, state.statistics)
            learned = network(augmented, theta, state.student_statistics)
        timeliness = theta.new_tensor([-each.age(now) for each in memory]).sigmoid()
        loss = (timeliness * cross_entropy(taught.logits, learned.logits)).mean()
        gradient = gradient_of(loss, theta)
        student = state.student.descend(gradient, RATE)
        state = replace(
            state,
            theta=state.theta.lerp(student.value, STUDENT_WEIGHT),
            steps=state.steps + 1,
            statistics=taught.statistics(),
            student=student,
            student_statistics=learned.statistics(),
            memory=memory,
            frames=now,
        )
        return Step(state, output, gradient)


def _remember(memory: tuple[_Sample, ...], new: _Sample, classes: int) -> tuple[_Sample, ...]:
    """Category-balanced sampling with timeliness and uncertainty (the paper's Algorithm 1)."""
    counts = Counter(each.label for each in memory)
    if counts[new.label] >= CAPACITY / classes:
        rivals = [each for each in memory if each.label == new.label]
    elif len(memory) == CAPACITY:
        rivals = [each for each in memory if counts[each.label] == max(counts.values())]
    else:
        return (*memory, new)
    leaving = max([new, *rivals], key=lambda each: each.cost(new.frame))
    return tuple(each for each in (*memory, new) if each is not leaving)


def _robust(values: Tensor, mean: Tensor, variance: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Robust BatchNorm: move the running moments a little towards the batch's, and use them."""
    batch_variance, batch_mean = torch.var_mean(values, (0, 2), correction=0)
    new_mean = mean + STATISTICS_WEIGHT * (batch_mean[:, None] - mean)
    new_variance = variance + STATISTICS_WEIGHT * (batch_variance[:, None] - variance)
    mean.copy_(new_mean.detach())
    variance.copy_(new_variance.detach())
    return new_mean, new_variance
