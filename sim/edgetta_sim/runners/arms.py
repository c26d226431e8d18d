"""An arm of an experiment: one way of answering the stream."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from edgetta_cloud.methods.choice import MethodChoice
from edgetta_edge.settings import Settings
from edgetta_shared.cli.options import non_negative, option, positive
from edgetta_shared.errors import EdgettaError

ARM_HELP = (
    "METHOD or 'offline', and then any of ,central ,upload=F ,share=statistics ,reset=NAME "
    ",teacher=MODEL ,precision=fp32|int8 ,kbps=N ,no-gate ,no-sharpness ,flip-average"
)


@dataclass(frozen=True, kw_only=True)
class Timing:
    """How long things take on the virtual clock. The defaults are ResNet-18's on two cores."""

    fps: float = option(30.0, "frames a second", positive)
    link_delay_s: float = option(0.02, "each way", non_negative)
    link_kbps: float | None = option(None, "each way; default: no limit", positive)
    step_s: float = option(0.6, "the virtual time of a learning step", non_negative)
    build_s: float = 0.05
    review_s: float = 0.6

    def check_real_time(self) -> None:
        if self != Timing(fps=self.fps):
            raise EdgettaError("--processes runs in real time, so it takes no link or step options")


@dataclass(frozen=True)
class Arm:
    name: str
    place: Literal["split", "central", "offline"] = "split"
    """Central: one machine sees every frame. Offline: the device has no server."""
    choice: MethodChoice = field(default_factory=MethodChoice)
    settings: Settings = field(default_factory=Settings)

    @classmethod
    def parse(cls, text: str) -> Arm:
        method, *options = (part.strip() for part in text.split(","))
        arm = cls(text, "offline" if method == "offline" else "split")
        choice: dict[str, Any] = {} if method == "offline" else {"name": method}
        settings: dict[str, Any] = {}
        for part in options:
            match part.split("=", 1):
                case ["central"] if method != "offline":
                    arm, choice["central"] = replace(arm, place="central"), True
                case ["upload", value] if value.replace(".", "", 1).isdecimal():
                    settings["upload_fraction"] = float(value)
                case ["kbps", value] if value.replace(".", "", 1).isdecimal():
                    settings["max_kbps"] = float(value)
                case [("share" | "precision") as key, value]:
                    settings[key] = value
                case ["flip-average"]:
                    settings["flip_average"] = True
                case [("reset" | "teacher") as key, value]:
                    choice[key] = value
                case [("no-gate" | "no-sharpness") as key]:
                    choice[key.removeprefix("no-")] = False
                case _:
                    raise EdgettaError(f"cannot read {part!r} in {text!r}; an arm is {ARM_HELP}")
        if arm.place == "central" and settings:
            raise EdgettaError(f"{text!r} is central, so it has no device to take those options")
        return replace(arm, choice=MethodChoice(**choice), settings=Settings(**settings))
