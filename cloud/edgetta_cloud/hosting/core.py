"""A server's logic, with no thread or socket: it takes messages, and gives work and replies.

The real server, the simulator and the protocol's property test all drive it in the same way:
`open`, `receive` and `close` for each device's stream; `work.take`, each job's `run`, and
`finish`; `replies` for a session that was woken; and `tidy` every few seconds.
"""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from edgetta_cloud.hosting.group import Group
from edgetta_cloud.hosting.limits import Limits
from edgetta_cloud.hosting.session import Session, credit_window
from edgetta_cloud.hosting.status import GroupKey, GroupStatus
from edgetta_cloud.hosting.work import Job, WorkQueue
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.learning.learner import Lesson
from edgetta_shared.errors import EdgettaError, LimitError, MessageError, UnavailableError
from edgetta_shared.protocol import messages as m
from edgetta_shared.state.checkpoints import Checkpoint
from edgetta_shared.state.store import Shelf, stored_groups

log = logging.getLogger("edgetta.server")

STATES_KEPT = 12
MAX_STREAMS_OF_A_DEVICE = 4
TIDY_EVERY_S = 2.0
# If nobody asks for a session's replies for this long, its front end must have died.
_ABANDONED_S = 180.0


class Core:
    def __init__(
        self,
        engines: Sequence[Engine],
        state: Path,
        limits: Limits,
        owns: Callable[[str], bool] = lambda _: True,
        clock: Callable[[], float] = time.monotonic,
        seed: int | None = None,
    ) -> None:
        """`owns` picks this core's groups by name, where several share the state folder."""
        self._engines = {engine.bundle.fingerprint: engine for engine in engines}
        self._state, self._limits, self._clock, self._seed = state, limits, clock, seed
        self.work = WorkQueue(max(engine.method.fresh for engine in engines))
        self.groups: dict[GroupKey, Group] = {}
        self._group_of: dict[Session, Group] = {}
        self._replay_bytes = limits.replay_mb * 10**6
        """How many bytes each group's replay may take."""
        for model, engine in self._engines.items():
            for name in filter(owns, stored_groups(state, engine.bundle)):
                self._add(GroupKey(model, name), is_stored=True)

    # Devices

    def open(self, hello: m.Hello) -> Session:
        key = GroupKey(hello.fingerprint, hello.group)
        if key not in self.groups and len(self.groups) >= self._limits.max_groups:
            raise LimitError(
                f"the server holds its limit of {self._limits.max_groups} groups; "
                "`edgetta-cloud forget` removes one"
            )
        group = self.groups.get(key) or self._add(key, is_stored=False)
        session = Session(hello, self._window(), self._clock())
        self._group_of[session] = group
        group.sessions.append(session)
        own = [each for each in group.sessions if each.device == hello.device]
        for old in own[:-MAX_STREAMS_OF_A_DEVICE]:  # most likely dead, and not yet timed out
            self.close(old, LimitError(f"a device has at most {MAX_STREAMS_OF_A_DEVICE} streams"))
        self._teach(session, hello)
        return session

    def receive(self, session: Session, message: m.Up, size_bytes: int = 0) -> None:
        if (group := self._group_of.get(session)) is None:
            return
        session.heard_s = self._clock()
        group.bytes_up += size_bytes
        match message:
            case m.Hello():
                self.close(session, MessageError("a stream has one hello"))
            case m.Sample() | m.Moments():
                try:
                    session.spend()
                    self._teach(session, message)
                except LimitError as error:
                    self.close(session, error)
            case m.Alarm() if not session.alarm:
                session.alarm = message
                self._teach(session, message)
            case m.Ready():
                session.is_ready = True
                session.wake()
            case m.Report():
                group.roster.hear(session.device, message)
            case m.Refusal(version, reason):
                log.debug("%s dropped snapshot %d: %s", session.device, version, reason)

    def replies(self, session: Session, sent_bytes: int = 0) -> list[m.Down] | None:
        """What to send next, given the bytes last sent. None, or an error, ends the stream."""
        if session.error:
            raise session.error
        if (group := self._group_of.get(session)) is None:
            return None
        session.polled_s = self._clock()
        group.bytes_down += sent_bytes
        if not session.is_greeted:
            return []
        replies = session.replies(group.checkpoint, self._window())
        return None if session.is_leaving and not (replies or session.waiting) else replies

    def close(self, session: Session, error: EdgettaError | None = None) -> None:
        """End a session, and drop its uploads that are still waiting."""
        if group := self._group_of.pop(session, None):
            session.error, session.is_closed = error, True
            group.sessions.remove(session)
            if session.is_greeted:
                group.roster.note_departure({each.device for each in group.sessions})
            session.wake()

    # Work

    def finish(self, jobs: Iterable[Job[Any]]) -> None:
        """Apply the results of jobs that have run."""
        for job in jobs:
            if job.checkpoint:
                job.group.announce(job.checkpoint)
            job.conclude()

    def tidy(self, is_stopping: bool = False) -> None:
        """Store and unload idle groups, or all of them, and keep the replays within their limit."""
        now_s = self._clock()
        for session in list(self._group_of):
            if is_stopping or now_s - session.polled_s > _ABANDONED_S:
                self.close(session, UnavailableError("the learner has given this stream up"))
        resident = sum(group.learner is not None for group in self.groups.values())
        self._replay_bytes = self._limits.replay_mb * 10**6 // max(resident, 1)
        for group in list(self.groups.values()):
            group.sample_curves(now_s)
            is_idle = now_s - group.used_s > self._limits.idle_s
            is_idle = is_stopping or (is_idle and not self.work.uploads.waiting(group))
            if is_stopping or not group.is_being_tidied:
                self._tidy(group, is_idle)

    # Operators

    def known(self, key: GroupKey) -> Group:
        if key not in self.groups:
            raise EdgettaError(f"there is no group {key.name!r}; `edgetta-cloud status` lists them")
        return self.groups[key]

    def status(self, key: GroupKey | None = None) -> list[GroupStatus]:
        now_s, waiting = self._clock(), self.work.uploads.waiting
        groups = [self.known(key)] if key else self.groups.values()
        return [group.status(now_s, waiting(group), in_detail=bool(key)) for group in groups]

    def forget(self, key: GroupKey) -> Job[None]:
        """Drop the group, and return the job that removes its files. Its devices start anew."""
        group = self.known(key)
        for session in list(group.sessions):
            self.close(session, UnavailableError("an operator has removed the group"))
        del self.groups[key]
        return Job(group, group.shelf.remove)

    def _teach(self, session: Session, lesson: Lesson) -> None:
        group, is_upload = self._group_of[session], isinstance(lesson, m.Upload)

        def work() -> m.Overruled | None:
            learner = group.loaded()
            batches, reply = learner.batches, learner.handle(session.device, lesson)
            if job.has_spare_time:
                learner.use_spare_time()
            if learner.batches != batches:
                learner.replay.trim(self._replay_bytes)
            return reply

        def on_result(reply: m.Overruled | None) -> None:
            group.used_s, session.overruled = self._clock(), reply or session.overruled
            if is_upload:
                group.uploads += 1
                session.note_taken()
            elif isinstance(lesson, m.Hello):
                session.is_greeted = True
                group.roster.hear(session.device)
            else:
                session.alarm = None
            session.wake()

        group.used_s = self._clock()
        on_error = partial(self.close, session)
        job = Job(group, work, on_result, on_error, lambda: not session.is_closed)
        self.work.add(job, is_upload)

    def _tidy(self, group: Group, is_idle: bool) -> None:
        learner, roster = group.learner, group.roster
        to_save = roster.hand_over() if roster.needs_saving or (is_idle and learner) else None
        is_over = learner and learner.replay.size_bytes > self._replay_bytes
        if not (to_save or is_over):
            if not learner:
                group.drop_sent_snapshots()
            if is_idle and not (
                group.sessions or roster.devices or group.checkpoint != Checkpoint()
            ):
                del self.groups[group.key]  # no device ever got in
            return

        def work() -> Checkpoint:
            group.loaded().replay.trim(self._replay_bytes)
            if to_save:
                group.save_roster(*to_save)
            return group.unload() if is_idle else group.loaded().checkpoint

        def on_result(checkpoint: Checkpoint) -> None:
            group.is_being_tidied = False
            group.announce(checkpoint)
            saved = to_save[1] if to_save else ()
            roster.decisions = tuple(each for each in roster.decisions if each not in saved)

        def on_error(_: EdgettaError) -> None:
            group.is_being_tidied, roster.needs_saving = False, True

        group.is_being_tidied = True
        self.work.add(Job(group, work, on_result, on_error))

    def _window(self) -> int:
        return credit_window(len(self._group_of), len(self.work.uploads))

    def _add(self, key: GroupKey, is_stored: bool) -> Group:
        engine = self._engines[key.model]
        shelf = Shelf(self._state, engine.bundle, key.name, STATES_KEPT)
        stored = next(shelf.history(), Checkpoint()) if is_stored else Checkpoint()
        group = self.groups[key] = Group(key, engine, shelf, stored, self._seed)
        return group
