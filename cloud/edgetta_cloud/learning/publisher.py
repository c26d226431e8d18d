"""A group's record, and the rules on its versions and generations."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from edgetta_shared.errors import MessageError
from edgetta_shared.protocol.messages import Adaptation, Decision, Hello, Snapshot, trimmed
from edgetta_shared.state.checkpoints import Checkpoint, Learned, Orders

log = logging.getLogger("edgetta.learner")

# Far enough under 2**64 that counting on from a device's claim cannot overflow.
_MAX_CLAIM = 2**53
_MAX_UNDONE = 64


class Publisher:
    def __init__(
        self, name: str, checkpoint: Checkpoint, save: Callable[[Checkpoint], None] | None
    ) -> None:
        self._name, self._save = name, save
        self.checkpoint = checkpoint
        """What may be sent. Its snapshots and orders are stored before they appear here."""

    def publish(self, adaptation: Adaptation, standing: Sequence[Adaptation | None]) -> None:
        """The snapshots of the `standing` adaptations stay, and the others go."""
        ours = self.checkpoint
        kept = (s for s in ours.learned.snapshots if s.adaptation and s.adaptation in standing)
        new = Snapshot(ours.version + 1, ours.generation, adaptation)
        learned = replace(ours.learned, snapshots=(*kept, new))
        self._commit(replace(ours, version=new.version, learned=learned, time_s=time.time()))

    def catch_up(self, hello: Hello) -> None:
        """If the device holds more than we remember, issue our state again above that."""
        ours = self.checkpoint
        if hello.version > max(ours.version, _MAX_CLAIM) or hello.generation > max(
            ours.generation, _MAX_CLAIM
        ):
            raise MessageError("the version or the generation is out of range")
        above = max(ours.version, hello.version)
        if hello.generation > ours.generation:
            reason = f"{hello.device} has seen a later generation; going on from the stored state"
            generation = hello.generation + hello.alarmed
            self.reissue(ours, above, generation, Decision("rollback", reason))
        elif hello.version == above and (above, ours.generation) != (
            ours.version,
            hello.generation,
        ):
            self.reissue(ours, above, ours.generation)

    def reissue(
        self, state: Checkpoint, above: int, generation: int, decision: Decision | None = None
    ) -> None:
        """Make what `state` had learned the group's, under new versions."""
        adaptations = [each.adaptation for each in state.learned.snapshots]
        if generation != self.checkpoint.generation:  # so devices first drop what they hold
            adaptations = [None, *filter(None, adaptations)]
        undone = (*state.learned.undone, (state.version, above))[-_MAX_UNDONE:]
        self._issue(adaptations, undone, above, generation, decision)

    def reset(self, reason: str) -> None:
        ours, decision = self.checkpoint, Decision("reset", reason)
        self._issue([None], ours.learned.undone, ours.version, ours.generation + 1, decision)

    def observe(self, **changes: Any) -> None:
        """Change the disposable part, which is stored along with whatever is stored next."""
        ours = self.checkpoint
        self.checkpoint = replace(ours, observed=replace(ours.observed, **changes))

    def record(self, *decisions: Decision, orders: Orders | None = None) -> None:
        ours = self.checkpoint
        self._commit(replace(ours, orders=orders or ours.orders), *decisions)

    def _issue(
        self,
        adaptations: Sequence[Adaptation | None],
        undone: tuple[tuple[int, int], ...],
        above: int,
        generation: int,
        decision: Decision | None,
    ) -> None:
        ours = self.checkpoint
        snapshots = tuple(
            Snapshot(version, generation, adaptation)
            for version, adaptation in enumerate(adaptations, above + 1)
        )
        if generation != ours.generation:
            ours = replace(ours, observed=replace(ours.observed, alarmed=()))
        ours = replace(ours, version=above + len(snapshots), generation=generation)
        ours = replace(ours, learned=Learned(snapshots, undone), time_s=time.time())
        self._commit(ours, *filter(None, [decision]))

    def _commit(self, checkpoint: Checkpoint, *decisions: Decision) -> None:
        observed = checkpoint.observed
        dated = (replace(each, time_s=each.time_s or time.time()) for each in decisions)
        observed = replace(observed, decisions=trimmed([*observed.decisions, *dated]))
        checkpoint = replace(checkpoint, observed=observed)
        if self._save:
            self._save(checkpoint)
        self.checkpoint = checkpoint
        for each in (each for each in decisions if not each.device):
            level = logging.WARNING if each.kind == "reset" else logging.INFO
            log.log(level, "group %s: %s: %s", self._name, each.kind, each.reason)
