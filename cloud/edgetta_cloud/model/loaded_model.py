"""A loaded model, with its preprocessing, its class names and the files that rebuild it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, ImageNetInfo
from torch import Tensor, nn

from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import read_text
from edgetta_shared.model.bundle import ModelKind

USUAL_INPUT: dict[str, Any] = {
    "input_size": (3, 224, 224),
    "crop_pct": 1.0,
    "interpolation": "bilinear",
    "mean": IMAGENET_DEFAULT_MEAN,
    "std": IMAGENET_DEFAULT_STD,
}


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    module: nn.Module
    kind: ModelKind
    factory: str | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    """Files that the bundle needs to rebuild the model, apart from the weights."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """Where its preprocessing differs from `USUAL_INPUT`."""
    names: list[str] = field(default_factory=list)
    imagenet: bool = False
    """Whether 1,000 classes would be ImageNet's."""

    def is_imagenet(self, classes: int) -> bool:
        return self.imagenet and classes == 1000

    def class_names(self, count: int) -> list[str]:
        if len(self.names) == count:
            return self.names
        if self.is_imagenet(count):
            info = ImageNetInfo()
            return [info.index_to_description(index).split(",")[0] for index in range(count)]
        return [str(index) for index in range(count)]


class LogOf(nn.Module):
    """Turns a model that gives probabilities into one that gives logits."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, images: Tensor) -> Tensor:
        probabilities: Tensor = self.inner(images)
        return probabilities.float().clamp(min=1e-30).log()


def read_json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise EdgettaError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(found, dict):
        raise EdgettaError(f"{path} does not describe a model")
    return found
