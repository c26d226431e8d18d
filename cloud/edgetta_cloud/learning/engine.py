"""What all the learners of a server share: the bundle, the frozen weights and the method."""

from dataclasses import dataclass

from torch import Tensor

from edgetta_cloud.learning.check_set import CheckSet
from edgetta_cloud.learning.strategy import ServerStrategy
from edgetta_cloud.learning.teacher import Teacher
from edgetta_cloud.methods.base import Batch, Method
from edgetta_cloud.methods.build import build_method
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.network import Network
from edgetta_shared.arrays import Pixels
from edgetta_shared.cli.plugins import load_strategy
from edgetta_shared.model.bundle import Bundle


@dataclass(frozen=True)
class Engine:
    bundle: Bundle
    choice: MethodChoice
    network: Network
    method: Method
    strategy: ServerStrategy
    teacher: Teacher | None
    check_set: CheckSet | None

    @classmethod
    def load(
        cls, bundle: Bundle, choice: MethodChoice, hardware: Hardware, clean: Pixels | None = None
    ) -> Engine:
        network = Network.load(bundle, hardware)
        classes = len(bundle.manifest.classes)
        teacher = Teacher(choice.teacher, classes, hardware) if choice.teacher else None
        method = build_method(choice, network, bundle.manifest.mirror, clean)
        module = choice.strategy
        kind = load_strategy(module, "ServerStrategy") if module else ServerStrategy
        strategy = kind(bundle)
        checks = CheckSet(choice.check_set, network, strategy) if choice.check_set else None
        return cls(bundle, choice, network, method, strategy, teacher, checks)

    def annotate(self, pixels: Tensor) -> Batch:
        """Add what the frozen models say of new samples.

        The source uses the batch's statistics, as ROID's copy of it does.
        """
        network = self.network
        source = network(pixels, network.source_theta).logits if self.method.needs_source else None
        return Batch(pixels, source, self.teacher.logits(pixels) if self.teacher else None)
