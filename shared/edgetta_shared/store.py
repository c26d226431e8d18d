"""The state folder: one checksummed checkpoint for a device, or one for each group."""

import hashlib
import logging
import time
from pathlib import Path
from types import TracebackType
from typing import Self

import filelock
from google.protobuf.message import DecodeError

from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.bundle import Bundle
from edgetta_shared.errors import EdgettaError, MessageError
from edgetta_shared.files import write_atomically
from edgetta_shared.messages import Checkpoint
from edgetta_shared.wire import Wire

FORMAT = 1
_DIGEST_BYTES = hashlib.sha256().digest_size

log = logging.getLogger("edgetta.store")


class StateFolder:
    """A folder that this process alone may use, until the `with` block ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = filelock.FileLock(path / "lock", blocking=False, thread_local=False)

    def __enter__(self) -> Self:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout as error:
            raise EdgettaError(f"another process is using the state folder {self.path}") from error
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._lock.release()


class CheckpointFile:
    def __init__(self, state: StateFolder, bundle: Bundle, group: str) -> None:
        # A folder for each bundle: trying another model loses nothing learned for this one.
        self.path = state.path / bundle.fingerprint[:16] / f"{group}.checkpoint"
        self._wire = Wire(bundle)

    def save(self, checkpoint: Checkpoint) -> None:
        body = pb.Checkpoint(
            format=FORMAT,
            version=checkpoint.version,
            generation=checkpoint.generation,
            alarmed=checkpoint.alarmed,
            snapshots=map(self._wire.encode_snapshot, checkpoint.snapshots),
        ).SerializeToString()
        self.path.parent.mkdir(exist_ok=True)
        write_atomically(self.path, hashlib.sha256(body).digest() + body)

    def load(self) -> Checkpoint:
        if not self.path.exists():
            return Checkpoint()
        try:
            return self._decode(self.path.read_bytes())
        except (MessageError, DecodeError) as error:
            kept = self.path.rename(self.path.with_suffix(f".damaged-{time.time_ns()}"))
            log.warning("starting afresh, as the state is damaged (%s); kept as %s", error, kept)
            return Checkpoint()

    def _decode(self, data: bytes) -> Checkpoint:
        body = data[_DIGEST_BYTES:]
        if hashlib.sha256(body).digest() != data[:_DIGEST_BYTES]:
            raise MessageError("it does not match its checksum")
        stored = pb.Checkpoint.FromString(body)
        if stored.format != FORMAT:
            raise EdgettaError(
                f"{self.path} has format {stored.format}; this edgetta reads {FORMAT}"
            )
        snapshots = tuple(map(self._wire.decode_snapshot, stored.snapshots))
        return Checkpoint(stored.version, stored.generation, stored.alarmed, snapshots)
