"""What a user can set on a device."""

from dataclasses import dataclass
from typing import Literal, get_args

from edgetta_shared.cli.options import check_fields, fraction, option, positive, whole
from edgetta_shared.cli.plugins import STRATEGY_HELP

Share = Literal["samples", "statistics"]
Precision = Literal["auto", "fp32", "int8"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is an option of `edgetta-edge run`. `adapt` is --no-adapt, and so on."""

    upload_fraction: float = option(
        0.25, "the most of the frames seen so far to upload", fraction, "F"
    )
    share: Share = option(
        "samples", "statistics sends per-channel moments and no pixels", get_args(Share)
    )
    adapt: bool = option(True, "answer with the frozen model; upload nothing")
    shadow: bool = option(False, "adapt and report, but answer with the frozen model")
    max_kbps: float | None = option(None, "up and down together, on average", positive)
    max_daily_mb: float | None = option(None, "up and down together, in a day of UTC", positive)
    flip_average: bool = option(False, "also look at each frame mirrored, at twice the cost")
    threads: int = option(1, "threads for inference", whole(1, 1024))
    precision: Precision = option(
        "auto",
        "auto takes int8 where it is faithful and faster",
        get_args(Precision),
        not_ours=["bf16"],
    )
    provider: str = option("cpu", "an ONNX Runtime execution provider, such as cuda", str, "NAME")
    strategy: str | None = option(None, STRATEGY_HELP, str, "MODULE")

    def __post_init__(self) -> None:
        check_fields(self)
