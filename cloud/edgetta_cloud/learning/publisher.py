"""What a group has issued, and the rules on its versions and generations."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from edgetta_shared.errors import MessageError
from edgetta_shared.protocol.messages import (
    MAX_DECISIONS,
    Adaptation,
    Checkpoint,
    Decision,
    Hello,
    Snapshot,
)

log = logging.getLogger("edgetta.learner")

# Far enough under 2**64 that counting on from a device's claim cannot overflow.
_MAX_CLAIM = 2**53


class Publisher:
    def __init__(
        self, name: str, checkpoint: Checkpoint, save: Callable[[Checkpoint], None] | None
    ) -> None:
        self._name, self._save = name, save
        self.checkpoint = checkpoint
        """What may be sent. It is replaced whole, once stored, so any thread may read it."""

    def publish(self, adaptation: Adaptation, standing: Sequence[Adaptation | None]) -> None:
        """The snapshots of the `standing` adaptations stay, and the others go."""
        ours = self.checkpoint
        kept = (old for old in ours.snapshots if old.adaptation and old.adaptation in standing)
        new = Snapshot(ours.version + 1, ours.generation, adaptation)
        self._commit(replace(ours, version=new.version, snapshots=(*kept, new)))

    def catch_up(self, hello: Hello) -> None:
        """If the device holds more than we remember, issue our state again above that."""
        ours = self.checkpoint
        if hello.version > max(ours.version, _MAX_CLAIM) or hello.generation > max(
            ours.generation, _MAX_CLAIM
        ):
            raise MessageError("the version or the generation is out of range")
        is_behind = hello.version == ours.version and hello.generation < ours.generation
        if hello.version > ours.version or is_behind:
            self.reissue(hello.version)

    def reissue(self, above: int, decision: Decision | None = None) -> None:
        ours = self.checkpoint
        adaptations = [snapshot.adaptation for snapshot in ours.snapshots]
        self._issue(adaptations, above, ours.generation, decision)

    def begin_generation(
        self, decision: Decision, adaptations: Iterable[Adaptation] = (), least: int = 0
    ) -> None:
        ours = self.checkpoint
        self._issue([None, *adaptations], ours.version, max(ours.generation + 1, least), decision)

    def record(self, decision: Decision, frozen: bool | None = None) -> None:
        ours = self.checkpoint
        self._commit(ours if frozen is None else replace(ours, frozen=frozen), decision)

    def _issue(
        self,
        adaptations: Sequence[Adaptation | None],
        above: int,
        generation: int,
        decision: Decision | None,
    ) -> None:
        snapshots = tuple(
            Snapshot(version, generation, adaptation)
            for version, adaptation in enumerate(adaptations, above + 1)
        )
        version = above + len(snapshots)
        issued = replace(self.checkpoint, version=version, generation=generation)
        self._commit(replace(issued, snapshots=snapshots), decision)

    def _commit(self, checkpoint: Checkpoint, decision: Decision | None = None) -> None:
        checkpoint = replace(checkpoint, time_s=time.time())
        if decision:
            decisions = (*checkpoint.decisions, replace(decision, time_s=checkpoint.time_s))
            checkpoint = replace(checkpoint, decisions=decisions[-MAX_DECISIONS:])
        if self._save:
            self._save(checkpoint)
        self.checkpoint = checkpoint
        if decision:
            level = logging.WARNING if decision.kind == "reset" else logging.INFO
            log.log(level, "group %s: %s: %s", self._name, decision.kind, decision.reason)
