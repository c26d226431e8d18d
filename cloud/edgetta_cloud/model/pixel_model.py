"""Wrapping a torch classifier so that it takes raw pixels, as the bundle's graphs do."""

from typing import Self

import torch
from torch import Tensor, nn

from edgetta_cloud.model.hardware import Hardware
from edgetta_shared.frames.preprocessing import Preprocessing

_LUMA = (0.299, 0.587, 0.114)


class PixelModel(nn.Module):
    gain: Tensor
    offset: Tensor
    luma: Tensor

    def __init__(self, model: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model = model
        self.size = (preprocessing.height, preprocessing.width)
        self.channels = len(preprocessing.mean)
        # A whole row of each: broadcasting over three channels at a time is ten times slower.
        mean, std = (
            torch.tensor(values).repeat(preprocessing.width)
            for values in (preprocessing.mean, preprocessing.std)
        )
        self.register_buffer("gain", 1 / (255 * std))
        self.register_buffer("offset", -mean / std)
        self.register_buffer("luma", torch.tensor(_LUMA))
        self._order = torch.contiguous_format

    def forward(self, pixels: Tensor, tensors: dict[str, Tensor] | None = None) -> Tensor:
        """`pixels` are RGB from 0 to 255, channel last. `tensors` stand in for the model's own."""
        values = pixels.float()
        if self.channels == 1:
            values = (values * self.luma).sum(dim=3, keepdim=True)
        values = (values.flatten(2) * self.gain + self.offset).unflatten(2, (-1, self.channels))
        values = values.permute(0, 3, 1, 2).clone(memory_format=self._order)
        logits: Tensor = torch.func.functional_call(self.model, tensors or {}, (values,))
        return logits

    def fit(self, hardware: Hardware) -> Self:
        """Move to the hardware, in the memory order and the precision that are fastest there."""
        self.to(hardware.device)
        self._set_order(torch.channels_last)
        try:
            self(self.blank(2))
        except RuntimeError:  # a model that flattens with `view` needs the plain order
            self._set_order(torch.contiguous_format)
        for module in self.model.modules():
            if hardware.bfloat16 and isinstance(module, nn.Conv2d | nn.Linear):
                module.bfloat16()  # once, where autocast would do it on every call
        return self

    def blank(self, frames: int) -> Tensor:
        return self.gain.new_zeros(frames, *self.size, 3)

    def _set_order(self, order: torch.memory_format) -> None:
        self._order = order
        for module in self.model.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.clone(memory_format=order)
