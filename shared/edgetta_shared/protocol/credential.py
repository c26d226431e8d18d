"""The one file that a device, an operator or a server needs for mutual TLS."""

import ssl
from pathlib import Path
from typing import Literal

import msgspec

from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import read_text, write_atomically

FORMAT = 1
SERVER_NAME = "edgetta-server"
"""Only a fleet's own authority is trusted, so its server has this name at any address."""

Role = Literal["device", "operator", "server"]


class Credential(msgspec.Struct, frozen=True, kw_only=True):
    """The server goes by the certificate. The other fields tell the holder what it says."""

    format: int = FORMAT
    role: Role
    name: str
    group: str
    server: str | None = None
    authority: str
    certificate: str
    key: str

    @classmethod
    def read(cls, path: Path, role: Role) -> Credential:
        try:
            credential = msgspec.json.decode(read_text(path), type=cls)
            for certificate in (credential.authority, credential.certificate):
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate)
        except (msgspec.DecodeError, ssl.SSLError, ValueError, TypeError) as error:
            raise EdgettaError(
                f"{path} is not a credential from `edgetta-cloud enrol`: {error}"
            ) from error
        if credential.format != FORMAT:
            raise EdgettaError(f"{path} has format {credential.format}; edgetta reads {FORMAT}")
        if credential.role != role:
            raise EdgettaError(f"{path} has the role '{credential.role}', and this needs '{role}'")
        return credential

    def write(self, path: Path) -> None:
        write_atomically(path, msgspec.json.format(msgspec.json.encode(self), indent=1))

    def __repr__(self) -> str:
        return f"<credential of the {self.role} {self.name}>"  # never the key
