"""What a user can set on a device."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from edgetta_shared.errors import EdgettaError

Share = Literal["samples", "statistics"]
Precision = Literal["auto", "fp32", "int8"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    upload_fraction: float = 0.25
    """The most of the frames seen so far that may have been uploaded, at any moment."""
    share: Share = "samples"
    """With "statistics", per-channel moments leave the device, and no pixels."""
    adapt: bool = True
    shadow: bool = False
    """Adapt, and report what that would answer, but answer with the frozen model."""
    class_prior: bool = True
    """On a shifted stream of few classes, settle a few unsure answers by the recent ones."""
    max_kbps: float | None = None
    """For both directions together, on average."""
    max_daily_mb: float | None = None
    """For both directions together, in each day of UTC."""
    flip_average: bool = False
    """Blend in the answer to the mirrored frame. It doubles the cost of a frame."""
    threads: int = 1
    precision: Precision = "auto"
    """With "auto", int8 where it is faithful to the model and faster on this processor."""
    provider: str = "cpu"
    """An ONNX Runtime execution provider, such as "cuda" or "openvino"."""

    def __post_init__(self) -> None:
        if not 0 <= self.upload_fraction <= 1:
            raise EdgettaError(f"upload_fraction must be from 0 to 1, not {self.upload_fraction}")
        for name in ("max_kbps", "max_daily_mb"):
            if (limit := getattr(self, name)) is not None and not 0 < limit < math.inf:
                raise EdgettaError(f"{name} must be above 0, not {limit}")
        if self.threads < 1:
            raise EdgettaError(f"threads must be 1 or more, not {self.threads}")
        if self.share not in get_args(Share):
            raise EdgettaError(f"share must be 'samples' or 'statistics', not {self.share!r}")
        if self.precision not in get_args(Precision):
            raise EdgettaError(f"precision must be auto, fp32 or int8, not {self.precision!r}")
