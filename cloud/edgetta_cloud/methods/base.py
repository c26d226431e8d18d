"""What every method takes and gives. A method is a pure function of one explicit state."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edgetta_cloud.methods.losses import certainty
from edgetta_cloud.model.network import Network, Output


@dataclass(frozen=True, eq=False)
class AsrMemory:
    """What the adaptive reset keeps. Every descent feels its penalty."""

    RECOVERY = 5.0
    """λ0."""

    usual_spread: float
    """Ē."""
    theta_sum: Tensor
    fisher_sum: Tensor
    count: int
    kept_theta: Tensor
    """θ̄: what was learned before the resets so far."""
    kept_fisher: Tensor
    """F̄: how much each part of θ̄ mattered."""
    disagreement: float = 0.0
    """φ."""

    def penalty_gradient(self, theta: Tensor) -> Tensor:
        """Of λ0·φ²·Σ F̄·(θ - θ̄)²."""
        strength = self.RECOVERY * self.disagreement**2
        return 2 * strength * self.kept_fisher * (theta - self.kept_theta)


@dataclass(frozen=True, eq=False)
class State:
    """All that a method remembers. A reset makes a new one, so nothing can outlive it.

    A method that remembers more subclasses it, and starts afresh when it is given a plain one.
    """

    theta: Tensor
    momentum: Tensor
    steps: int = 0
    mean_answer: Tensor | None = None
    """The running mean of the probabilities."""
    ema_loss: float | None = None
    asr: AsrMemory | None = None

    @classmethod
    def at(cls, theta: Tensor) -> State:
        return cls(theta, torch.zeros_like(theta))


@dataclass(frozen=True, eq=False)
class Batch:
    pixels: Tensor
    """The new samples, and then the replayed ones."""
    source_logits: Tensor | None = None
    teacher_logits: Tensor | None = None

    def gate(self) -> float | None:
        """R, for reports."""
        return None if self.source_logits is None else certainty(self.source_logits).item()

    def first(self, count: int) -> Batch:
        source, teacher = (
            None if logits is None else logits[:count]
            for logits in (self.source_logits, self.teacher_logits)
        )
        return Batch(self.pixels[:count], source, teacher)


@dataclass(frozen=True, eq=False)
class Step:
    state: State
    output: Output
    """The model's view of the batch before the step."""
    gradient: Tensor | None = None
    """None when no sample was fit to learn from."""
    collapse: str | None = None
    """Why the method itself asks for a reset."""


class Method(ABC):
    fresh: int = 64
    """New samples in a step."""
    replayed: int = 0
    eager_steps: int = 0
    """For this many steps, a server with time to spare waits for only half of `fresh`."""
    needs_source: bool = False
    averaging: float = 0.0
    """Snapshots carry a moving average of θ, in which the past has this weight."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @abstractmethod
    def step(self, state: State, batch: Batch, rng: np.random.Generator) -> Step: ...

    def answer(self, step: Step) -> Tensor:
        """Scores whose argmax answers the batch, where one machine both answers and learns."""
        return step.output.logits
