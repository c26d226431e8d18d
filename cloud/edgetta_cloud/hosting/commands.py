"""What an operator's commands do to a group. They read the disk, so they run off the event loop."""

from collections.abc import Iterable
from dataclasses import replace

from edgetta_cloud.hosting.group import Group
from edgetta_cloud.hosting.status import Stored
from edgetta_shared.errors import EdgettaError
from edgetta_shared.protocol.messages import Snapshot
from edgetta_shared.state.checkpoints import Checkpoint


def carry_out(group: Group, action: str, version: int, operator: str) -> None:
    learner, reason = group.loaded(), f"by {operator}"
    if action == "rollback":
        earlier = _state_at(group, version) if version else _previous(group, learner.checkpoint)
        learner.roll_back(earlier, f"to version {earlier.version}, {reason}")
    elif action == "reset":
        learner.reset(reason)
    else:
        learner.freeze(action == "freeze", reason)


def stored_states(group: Group) -> list[Stored]:
    """The states that the group can be rolled back to, the oldest first."""
    return list({each.version: Stored.of(each) for each in _oldest_first(group)}.values())


def stored_snapshot(group: Group, version: int) -> Snapshot | None:
    """The newest snapshot as of `version`, or of now for 0. None if nothing had been learned."""
    state = _state_at(group, version) if version else next(group.shelf.history(), Checkpoint())
    return next(reversed(state.learned.snapshots), None)


def _oldest_first(group: Group) -> list[Checkpoint]:
    return [each for each in group.shelf.history() if each.version][::-1]


def _state_at(group: Group, version: int) -> Checkpoint:
    """The group's state as of a version, which may be a stored state's or a snapshot's."""
    for state in _oldest_first(group):
        snapshots = tuple(each for each in state.learned.snapshots if each.version <= version)
        if version in (state.version, *(each.version for each in snapshots)):
            learned = replace(state.learned, snapshots=snapshots)
            return replace(state, version=version, learned=learned)
    raise _not_kept(group, f"version {version}")


def _previous(group: Group, now: Checkpoint) -> Checkpoint:
    """The state that led to this one. Those that an earlier rollback removed do not count."""
    for state in reversed(_oldest_first(group)):
        if state.version < now.version and not _within(state.version, now.learned.undone):
            return state
    raise _not_kept(group, "earlier version")


def _within(version: int, ranges: Iterable[tuple[int, int]]) -> bool:
    return any(first <= version <= last for first, last in ranges)


def _not_kept(group: Group, what: str) -> EdgettaError:
    name = group.key.name
    return EdgettaError(f"the group {name} keeps no {what}; `edgetta-cloud history` lists them")
