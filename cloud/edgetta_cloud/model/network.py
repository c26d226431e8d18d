"""A torch classifier as a function of θ, so that every group shares one copy of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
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
from edgetta_shared.model.references import Matching, References


@dataclass(frozen=True)
class Output:
    logits: Tensor
    moments: Tensor
    """The means and the variances that BatchNorm used, as two rows."""

    matching: Matching | None = None

    def statistics(self) -> Statistics:
        """Those under which the same θ gives the same answers, one frame at a time."""
        mean, variance = to_numpy(self.moments)
        used = Statistics(mean, variance, len(self.logits))
        return self.matching.restate(used) if self.matching else used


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
        self._matching: Matching | None = None
        self.class_mix: Tensor | None = None

    @classmethod
    def load(cls, bundle: Bundle, hardware: Hardware) -> Network:
        model = load_bundled_model(bundle)
        return cls(model, bundle.manifest.preprocessing, bundle.layout, hardware)

    def tensor(self, array: Floats | Pixels) -> Tensor:
        return torch.tensor(array, device=self.hardware.device)

    def epsilon(self) -> Floats:
        """What BatchNorm adds to each channel's variance."""
        values = [getattr(layer, "eps", 0.0) for layer in self._batch_norms]
        return np.repeat(values, self._moment_sizes).astype(np.float32)

    @contextmanager
    def matched(self, references: References | None, mix: Floats | None) -> Iterator[None]:
        """Within the block, batches are taken to have this mix of classes, if both are given.

        They are normalised to the references of that mix, and the logits gain its logarithm, so
        that learning has no reason to put the mix into θ.
        """
        if references and mix is not None:
            self._matching = Matching(references, mix, self.layout, self.source_statistics)
            self.class_mix = self.tensor(mix).float().clamp(min=1e-6)
        try:
            yield
        finally:
            self._matching = self.class_mix = None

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
        if matching := None if statistics else self._matching:
            theta = torch.cat(Matching.apply(theta, self.tensor(matching.factors)))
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
            logits = self._model(pixels, tensors | (weights or {})).float()
        if self.class_mix is not None:
            logits = logits + self.class_mix.log()
        return Output(logits, moments, matching)


def to_numpy(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy()
