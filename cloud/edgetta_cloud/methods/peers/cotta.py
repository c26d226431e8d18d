"""CoTTA: continual test-time adaptation (Wang et al., CVPR 2022), with its recipe for CIFAR.

A slow teacher answers, and averages over augmented copies where the source is unsure. A student
learns every weight from it, and after each step a random few return to the source's.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from edgetta_cloud.methods import augment
from edgetta_cloud.methods.base import Batch, Method, State, Step
from edgetta_cloud.methods.losses import cross_entropy
from edgetta_cloud.methods.steps import Adam, gradient_of, variable
from edgetta_cloud.model.network import Network, Output

RATE = 1e-3
STUDENT_WEIGHT = 0.001
RESTORED_SHARE = 0.01
COPIES = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class _State(State):
    """Each model is one vector: θ, and then the other weights. `theta` is the teacher's."""

    teacher: Tensor
    student: Adam


class Cotta(Method):
    needs_source = True

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._weights = network.weights()
        parts = [network.source_theta, *self._weights.values()]
        self._source = torch.cat([part.flatten() for part in parts])
        self._sizes = [part.numel() for part in parts]

    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step:
        assert batch.source_logits is not None
        if not isinstance(state, _State):
            start = torch.cat([state.theta, self._source[len(state.theta) :]])
            state = _State(**vars(state), teacher=start, student=Adam(start))
        output = self._run(batch.pixels, state.teacher)
        if _is_unsure(batch.source_logits):
            copies = (augment.strong_and_degraded(batch.pixels, rng) for _ in range(COPIES))
            logits = torch.stack([self._run(each, state.teacher).logits for each in copies])
            output = replace(output, logits=logits.mean(0))

        model = variable(state.student.value)
        loss = cross_entropy(output.logits, self._run(batch.pixels, model).logits).mean()
        gradient = gradient_of(loss, model)
        student = state.student.descend(gradient, RATE)
        teacher = state.teacher.lerp(student.value, STUDENT_WEIGHT)
        restored = self.network.tensor(rng.random(len(model), np.float32)) < RESTORED_SHARE
        student = replace(student, value=torch.where(restored, self._source, student.value))
        size = len(state.theta)
        state = replace(
            state, theta=teacher[:size], steps=state.steps + 1, teacher=teacher, student=student
        )
        return Step(state, output, gradient[:size])

    def _run(self, pixels: Tensor, model: Tensor) -> Output:
        theta, *pieces = model.split(self._sizes)
        pairs = zip(self._weights.items(), pieces, strict=True)
        weights = {name: piece.view_as(source) for (name, source), piece in pairs}
        return self.network(pixels, theta, weights=weights)


def _is_unsure(logits: Tensor) -> bool:
    """By the paper's limits for 10, 100 and 1,000 classes, and straight lines between them."""
    limit = np.interp(np.log10(logits.shape[1]), [1, 2, 3], [0.92, 0.72, 0.1])
    return bool(logits.softmax(1).amax(1).mean().item() < limit)
