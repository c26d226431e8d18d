"""Gradients and the steps along them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from edgetta_cloud.methods.base import State


def variable(theta: Tensor) -> Tensor:
    return theta.detach().requires_grad_()


def gradient_of(loss: Tensor, theta: Tensor) -> Tensor:
    return torch.autograd.grad(loss, theta)[0]


def sharpness_probe(theta: Tensor, gradient: Tensor, radius: float) -> Tensor:
    """θ + ε, the worst point nearby. It is a new tensor, so it cannot be kept by accident."""
    return variable(theta + radius * gradient / (gradient.norm() + 1e-12))


def descend(
    state: State,
    gradient: Tensor,
    rate: float | Tensor,
    momentum: float = 0.9,
    nesterov: bool = False,
) -> State:
    """One step of SGD with momentum, as `torch.optim.SGD` takes it."""
    if state.asr:
        gradient = gradient + state.asr.penalty_gradient(state.theta)
    velocity = momentum * state.momentum + gradient
    direction = gradient + momentum * velocity if nesterov else velocity
    theta = state.theta - rate * direction
    return replace(state, theta=theta, momentum=velocity, steps=state.steps + 1)


@dataclass(frozen=True, eq=False)
class Adam:
    """A vector and its optimiser, which steps as `torch.optim.Adam` does by default."""

    value: Tensor
    mean: Tensor | float = 0.0
    mean_square: Tensor | float = 0.0
    steps: int = 0

    def descend(self, gradient: Tensor, rate: float) -> Adam:
        steps = self.steps + 1
        mean = 0.9 * self.mean + 0.1 * gradient
        mean_square = 0.999 * self.mean_square + 0.001 * gradient.square()
        size = (mean_square / (1 - 0.999**steps)).sqrt() + 1e-8
        return Adam(self.value - rate * mean / (1 - 0.9**steps) / size, mean, mean_square, steps)


def running_mean(old: Tensor | None, new: Tensor) -> Tensor:
    return new if old is None else 0.9 * old + 0.1 * new
