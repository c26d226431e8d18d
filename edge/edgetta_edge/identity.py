"""A device's id and its group."""

import re
import secrets
import socket
from dataclasses import dataclass
from pathlib import Path

from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import write_atomically
from edgetta_shared.protocol.credential import Credential
from edgetta_shared.protocol.messages import check_name


@dataclass(frozen=True)
class Identity:
    device: str
    group: str

    @classmethod
    def of(
        cls,
        device_id: str | None,
        group: str | None,
        credential: Credential | None,
        state: Path,
    ) -> Identity:
        for what, name, enrolled in (
            ("device id", device_id, credential and credential.name),
            ("group name", group, credential and credential.group),
        ):
            if name is not None:
                check_name(what, name)
                if enrolled and name != enrolled:
                    raise EdgettaError(f"the credential's {what} is {enrolled!r}, not {name!r}")
        if credential:
            return cls(credential.name, credential.group)
        device_id = device_id or _default_id(state)
        return cls(device_id, group or device_id)


def _default_id(state: Path) -> str:
    """The host's name and a random part: cloned machines must not share a learner by accident."""
    file = state / "device-id"
    if file.exists():
        stored = file.read_text("utf-8-sig", errors="replace").strip()
        check_name(f"device id in {file}", stored)
        return stored
    host = re.sub(r"[^A-Za-z0-9]+", "-", socket.gethostname())[:40].strip("-") or "device"
    fresh = f"{host}-{secrets.token_hex(4)}"
    write_atomically(file, fresh.encode())
    return fresh
