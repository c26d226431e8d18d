"""A fleet's certificate authority: a folder that enrols and revokes, and says who is in.

authority.pem, authority.key    only `enrol` needs the key
server.credential
enrolled/<SHA-256 of a certificate>.json
"""

import datetime
import time
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import replacing_folder, write_atomically
from edgetta_shared.protocol.credential import SERVER_NAME, Credential, Role
from edgetta_shared.protocol.messages import check_name

_AUTHORITY_DAYS = 30 * 365
_PEM = serialization.Encoding.PEM
_CERTIFICATE, _KEY, _SERVER, _ENROLLED = (
    "authority.pem",
    "authority.key",
    "server.credential",
    "enrolled",
)


class Member(msgspec.Struct, frozen=True):
    role: Role
    name: str
    group: str
    expires_s: float
    format: int = 1


class Authority:
    def __init__(self, folder: Path) -> None:
        if not (folder / _CERTIFICATE).is_file():
            raise EdgettaError(f"{folder} is not an authority; `edgetta-cloud enrol` makes one")
        self._folder = folder

    @classmethod
    def open_or_create(cls, folder: Path) -> Authority:
        if not (folder.exists() and any(folder.iterdir())):
            with replacing_folder(folder) as fresh:
                fresh.chmod(0o700)
                key, name = ec.generate_private_key(ec.SECP256R1()), _name("edgetta authority")
                certificate = (
                    _builder(name, name, key, _AUTHORITY_DAYS)
                    .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
                    .sign(key, hashes.SHA256())
                )
                write_atomically(fresh / _KEY, _key_text(key).encode())
                write_atomically(fresh / _CERTIFICATE, certificate.public_bytes(_PEM))
                (fresh / _ENROLLED).mkdir()
                cls(fresh)._issue("server", SERVER_NAME, "", _AUTHORITY_DAYS).write(fresh / _SERVER)
        return cls(folder)

    def server_credential(self) -> Credential:
        return Credential.read(self._folder / _SERVER, "server")

    def enrol(self, role: Role, name: str, group: str, days: float) -> Credential:
        check_name("name", name)
        check_name("group name", group)
        credential = self._issue(role, name, group, days)
        member = Member(role, name, group, time.time() + days * 86_400)
        write_atomically(self.record_of(credential.certificate), msgspec.json.encode(member))
        return credential

    def revoke(self, name: str) -> int:
        """Return how many certificates had that name."""
        records = (self._folder / _ENROLLED).glob("*.json")
        found = [path for path in records if (member := _read(path)) and member.name == name]
        for path in found:
            path.unlink()
        if not found:
            raise EdgettaError(f"nobody named {name!r} is enrolled in {self._folder}")
        return len(found)

    def record_of(self, certificate: str) -> Path:
        digest = x509.load_pem_x509_certificate(certificate.encode()).fingerprint(hashes.SHA256())
        return self._folder / _ENROLLED / f"{digest.hex()}.json"

    def member(self, certificate: str) -> Member | None:
        """None if it was revoked, or has expired."""
        member = _read(self.record_of(certificate))
        return member if member and time.time() < member.expires_s else None

    def _issue(self, role: Role, name: str, group: str, days: float) -> Credential:
        authority = (self._folder / _CERTIFICATE).read_bytes()
        signer = serialization.load_pem_private_key((self._folder / _KEY).read_bytes(), None)
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
        key = ec.generate_private_key(ec.SECP256R1())
        issuer = x509.load_pem_x509_certificate(authority).subject
        # Only the server's own certificate can stand for the server.
        use = (
            ExtendedKeyUsageOID.SERVER_AUTH if role == "server" else ExtendedKeyUsageOID.CLIENT_AUTH
        )
        builder = (
            _builder(_name(name), issuer, key, days)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([use]), critical=True)
        )
        if role == "server":
            builder = builder.add_extension(
                x509.SubjectAlternativeName([x509.DNSName(name)]), False
            )
        return Credential(
            role=role,
            name=name,
            group=group,
            authority=authority.decode(),
            certificate=builder.sign(signer, hashes.SHA256()).public_bytes(_PEM).decode(),
            key=_key_text(key),
        )


def _read(record: Path) -> Member | None:
    try:
        return msgspec.json.decode(record.read_bytes(), type=Member)
    except FileNotFoundError, msgspec.DecodeError:
        return None


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _key_text(key: ec.EllipticCurvePrivateKey) -> str:
    kind, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(_PEM, kind, plain).decode()


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: float
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        # A device with no clock battery wakes up in 1970, and must still trust its server.
        datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC),
        datetime.datetime.now(datetime.UTC) + datetime.timedelta(days),
    )
