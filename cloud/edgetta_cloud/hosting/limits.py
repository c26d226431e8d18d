"""The bounds on what one host holds. Commands read this without importing torch."""

from dataclasses import dataclass

from edgetta_shared.cli.options import option, positive, whole


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_groups: int = option(4096, "connected or stored", whole(1))
    idle_s: float = option(300.0, "without an upload, until a group leaves memory", positive)
    replay_mb: int = option(2000, "for the samples of all the groups together", whole(1))
