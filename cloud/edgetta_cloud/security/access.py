"""Who is at the other end of a call, and whether they may do what they ask."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from edgetta_cloud.security.authority import Authority, Member
from edgetta_shared.errors import EdgettaError, UnavailableError
from edgetta_shared.protocol.credential import Role
from edgetta_shared.protocol.messages import Hello

log = logging.getLogger("edgetta.server")

type Context = grpc.aio.ServicerContext[Any, Any]

_RECHECK_S = 1.0


class AccessError(EdgettaError):
    pass


@dataclass(frozen=True)
class Caller:
    """Without an authority there is no member, and every caller may do everything."""

    member: Member | None = None
    look_up: Callable[[], Member] | None = None

    @classmethod
    def of(cls, context: Context, authority: Authority | None, *roles: Role) -> Caller:
        if authority is None:
            return cls()
        certificate = next(iter(context.auth_context()["x509_pem_cert"])).decode()
        look_up = partial(_member, authority, authority.record_of(certificate))
        member = look_up()
        if member.role not in roles:
            raise AccessError(f"this needs the role '{roles[0]}', and not '{member.role}'")
        authority.retire_earlier(member)
        return cls(member, look_up)

    def check(self, hello: Hello) -> None:
        if (own := self.member) and (hello.device, hello.group) != (own.name, own.group):
            raise AccessError(f"the credential is for {own.name!r} in the group {own.group!r}")

    async def until_revoked(self) -> None:
        """Wait, and raise once the caller's credential is revoked, replaced or expired."""
        if not self.look_up:
            return await asyncio.Future[None]()
        while self.look_up():
            await asyncio.sleep(_RECHECK_S)


def _member(authority: Authority, record: Path) -> Member:
    try:
        member = authority.member(record)
    except OSError as error:
        log.error("cannot read an enrolment: %s", error)
        raise UnavailableError(
            f"it cannot read this credential's record in its authority ({error.strerror})"
        ) from error
    if member is None:
        raise AccessError("the credential has been revoked or replaced, or has expired")
    return member
