"""From a `MethodChoice` to a method."""

from collections.abc import Callable

from edgetta_cloud.methods.base import Method
from edgetta_cloud.methods.baselines import Eta, Stats, Tent
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.methods.gated_sam import GatedSam
from edgetta_cloud.methods.resets import Asr, Periodic
from edgetta_cloud.methods.rmemsafe import RMemSafe
from edgetta_cloud.methods.roid import Roid
from edgetta_cloud.methods.sar import FastSar, Sar
from edgetta_cloud.model.network import Network

_PLAIN: dict[str, Callable[[Network], Method]] = {
    "sar": Sar,
    "fast-sar": FastSar,
    "roid": Roid,
    "tent": Tent,
    "eta": Eta,
    "stats": Stats,
}


def build_method(choice: MethodChoice, network: Network, mirror: bool) -> Method:
    method: Method
    match choice.name:
        case "gated-sam":
            method = GatedSam(network, mirror, choice.gate, choice.sharpness)
        case "rmemsafe":
            method = RMemSafe(network, choice.gate)
        case name:
            method = _PLAIN[name](network)
    match choice.reset:
        case "asr":
            return Asr(method)
        case "periodic":
            return Periodic(method)
    return method
