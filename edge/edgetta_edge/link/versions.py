"""The device's side of the rules on versions and generations."""

from dataclasses import dataclass, replace

from edgetta_shared.protocol.messages import Hello, Snapshot


@dataclass(frozen=True)
class Versions:
    version: int = 0
    generation: int = 0
    alarmed: bool = False
    """This generation collapsed here. Nothing more from it is accepted, or uploaded to it."""
    overruled: bool = False
    """The rest of the group saw no collapse, so the alarm ends at the next shift."""

    def hello(self, fingerprint: str, device: str, group: str) -> Hello:
        return Hello(fingerprint, device, group, self.version, self.generation, self.alarmed)

    def refusal(self, snapshot: Snapshot) -> str:
        """Why the snapshot must be dropped, or the empty string."""
        if snapshot.version <= self.version:
            return f"version {snapshot.version} is not newer than {self.version}"
        if snapshot.generation < self.generation:
            return f"generation {snapshot.generation} was reset"
        if snapshot.generation == self.generation and self.alarmed:
            return f"generation {snapshot.generation} collapsed on this device"
        return ""

    def brings_reset(self, snapshot: Snapshot) -> bool:
        """Whether the snapshot resets the device. One that has alarmed has reset already."""
        return snapshot.generation > self.generation and not self.alarmed

    def accepting(self, snapshot: Snapshot) -> Versions:
        return Versions(snapshot.version, snapshot.generation)

    def alarming(self) -> Versions:
        return replace(self, alarmed=True, overruled=False)

    def overruling(self, generation: int) -> Versions:
        return replace(self, overruled=self.alarmed and generation == self.generation)

    def shifting(self) -> Versions:
        return Versions(self.version, self.generation) if self.overruled else self
