"""The one file that a device, an operator or a server needs for mutual TLS."""

import errno
import os
import ssl
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import msgspec

from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import read_text, write_atomically

FORMAT = 1
SERVER_NAME = "edgetta-server"
"""The name in every server's certificate. Devices check it, and not the server's address."""
_PIPE_BYTES = 4096  # what a pipe takes without a reader; a certificate has under 1,000

Role = Literal["device", "operator", "server"]


class Credential(msgspec.Struct, frozen=True, kw_only=True):
    """The server trusts only the certificate. The role, name and group are for the holder."""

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
        if credential._key_is_damaged():
            raise EdgettaError(f"the key in {path} is damaged; it does not fit the certificate")
        return credential

    def write(self, path: Path) -> None:
        write_atomically(path, msgspec.json.format(msgspec.json.encode(self), indent=1))

    def _key_is_damaged(self) -> bool:
        """Check the key against the certificate. `ssl` reads only files, so pipes stand in."""
        with ExitStack() as stack:
            paths = []
            for text in (self.certificate, self.key):
                reader, writer = os.pipe()
                stack.callback(os.close, reader)
                os.write(writer, text.encode()[:_PIPE_BYTES])
                os.close(writer)
                paths.append(f"/dev/fd/{reader}")
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(paths[0], paths[1], "")
            except OSError as error:  # OpenSSL seeks in a key that it cannot use
                return isinstance(error, ssl.SSLError) or error.errno == errno.ESPIPE
        return False

    def __repr__(self) -> str:
        return f"<credential of the {self.role} {self.name}>"  # never the key
