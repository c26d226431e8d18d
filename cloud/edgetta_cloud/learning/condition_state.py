"""What a group is learning, kept apart for each condition."""

from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from edgetta_cloud.methods.base import State
from edgetta_cloud.model.network import Network
from edgetta_shared.arrays import Floats
from edgetta_shared.model.norms import Statistics
from edgetta_shared.protocol.messages import Adaptation, Sample
from edgetta_shared.signals.condition import MAX_CONDITIONS, Condition
from edgetta_shared.signals.recovery import EntropyWatch

_INHERITED_SHARE = 0.9
_MAX_DEVICES = 64
_OUTLYING = 3.0
_STORED = ""
"""Stands for the devices behind pooled moments that were read from disk."""


@dataclass(eq=False)
class ConditionState:
    condition: Condition
    state: State
    statistics: Statistics | None = None
    average: Floats | None = None
    """Of θ over the last steps. It is what a snapshot carries."""
    watch: EntropyWatch = field(default_factory=EntropyWatch)
    waiting: list[tuple[str, Sample]] = field(default_factory=list)
    """For the next step, each with its device."""
    devices: dict[str, Statistics | None] = field(default_factory=dict)
    """Those that have lately sent something here, each with its moments if it sent those."""
    class_mixes: dict[str, Floats] = field(default_factory=dict)
    published: Adaptation | None = None
    unpublished: Adaptation | None = None
    """The last step's result, unless it was published."""
    samples: int = 0
    """Learned from since the last snapshot."""

    @classmethod
    def restored(cls, adaptation: Adaptation, network: Network) -> ConditionState:
        state = replace(State.at(network.tensor(adaptation.theta)), steps=adaptation.steps)
        restored = cls(adaptation.condition, state, adaptation.statistics, published=adaptation)
        if adaptation.steps:
            restored.average = adaptation.theta
        else:
            restored.hear_from(_STORED, adaptation.statistics)
        return restored

    def hear_from(
        self, device: str, moments: Statistics | None = None, class_mix: Floats | None = None
    ) -> None:
        """A device sends its running estimate, so its moments replace its last."""
        last = self.devices.pop(device, None)
        self.devices[device] = moments or last
        if class_mix is not None:
            self.class_mixes[device] = class_mix
        if len(self.devices) > _MAX_DEVICES:
            del self.devices[oldest := next(iter(self.devices))]
            self.class_mixes.pop(oldest, None)

    def class_mix(self) -> Floats | None:
        """Of the devices' frames together, or None if none has said."""
        return np.mean(list(self.class_mixes.values()), axis=0) if self.class_mixes else None

    def pooled(self) -> Statistics:
        """The devices' moments together, without those that lie far from the others'."""
        parts = [moments for moments in self.devices.values() if moments]
        spreads = np.sqrt([part.variance for part in parts]) + 1e-3
        means = np.array([part.mean for part in parts]) / np.median(spreads, axis=0)
        points = np.hstack([means, np.log(spreads)])
        gaps = np.abs(points - np.median(points, axis=0)).mean(axis=1)
        typical = gaps <= _OUTLYING * np.median(gaps)
        return Statistics.pooled([part for part, kept in zip(parts, typical, strict=True) if kept])


def with_state_for(
    states: list[ConditionState], condition: Condition, device: str, network: Network
) -> list[ConditionState]:
    """The states, with the condition's last, and without the least recently used if too many."""
    found = condition.best_match(states, lambda each: each.condition)
    if found is None:
        found = ConditionState(condition, State.at(_inherited_theta(states, device, network)))
    elif condition.frames >= found.condition.frames and set(found.devices) <= {device}:
        found.condition = condition  # once it is shared, no one device may move it
    others = [other for other in states if other is not found]
    if len(others) >= MAX_CONDITIONS:
        # A device that flits between conditions should push out its own, and not its peers'.
        others.remove(next((old for old in others if set(old.devices) <= {device}), others[0]))
    return [*others, found]


def _inherited_theta(states: list[ConditionState], device: str, network: Network) -> Tensor:
    """Where statistics take up a corruption, much of θ's change helps under the next one.

    Without them, θ holds the correction for the last corruption, and would do harm.
    """
    own = [each for each in states if device in each.devices]
    if not (own and network.layout.batch_layers):
        return network.source_theta
    return network.source_theta.lerp(own[-1].state.theta, _INHERITED_SHARE)
