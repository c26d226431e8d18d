"""A fleet's certificate authority: a folder that enrols and revokes, and says who is in.

authority.pem, authority.key    only `enrol` needs the key
server.credential
enrolled/<SHA-256 of a certificate>.json
"""

import datetime
import glob
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

import msgspec
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import replacing_folder, write_atomically
from edgetta_shared.paths import is_file, is_folder
from edgetta_shared.protocol.credential import SERVER_NAME, Credential, Role
from edgetta_shared.protocol.messages import check_name

log = logging.getLogger("edgetta.server")

RENEWAL_DAYS = 30
"""The longest that a credential outlasts its renewal, if the new one is never used."""
_AUTHORITY_DAYS = 30 * 365
_DAY_S = 86_400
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
    replaces: tuple[str, ...] = ()
    """The records of the name's earlier credentials, which end when this one is first used."""


class Authority:
    def __init__(self, folder: Path) -> None:
        if not is_file(folder / _CERTIFICATE):
            raise EdgettaError(f"{folder} is not an authority; `edgetta-cloud enrol` makes one")
        self._folder = folder
        self._replaced: set[str] = set()

    @classmethod
    def open_or_create(cls, folder: Path) -> Authority:
        if not is_folder(folder) and (other := _authority_near(folder)):
            raise EdgettaError(
                f"{folder} is not there; did you mean the authority {other}? "
                "To start a second fleet, make its empty folder first"
            )
        if not folder.exists() or not any(folder.iterdir()):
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
            log.warning("made a new authority in %s; give that to the server", folder.resolve())
        return cls(folder)

    def server_credential(self) -> Credential:
        """Read the server's credential, and fail early if `enrolled/` cannot be read."""
        next((self._folder / _ENROLLED).iterdir(), None)
        return Credential.read(self._folder / _SERVER, "server")

    def enrol(
        self,
        role: Role,
        name: str,
        group: str | None,
        days: float,
        deliver: Callable[[Credential], None] = lambda _: None,
    ) -> Credential:
        """Enrol a name, or renew it. If `deliver` fails, nothing has changed."""
        check_name("name", name)
        named = self._named(name)
        earlier = {record: member for record, member in named.items() if member.role == role}
        if named and not earlier:
            other = next(iter(named.values())).role
            raise EdgettaError(f"{name!r} has the role '{other}'; to change that, revoke it first")
        group = group or _group_of(earlier) or name
        check_name("group name", group)
        credential = self._issue(role, name, group, days)
        new, now_s = self.record_of(credential.certificate), time.time()
        replaces = tuple(record.name for record in earlier)
        _write(new, Member(role, name, group, now_s + days * _DAY_S, replaces=replaces))
        try:
            deliver(credential)
        except BaseException:
            new.unlink()
            raise
        for record, member in earlier.items():
            expires_s = min(member.expires_s, now_s + RENEWAL_DAYS * _DAY_S)
            _write(record, msgspec.structs.replace(member, expires_s=expires_s))
        return credential

    def revoke(self, name: str) -> int:
        """End all of a name's credentials, and return how many there were."""
        if not (records := self._named(name)):
            raise EdgettaError(f"nobody named {name!r} is enrolled in {self._folder}")
        for record in records:
            record.unlink(missing_ok=True)
        return len(records)

    def record_of(self, certificate: str) -> Path:
        digest = x509.load_pem_x509_certificate(certificate.encode()).fingerprint(hashes.SHA256())
        return self._folder / _ENROLLED / f"{digest.hex()}.json"

    def member(self, record: Path) -> Member | None:
        """The member in a record, or None if it was revoked or replaced, or has expired."""
        member = None if record.name in self._replaced else _read(record)
        return member if member and time.time() < member.expires_s else None

    def retire_earlier(self, member: Member) -> None:
        """End the credentials that a member replaces, now that its own is in use."""
        for name in set(member.replaces) - self._replaced:
            self._replaced.add(name)
            with suppress(OSError):  # a server need not be allowed to write here
                (self._folder / _ENROLLED / name).unlink()

    def _named(self, name: str) -> dict[Path, Member]:
        # Not `glob`, which takes a folder that it may not read for an empty one.
        records = (path for path in (self._folder / _ENROLLED).iterdir() if path.suffix == ".json")
        return {path: member for path in records if (member := _read(path)) and member.name == name}

    def _signer(self) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
        path = self._folder / _CERTIFICATE
        try:
            certificate = x509.load_pem_x509_certificate(path.read_bytes())
            path = self._folder / _KEY
            key = serialization.load_pem_private_key(path.read_bytes(), None)
        except (ValueError, TypeError, UnsupportedAlgorithm) as error:
            raise EdgettaError(f"{path} is damaged; restore it from a backup") from error
        if key.public_key() != certificate.public_key():
            raise EdgettaError(f"{path} is not this authority's key; restore it from a backup")
        return certificate, cast(ec.EllipticCurvePrivateKey, key)

    def _issue(self, role: Role, name: str, group: str, days: float) -> Credential:
        authority, signer = self._signer()
        key = ec.generate_private_key(ec.SECP256R1())
        # Only the server's own certificate can stand for the server.
        use = (
            ExtendedKeyUsageOID.SERVER_AUTH if role == "server" else ExtendedKeyUsageOID.CLIENT_AUTH
        )
        builder = (
            _builder(_name(name), authority.subject, key, days)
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
            authority=authority.public_bytes(_PEM).decode(),
            certificate=builder.sign(signer, hashes.SHA256()).public_bytes(_PEM).decode(),
            key=_key_text(key),
        )


def _authority_near(missing: Path) -> Path | None:
    """An authority whose path differs in one name only, as it would after a slip in typing."""
    missing = missing.resolve()
    known = next(parent for parent in missing.parents if is_folder(parent))
    rest = map(glob.escape, missing.relative_to(known).parts[1:])
    return next((path.parent for path in known.glob("/".join(["*", *rest, _CERTIFICATE]))), None)


def _group_of(earlier: dict[Path, Member]) -> str | None:
    replaced = {name for member in earlier.values() for name in member.replaces}
    groups = {member.group for record, member in earlier.items() if record.name not in replaced}
    if len(groups) > 1:
        raise EdgettaError(f"that name is in the groups {', '.join(sorted(groups))}; give --group")
    return next(iter(groups), None)


def _write(record: Path, member: Member) -> None:
    # It holds no secret, and the server may run as another user than `enrol` does.
    write_atomically(record, msgspec.json.encode(member), 0o644)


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
