"""The bounds on what one host holds. Commands read this without importing torch."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_groups: int = 4096
    """Connected or stored."""
    idle_s: float = 300.0
    """After so long without an upload, a group's learner leaves memory."""
    replay_mb: int = 2000
    """For the samples of all the groups together."""
