"""A whole strategy in one file: conditions by brightness alone, and it always adapts."""

from dataclasses import replace

import numpy as np

from edgetta_edge.strategies.base import Estimate, Strategy, Verdict
from edgetta_shared.model.runtime import StatisticsModel
from edgetta_shared.signals.condition import Condition

FRAMES = 16


def brightness(pixels):
    return np.array([pixels.mean() / 255], np.float32)


class DeviceStrategy(Strategy):
    is_teaching = True

    def __init__(self, setup):
        super().__init__(setup)
        self.restart()

    def observe(self, seen):
        self.frames = [*self.frames, seen.pixels][:FRAMES]
        if self.condition is None and len(self.frames) == FRAMES:
            self.condition = Condition.of(np.array([brightness(each) for each in self.frames]))
        return self.is_teaching

    def review(self, wants_statistics):
        if self.is_reviewed or len(self.frames) < FRAMES:
            return None
        self.is_reviewed, pixels = True, np.stack(self.frames)
        return lambda: self.statistics_of(pixels)

    def statistics_of(self, pixels):
        if not len(weights := np.ones(len(self.setup.bundle.layout.batch_layers))):
            return None
        return StatisticsModel(self.setup.bundle, self.setup.runtime).run(pixels, weights)[1]

    def estimate(self, result):
        return Estimate(Verdict(True, "the toy always adapts"), result)

    def restart(self):
        self.frames, self.is_reviewed = [], False


class ServerStrategy:
    def __init__(self, bundle):
        self.bundle = bundle

    def observe(self, pixels):
        return brightness(pixels)

    def estimate(self, before, batch):
        return replace(batch, frames=FRAMES)
