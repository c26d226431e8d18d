"""The options that describe a model. Commands read this without importing torch."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

from edgetta_shared.cli.options import finite, fraction, option, positive

_PIXELS = "of pixels from 0 to 1: three values, or one for grey; default: the model's"


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d+)(?:[x×](\d+))?", text.lower())):
        raise argparse.ArgumentTypeError(f"must be like 224 or 240x320, not {text}")
    return int(sides[1]), int(sides[2] or sides[1])


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """What to prepare. Whatever is None comes from the model."""

    model: str
    images: Path | None = None
    weights: Path | None = option(None, "safetensors; for torchvision or a factory", Path, "FILE")
    classes: Path | None = option(None, "the class names, one to a line", Path, "FILE")
    input_size: tuple[int, int] | None = option(
        None, "default: the model's, or 224", _size, "N|HxW"
    )
    mean: tuple[float, ...] | None = option(None, _PIXELS, finite, "X", nargs="+")
    std: tuple[float, ...] | None = option(None, _PIXELS, positive, "X", nargs="+")
    crop_fraction: float | None = option(
        None, "the middle share of a frame to keep; default: the model's, or 1", fraction, "F"
    )
    mirror: bool | None = option(
        None,
        "whether a mirrored frame keeps its class; default: measured on clean images if there "
        "are any, and else only for ImageNet models",
        action=argparse.BooleanOptionalAction,
    )
