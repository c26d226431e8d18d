"""Building the method that a `MethodChoice` names."""

from collections.abc import Callable

from edgetta_cloud.methods.base import Method
from edgetta_cloud.methods.baselines import Eta, Stats, Tent
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.methods.gated_sam import GatedSam
from edgetta_cloud.methods.peers.cotta import Cotta
from edgetta_cloud.methods.peers.eata import Eata
from edgetta_cloud.methods.peers.note import Note
from edgetta_cloud.methods.peers.rotta import Rotta
from edgetta_cloud.methods.resets import Asr, Periodic
from edgetta_cloud.methods.rmemsafe import RMemSafe
from edgetta_cloud.methods.roid import Roid
from edgetta_cloud.methods.sar import FastSar, Sar
from edgetta_cloud.model.network import Network
from edgetta_shared.arrays import Pixels

_PLAIN: dict[str, Callable[[Network], Method]] = {
    "sar": Sar,
    "fast-sar": FastSar,
    "roid": Roid,
    "tent": Tent,
    "eta": Eta,
    "stats": Stats,
    "rotta": Rotta,
    "note": Note,
    "cotta": Cotta,
}


def build_method(
    choice: MethodChoice, network: Network, mirror: bool, clean: Pixels | None = None
) -> Method:
    """`clean` holds frames from before any shift, which only EATA needs."""
    method: Method
    match choice.name:
        case "gated-sam":
            method = GatedSam(network, mirror, choice.gate, choice.sharpness)
        case "rmemsafe":
            method = RMemSafe(network, choice.gate)
        case "eata":
            method = Eata(network, clean)
        case name:
            method = _PLAIN[name](network)
    match choice.reset:
        case "asr":
            return Asr(method)
        case "periodic":
            return Periodic(method)
    return method
