"""A torch classifier as a function of θ, so that every group shares one copy of the weights."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.loading import load_bundled_model
from edgetta_cloud.model.pixel_model import PixelModel
from edgetta_shared.arrays import Floats, Pixels
from edgetta_shared.frames.preprocessing import Preprocessing
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.norms import Layout, Statistics, sizes


@dataclass(frozen=True)
class Output:
    logits: Tensor
    moments: Tensor
    """The means and the variances that BatchNorm used, as two rows."""

    def statistics(self) -> Statistics:
        mean, variance = to_numpy(self.moments)
        return Statistics(mean, variance, len(self.logits))


class Network:
    """Holds nothing that a call changes for the next. Only one thread may call it at a time."""

    def __init__(
        self, model: nn.Module, preprocessing: Preprocessing, layout: Layout, hardware: Hardware
    ) -> None:
        self.layout = layout
        self.hardware = hardware
        self._model = PixelModel(model, preprocessing).fit(hardware)
        self._batch_norms = [model.get_submodule(layer.name) for layer in layout.batch_layers]
        for layer in self._batch_norms:
            # In training mode, the "running" moments then come out as the batch's own.
            layer.momentum = 1.0  # type: ignore[assignment]
        state = model.state_dict()
        self.source_theta, mean, variance = (
            torch.cat([self.tensor(np.empty(0, np.float32)), *(state[n].flatten() for n in names)])
            for names in (layout.theta, layout.mean, layout.variance)
        )
        self.source_statistics = Statistics(to_numpy(mean), to_numpy(variance))
        self._shapes = layout.theta | layout.mean | layout.variance
        self._theta_sizes, self._moment_sizes = sizes(layout.theta), sizes(layout.mean)

    @classmethod
    def load(cls, bundle: Bundle, hardware: Hardware) -> Network:
        model = load_bundled_model(bundle)
        return cls(model, bundle.manifest.preprocessing, bundle.layout, hardware)

    def tensor(self, array: Floats | Pixels) -> Tensor:
        return torch.tensor(array, device=self.hardware.device)

    def weights(self) -> dict[str, Tensor]:
        """The source's parameters outside θ."""
        parameters = self._model.model.named_parameters()
        return {name: value for name, value in parameters if name not in self._shapes}

    def __call__(
        self,
        pixels: Tensor,
        theta: Tensor,
        statistics: Statistics | None = None,
        weights: dict[str, Tensor] | None = None,
    ) -> Output:
        """BatchNorm uses `statistics`, or without them the batch's own moments."""
        given = statistics or self.source_statistics
        moments = self.tensor(np.stack([given.mean, given.variance]))
        # `.data` gives each piece a version counter of its own, as BatchNorm writes into them.
        pieces = [piece.data for piece in moments.flatten().split(2 * self._moment_sizes)]
        tensors = {
            name: piece.view(shape)
            for (name, shape), piece in zip(
                self._shapes.items(), [*theta.split(self._theta_sizes), *pieces], strict=True
            )
        }
        for layer in self._batch_norms:
            layer.training = statistics is None  # not `train()`, which wakes a fused dropout
        with self.hardware.autocast():
            return Output(self._model(pixels, tensors | (weights or {})).float(), moments)


def to_numpy(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
