"""What one arm did on each frame of a stream."""

from dataclasses import dataclass, field
from typing import Any

from edgetta_edge.results import Diagnostics


@dataclass
class Trace:
    name: str
    answers: list[int] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    diagnostics: list[Diagnostics] = field(default_factory=list)
    totals: dict[str, Any] = field(default_factory=dict)
    """The fields of a device's `Summary`, or those of them that apply."""

    def add(self, answer: int, entropy: float, diagnostics: Diagnostics) -> None:
        self.answers.append(answer)
        self.entropies.append(entropy)
        self.diagnostics.append(diagnostics)
