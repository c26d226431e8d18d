"""Raising the limit on open files, since each device needs a socket."""

import resource

MAX_STREAMS = 16_384


def allow_many_sockets() -> None:
    """The usual soft limit, 1,024 open files, is too low for a fleet."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_STREAMS if hard == resource.RLIM_INFINITY else min(2 * MAX_STREAMS, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
