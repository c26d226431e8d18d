"""The methods and their options by name. Commands read this without importing torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from edgetta_shared.cli.options import option
from edgetta_shared.cli.plugins import STRATEGY_HELP
from edgetta_shared.errors import EdgettaError

MethodName = Literal[
    "gated-sam", "sar", "fast-sar", "roid", "rmemsafe", "tent", "eta", "stats",
    "rotta", "note", "cotta", "eata",
]  # fmt: skip
ResetName = Literal["collapse", "asr", "periodic", "none"]

CENTRAL_ONLY = {
    "rotta": "its memory ages by every frame, and a device uploads only a few",
    "note": "it normalises each frame by that frame's own moments, which a device's graph cannot",
    "cotta": "it learns every weight, and a snapshot carries only the normalisation layers",
    "eata": "it needs clean images, which `serve` is not given (eta is the same without them)",
}
"""The methods that cannot work behind a device, and why."""


@dataclass(frozen=True, kw_only=True)
class MethodChoice:
    name: MethodName = option("gated-sam", "how to learn", get_args(MethodName), flag="--method")
    reset: ResetName = option(
        "collapse", "asr and periodic add to recovery from collapse", get_args(ResetName)
    )
    teacher: str | None = option(
        None, "a larger model, with the same classes, to distil", str, "MODEL"
    )
    check_set: Path | None = option(
        None, "labelled images to test each snapshot on", lambda text: Path(text).resolve(), "DIR"
    )
    strategy: str | None = option(None, STRATEGY_HELP, str, "MODULE")
    gate: bool = True
    sharpness: bool = True
    central: bool = False
    """One machine answers every frame and learns from it, as in the papers."""

    def __post_init__(self) -> None:
        for what, value, known in (
            ("method", self.name, get_args(MethodName)),
            ("reset", self.reset, get_args(ResetName)),
        ):
            if value not in known:
                raise EdgettaError(f"unknown {what} {value!r}; choose from {', '.join(known)}")
        if self.name in CENTRAL_ONLY and not self.central:
            raise EdgettaError(
                f"{self.name} cannot work behind a device: {CENTRAL_ONLY[self.name]}. "
                f"Try it with `edgetta-sim compare --arms {self.name},central`"
            )
        if self.reset == "asr" and self.name in ("rotta", "note", "cotta"):
            raise EdgettaError(f"asr resets θ layer by layer, and {self.name} learns more than θ")
        if self.name != "gated-sam" and (self.teacher or not self.sharpness):
            raise EdgettaError("only gated-sam takes a teacher, or can do without its sharpness")
        if not self.gate and self.name not in ("gated-sam", "rmemsafe"):
            raise EdgettaError(f"{self.name} has no gate")
