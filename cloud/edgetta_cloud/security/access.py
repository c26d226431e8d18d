"""Who is at the other end of a call, and whether they may do what they ask."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from edgetta_cloud.security.authority import Authority, Member
from edgetta_shared.errors import EdgettaError
from edgetta_shared.protocol.credential import Role
from edgetta_shared.protocol.messages import Hello

type Context = grpc.aio.ServicerContext[Any, Any]

_RECHECK_S = 1.0


class AccessError(EdgettaError):
    pass


@dataclass(frozen=True)
class Caller:
    """Without an authority there is no member, and every caller may do everything."""

    member: Member | None = None
    record: Path | None = None

    @classmethod
    def of(cls, context: Context, authority: Authority | None, *roles: Role) -> Caller:
        if authority is None:
            return cls()
        certificate = next(iter(context.auth_context()["x509_pem_cert"])).decode()
        if (member := authority.member(certificate)) is None:
            raise AccessError("the credential has been revoked, or has expired")
        if member.role not in roles:
            raise AccessError(f"this needs the role '{roles[0]}', and not '{member.role}'")
        return cls(member, authority.record_of(certificate))

    def check(self, hello: Hello) -> None:
        if (own := self.member) and (hello.device, hello.group) != (own.name, own.group):
            raise AccessError(f"the credential is for {own.name!r} in the group {own.group!r}")

    async def until_revoked(self) -> None:
        """Raises when the caller's credential stops being good."""
        if not (self.member and self.record):
            return await asyncio.Future[None]()
        while self.record.exists() and time.time() < self.member.expires_s:
            await asyncio.sleep(_RECHECK_S)
        raise AccessError("the credential has been revoked, or has expired")
