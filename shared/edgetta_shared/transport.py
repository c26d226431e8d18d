"""Addresses, and the gRPC settings that both ends must match."""

import ipaddress
import re

from edgetta_shared.errors import EdgettaError

DEFAULT_ADDRESS = "127.0.0.1:50051"
MAX_MESSAGE_BYTES = 16 * 2**20

_BOTH = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)
CHANNEL_OPTIONS = (
    *_BOTH,
    ("grpc.initial_reconnect_backoff_ms", 250),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # A connection of its own for each device, even when several share a process.
    ("grpc.use_local_subchannel_pool", 1),
    # An http_proxy in the environment would take loopback traffic off the machine.
    ("grpc.enable_http_proxy", 0),
)
SERVER_OPTIONS = (
    *_BOTH,
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    # On by default, and then a second server takes the same port without an error.
    ("grpc.so_reuseport", 0),
)


def check_address(address: str, insecure: bool) -> None:
    """Require HOST:PORT, and on loopback unless the user has accepted plain text."""
    parts = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})", address, re.ASCII)
    if not parts or int(parts[3]) > 65535:
        raise EdgettaError(f"{address!r} is not HOST:PORT, such as {DEFAULT_ADDRESS}")
    if not insecure and not _is_loopback(parts[1] or parts[2]):
        raise EdgettaError(
            f"{address} is not on loopback, and the link is neither encrypted nor authenticated. "
            "Use a tunnel, or pass --insecure on a network that you trust"
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
