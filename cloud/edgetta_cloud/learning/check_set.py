"""Labelled images, against which each snapshot is tested before it is sent."""

from pathlib import Path

import numpy as np
from torch import Tensor

from edgetta_cloud.data.dataset import read_dataset
from edgetta_cloud.data.sampling import sample_frames
from edgetta_cloud.learning.strategy import ServerStrategy
from edgetta_cloud.model.network import Network, to_numpy
from edgetta_shared.arrays import Floats
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.norms import Statistics
from edgetta_shared.protocol.messages import Adaptation
from edgetta_shared.signals.condition import Condition

LEAST_IMAGES, MOST_IMAGES = 32, 256
_BATCH = 64
_MOST_LOSS = 0.02
_LEAST_KEPT_SHARE = 0.8


class CheckSet:
    def __init__(self, folder: Path, network: Network, strategy: ServerStrategy) -> None:
        bundle = strategy.bundle
        items = read_dataset(folder, bundle.manifest.classes)
        if items[0].label is None:
            raise EdgettaError(f"the check set {folder} needs class folders, or a labels.csv")
        paths = [item.path for item in items]
        frames, places = sample_frames(bundle.manifest.preprocessing, paths, MOST_IMAGES)
        if len(frames) < LEAST_IMAGES:
            raise EdgettaError(
                f"a check set needs {LEAST_IMAGES} images; {folder} has {len(frames)}"
            )
        self._network, self._labels = network, np.array([items[place].label for place in places])
        self._pixels = network.tensor(frames)
        self._condition = Condition.of(np.array([strategy.observe(frame) for frame in frames]))
        self._frozen = self._accuracy(bundle.source_theta, bundle.source_statistics)
        self._renormalised = self._accuracy(bundle.source_theta, None)

    def failure(self, adaptation: Adaptation) -> str | None:
        """Why the adaptation must not be sent, or None.

        Statistics for fog are wrong for images without it. So a snapshot for another condition
        than the set's is tested by its θ alone, and need only not have broken the model.
        """
        if adaptation.condition.matches(self._condition):
            found = self._accuracy(adaptation.theta, adaptation.statistics)
            source, least = self._frozen, self._frozen - _MOST_LOSS
        else:
            found = self._accuracy(adaptation.theta, None)
            source, least = self._renormalised, _LEAST_KEPT_SHARE * self._renormalised
        if found >= least:
            return None
        return f"it scores {found:.0%} on the check set, and the source {source:.0%}"

    def _accuracy(self, theta: Floats, statistics: Statistics | None) -> float:
        network = self._network
        batches: tuple[Tensor, ...] = self._pixels.tensor_split(-(-len(self._labels) // _BATCH))
        logits = [
            to_numpy(network(each, network.tensor(theta), statistics).logits) for each in batches
        ]
        return float(np.mean(np.concatenate(logits).argmax(axis=1) == self._labels))
