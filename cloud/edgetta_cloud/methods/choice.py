"""The methods and their options by name. Commands read this without importing torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from edgetta_shared.errors import EdgettaError

MethodName = Literal["gated-sam", "sar", "fast-sar", "roid", "rmemsafe", "tent", "eta", "stats"]
ResetName = Literal["collapse", "asr", "periodic", "none"]


@dataclass(frozen=True, kw_only=True)
class MethodChoice:
    name: MethodName = "gated-sam"
    reset: ResetName = "collapse"
    """`asr` and `periodic` come on top of collapse recovery. `none` is for ablations."""
    teacher: str | None = None
    check_set: Path | None = None
    gate: bool = True
    sharpness: bool = True

    def __post_init__(self) -> None:
        for what, value, known in (
            ("method", self.name, get_args(MethodName)),
            ("reset", self.reset, get_args(ResetName)),
        ):
            if value not in known:
                raise EdgettaError(f"unknown {what} {value!r}; choose from {', '.join(known)}")
        if self.name != "gated-sam" and (self.teacher or not self.sharpness):
            raise EdgettaError("only gated-sam takes a teacher, or can do without its sharpness")
        if not self.gate and self.name not in ("gated-sam", "rmemsafe"):
            raise EdgettaError(f"{self.name} has no gate")
