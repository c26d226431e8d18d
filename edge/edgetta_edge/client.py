"""The library: a device with its thread, its link and its state folder."""

import logging
import os
import re
import secrets
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from edgetta_edge.device import Device
from edgetta_edge.fetch import fetch_bundle
from edgetta_edge.link import Link
from edgetta_edge.port import Offline
from edgetta_edge.records import Answer, Diagnostics, Settings, Summary
from edgetta_shared.bundle import Bundle
from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import write_atomically
from edgetta_shared.messages import Checkpoint, Hello, check_name
from edgetta_shared.preprocessing import ImageLike
from edgetta_shared.store import CheckpointFile, StateFolder
from edgetta_shared.transport import check_address

log = logging.getLogger("edgetta.device")

_SAVE_EVERY_S = 60.0  # flash memory wears out


class Client:
    """Answers frames, and adapts in the background.

    >>> with Client(server="127.0.0.1:50051") as client:
    ...     print(client.predict("photo.jpg").label)

    With `server` alone the bundle is fetched from it. With `bundle` alone the device adapts by
    itself. `state` is a folder that keeps the bundle, the device's id and its adaptations
    through restarts. `group` defaults to the device's id.
    """

    def __init__(
        self,
        *,
        server: str | None = None,
        bundle: str | os.PathLike[str] | None = None,
        state: str | os.PathLike[str] | None = None,
        device_id: str | None = None,
        group: str | None = None,
        insecure: bool = False,
        settings: Settings | None = None,
    ) -> None:
        settings = settings or Settings()
        if server is not None:
            check_address(server, insecure)
        for what, name in (("device id", device_id), ("group name", group)):
            if name is not None:
                check_name(what, name)
        self._lock = threading.Lock()
        self._closed = False
        with ExitStack() as stack:
            folder = None if state is None else stack.enter_context(StateFolder(Path(state)))
            self.bundle = _obtain_bundle(bundle, server, folder, stack)
            self.device_id = device_id or _default_id(folder)
            self.group = group or self.device_id
            self._file = CheckpointFile(folder, self.bundle, self.group) if folder else None
            self._worker = stack.enter_context(ThreadPoolExecutor(1, "edgetta-worker"))
            link = Link(server, self.bundle) if server and settings.adapt else None
            if link:
                stack.callback(link.close)
            checkpoint = self._file.load() if self._file else None
            port = link or Offline()
            self._device = Device(self.bundle, settings, port, self._worker, checkpoint)
            self._saved = self._progress()
            self._saved_at = time.monotonic()
            stack.callback(self._save)
            if link:
                link.open(self._hello)
            self._resources = stack.pop_all()

    def predict(self, frame: ImageLike) -> Answer:
        """Answer an encoded image, a path, a PIL image, or a uint8 array in RGB order.

        Raises `FrameError` for a frame that cannot be read, and stays usable.
        """
        prepared = self.bundle.manifest.preprocessing.frame(frame)
        with self._lock:
            if self._closed:
                raise EdgettaError("the client is closed")
            answer = self._device.predict(prepared)
            if self._file and self._save_is_due():
                self._save()
            return answer

    def summary(self) -> Summary:
        return self._device.summary()

    def diagnostics(self) -> Diagnostics:
        return self._device.diagnostics()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _hello(self) -> Hello:
        return self._device.ledger.hello(self.bundle.fingerprint, self.device_id, self.group)

    def _progress(self) -> tuple[int, int, int]:
        summary = self._device.summary()
        return summary.resets, summary.version, summary.local_updates

    def _save_is_due(self) -> bool:
        # A reset is saved at once, or a restart would undo it.
        was_reset = self._progress()[0] != self._saved[0]
        return was_reset or time.monotonic() - self._saved_at > _SAVE_EVERY_S

    def _save(self) -> None:
        if self._file and self._progress() != self._saved:
            self._worker.submit(_write, self._file, self._device.checkpoint())
        self._saved, self._saved_at = self._progress(), time.monotonic()


def _write(file: CheckpointFile, checkpoint: Checkpoint) -> None:
    try:
        file.save(checkpoint)
    except OSError as error:
        log.error("cannot save the device's state: %s", error)


def _obtain_bundle(
    bundle: str | os.PathLike[str] | None,
    server: str | None,
    state: StateFolder | None,
    stack: ExitStack,
) -> Bundle:
    if bundle is not None:
        return Bundle.open(Path(bundle))
    if server is None:
        raise EdgettaError("give a server, a bundle, or both")
    if state:
        return fetch_bundle(server, state.path / "fetched-bundle")
    scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="edgetta-"))
    return fetch_bundle(server, Path(scratch, "bundle"))


def _default_id(state: StateFolder | None) -> str:
    """The host's name and a random part: cloned machines must not share a learner by accident."""
    file = state.path / "device-id" if state else None
    if file and file.exists():
        stored = file.read_text("utf-8-sig", errors="replace").strip()
        check_name(f"device id in {file}", stored)
        return stored
    host = re.sub(r"[^A-Za-z0-9]+", "-", socket.gethostname())[:40].strip("-") or "device"
    fresh = f"{host}-{secrets.token_hex(4)}"
    if file:
        write_atomically(file, fresh.encode())
    return fresh
