"""The device's half of a strategy: whether the frames are shifted, and what to do about it.

A strategy only decides. The controller runs its jobs, builds and swaps the models, talks to the
server and recovers from collapse.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from edgetta_edge.settings import Settings
from edgetta_shared.arrays import Floats, Pixels
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.norms import Statistics
from edgetta_shared.model.runtime import AnswerModel, Runtime
from edgetta_shared.signals.condition import Condition


@dataclass(frozen=True)
class Setup:
    """What all the cameras of a device share."""

    bundle: Bundle
    settings: Settings
    runtime: Runtime
    source: AnswerModel


@dataclass(frozen=True, eq=False)
class Seen:
    """A frame that has been answered."""

    pixels: Pixels
    logits: Floats
    by_source: bool


@dataclass(frozen=True)
class Verdict:
    adapt: bool
    reason: str
    """For an operator."""


@dataclass(frozen=True)
class Estimate:
    verdict: Verdict | None = None
    """None while it is too early to say."""
    statistics: Statistics | None = None
    """New ones that are worth building a model for."""
    class_mix: Floats | None = None
    """The share of each class, if the statistics were matched to references of that mix."""
    shift: str = ""
    """Why a new condition has begun, if one has. The strategy has then started afresh."""


class Strategy[Result](ABC):
    """There is one for each camera. Its methods run between frames, so they must be quick."""

    condition: Condition | None = None
    """What the frames look like now, once known. Adaptations are stored and recalled by it."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def observe(self, seen: Seen) -> bool:
        """Take in a frame that does not repeat the last. Say if the server could learn from it."""

    @abstractmethod
    def review(self, wants_statistics: bool) -> Callable[[], Result] | None:
        """The slow job that is due, if any. It runs on another thread, while frames still come."""

    @abstractmethod
    def estimate(self, result: Result) -> Estimate:
        """Take in what the job returned. The result of one from before a restart never comes."""

    @abstractmethod
    def restart(self) -> None:
        """Drop the evidence so far, and reach a new verdict from the frames to come."""
