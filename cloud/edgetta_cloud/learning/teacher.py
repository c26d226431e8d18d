"""A larger, frozen model that labels the samples for distillation."""

from torch import Tensor
from torch.nn.functional import interpolate

from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.loading import load_model
from edgetta_cloud.model.options import ModelOptions
from edgetta_cloud.model.pixel_model import PixelModel
from edgetta_cloud.model.preprocessing import choose_preprocessing
from edgetta_shared.errors import EdgettaError


class Teacher:
    def __init__(self, name: str, classes: int, hardware: Hardware) -> None:
        loaded = load_model(name)
        preprocessing = choose_preprocessing(loaded, ModelOptions(model=name))
        self._hardware = hardware
        self._model = PixelModel(loaded.module, preprocessing).fit(hardware)
        found = self.logits(self._model.blank(1)).shape[1]
        if found != classes:
            raise EdgettaError(f"the teacher has {found} classes, and the bundle has {classes}")

    def logits(self, pixels: Tensor) -> Tensor:
        if pixels.shape[1:3] != self._model.size:
            images = pixels.permute(0, 3, 1, 2).float()
            pixels = interpolate(images, self._model.size, mode="bilinear", antialias=True)
            pixels = pixels.permute(0, 2, 3, 1)
        with self._hardware.autocast():
            logits: Tensor = self._model(pixels)
        return logits.float()
