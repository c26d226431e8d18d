"""The format of a checkpoint file: a SHA-256, and then a `Checkpoint` message."""

import hashlib

from google.protobuf.message import DecodeError

from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.errors import MessageError, MismatchError
from edgetta_shared.protocol.messages import Checkpoint
from edgetta_shared.protocol.wire import Wire, decode_decision, encode_decision

FORMAT = 1
_DIGEST_BYTES = hashlib.sha256().digest_size


def encode_checkpoint(checkpoint: Checkpoint, wire: Wire) -> bytes:
    body = pb.Checkpoint(
        format=FORMAT,
        version=checkpoint.version,
        generation=checkpoint.generation,
        alarmed=checkpoint.alarmed,
        snapshots=map(wire.encode_snapshot, checkpoint.snapshots),
        frozen=checkpoint.frozen,
        decisions=map(encode_decision, checkpoint.decisions),
        time_s=checkpoint.time_s,
    ).SerializeToString()
    return hashlib.sha256(body).digest() + body


def decode_checkpoint(data: bytes, wire: Wire) -> Checkpoint:
    """Raises `MessageError` if it is damaged, and `MismatchError` if a later edgetta wrote it."""
    body = data[_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != data[:_DIGEST_BYTES]:
        raise MessageError("it does not match its checksum")
    try:
        stored = pb.Checkpoint.FromString(body)
    except DecodeError as error:
        raise MessageError("it is not a checkpoint") from error
    if stored.format != FORMAT:
        raise MismatchError(f"the state has format {stored.format}; this edgetta reads {FORMAT}")
    return Checkpoint(
        stored.version,
        stored.generation,
        stored.alarmed,
        tuple(map(wire.decode_snapshot, stored.snapshots)),
        stored.frozen,
        tuple(map(decode_decision, stored.decisions)),
        stored.time_s,
    )
