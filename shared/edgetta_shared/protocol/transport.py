"""Addresses, channels, and the gRPC settings that both ends must match."""

import ipaddress
import re
from dataclasses import dataclass
from types import ModuleType
from typing import Any, cast

import grpc

from edgetta_shared.errors import EdgettaError
from edgetta_shared.protocol.credential import SERVER_NAME, Credential

DEFAULT_ADDRESS = "127.0.0.1:50051"
MAX_MESSAGE_BYTES = 16 * 2**20
LONGEST_PATIENCE_S = 64.0

_BOTH = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.http2.max_pings_without_data", 0),
)
CHANNEL_OPTIONS = (
    *_BOTH,
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 2_000),
    ("grpc.initial_reconnect_backoff_ms", 250),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 20_000),
    # A connection of its own for each device, even when several share a process.
    ("grpc.use_local_subchannel_pool", 1),
    # An http_proxy in the environment would take loopback traffic off the machine.
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # they would keep a copy of what was sent
)
SERVER_OPTIONS = (
    *_BOTH,
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", int(1000 * LONGEST_PATIENCE_S)),
    ("grpc.http2.ping_timeout_ms", int(1000 * LONGEST_PATIENCE_S)),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.http2.max_ping_strikes", 0),  # a slow link can deliver several pings at once
    ("grpc.max_concurrent_streams", 16),
    ("grpc.max_connection_idle_ms", 60_000),
    # A fixed window bounds what a stream that is not being read can hold.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 512 * 2**10),
    # A whole fleet may reconnect at once.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
    # On by default, and then a second server takes the same port without an error.
    ("grpc.so_reuseport", 0),
)


@dataclass(frozen=True)
class Endpoint:
    """A server, and how to reach it."""

    address: str
    credential: Credential | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        check_address(
            self.address,
            self.insecure or self.credential is not None,
            "Give --credential, from `edgetta-cloud enrol`",
        )

    def channel(self, patience_s: float = LONGEST_PATIENCE_S) -> grpc.Channel:
        """The link is given up when a ping has had no answer for `patience_s`."""
        return cast(grpc.Channel, self._open(grpc, patience_s))

    def aio_channel(self) -> grpc.aio.Channel:
        return cast(grpc.aio.Channel, self._open(grpc.aio, LONGEST_PATIENCE_S))

    def _open(self, api: ModuleType, patience_s: float) -> Any:
        timeouts = ("grpc.keepalive_timeout_ms", "grpc.http2.ping_timeout_ms")
        options: list[tuple[str, int | str]] = [*CHANNEL_OPTIONS]
        options += [(name, int(1000 * patience_s)) for name in timeouts]
        if (held := self.credential) is None:
            return api.insecure_channel(self.address, options)
        tls = grpc.ssl_channel_credentials(
            held.authority.encode(), held.key.encode(), held.certificate.encode()
        )
        options.append(("grpc.ssl_target_name_override", SERVER_NAME))
        return api.secure_channel(self.address, tls, options)

    def describe(self, error: grpc.RpcError) -> str:
        details = " ".join(str(error.details()).split())[:300]
        if error.code() is not grpc.StatusCode.UNAVAILABLE:
            return f"{error.code().name}: {details}"
        if not details.startswith("failed to connect"):
            return f"the server is unavailable: {details}"
        if "onnection refused" in details:
            return "nothing is listening there"
        if "WRONG_VERSION_NUMBER" in details:
            return "the server does not speak TLS; it may have been started without --authority"
        if "Tls handshake failed" in details:
            return "the credential is not from this server's authority"
        if not re.search("Socket closed|onnection reset|Broken pipe|SSL", details):
            return "no answer"
        if self.credential:
            return "it hung up; the credential may have expired, or be from another authority"
        return "it hung up; the server may ask for a --credential"


def split_address(address: str) -> tuple[str, int]:
    parts = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})", address, re.ASCII)
    if not parts or int(parts[3]) > 65535:
        raise EdgettaError(f"{address!r} is not HOST:PORT, such as {DEFAULT_ADDRESS}")
    return parts[1] or parts[2], int(parts[3])


def check_address(address: str, insecure: bool, advice: str = "Use a tunnel") -> None:
    """Require HOST:PORT, and on loopback unless the user has accepted plain text."""
    if not is_loopback(split_address(address)[0]) and not insecure:
        raise EdgettaError(
            f"{address} is not on loopback, and would be neither encrypted nor authenticated. "
            f"{advice}, or pass --insecure on a network that you trust"
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
