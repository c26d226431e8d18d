"""The devices that a group has seen, connected or not, and what they last said."""

import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from edgetta_shared.protocol.messages import Decision, Report, trimmed
from edgetta_shared.state.checkpoints import DeviceSeen

_MAX_ABSENT_DEVICES = 64
# So that after a crash, the time when a device was last seen is at most this far out.
_SAVE_EVERY_S = 3600.0


class Roster:
    def __init__(self, devices: Iterable[DeviceSeen]) -> None:
        self.devices = {each.name: each for each in devices}
        """In the order in which they were last heard from."""
        self.decisions: tuple[Decision, ...] = ()
        """The decisions that devices have reported since the last save."""
        self.needs_saving = False
        self._saved_s = time.time()

    def hear(self, name: str, report: Report | None = None) -> None:
        before, now_s = self.devices.pop(name, None), time.time()
        self.needs_saving |= before is None or now_s - self._saved_s > _SAVE_EVERY_S
        if report:
            dated = (replace(each, device=name, time_s=now_s) for each in report.decisions)
            self.decisions = trimmed([*self.decisions, *dated])
        report = report or (before.report if before else Report())
        self.devices[name] = DeviceSeen(name, now_s, replace(report, decisions=()))

    def note_departure(self, connected: Collection[str]) -> None:
        self.needs_saving = True
        for name in [name for name in self.devices if name not in connected][:-_MAX_ABSENT_DEVICES]:
            del self.devices[name]

    def hand_over(self) -> tuple[tuple[DeviceSeen, ...], tuple[Decision, ...]]:
        """Return the devices and decisions to save, and note that they are being saved."""
        self.needs_saving, self._saved_s = False, time.time()
        return tuple(self.devices.values()), self.decisions
