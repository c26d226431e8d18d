"""The library: a device with its threads, its link and its state folder."""

import logging
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from edgetta_edge.checkpointer import Checkpointer
from edgetta_edge.decision_log import DecisionLog
from edgetta_edge.device import Device
from edgetta_edge.identity import Identity
from edgetta_edge.link.byte_budget import ByteBudget
from edgetta_edge.link.flow_control import FlowControl
from edgetta_edge.link.grpc_stream import GrpcStream
from edgetta_edge.results import Answer, Diagnostics, Summary, Traffic
from edgetta_edge.settings import Settings
from edgetta_shared.allocator import map_large_blocks
from edgetta_shared.errors import EdgettaError
from edgetta_shared.frames.preprocessing import ImageLike
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.protocol.credential import Credential
from edgetta_shared.protocol.fetch import drop_other_bundles, fetch_bundle
from edgetta_shared.protocol.messages import Decision, Hello
from edgetta_shared.protocol.transport import Endpoint
from edgetta_shared.state.checkpoints import Checkpoint
from edgetta_shared.state.folder import folder_name, state_folder
from edgetta_shared.state.store import Shelf

log = logging.getLogger("edgetta.device")

_WORKER_NICENESS = 5

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class _Installation:
    """The parts of a client that are replaced when the bundle changes."""

    bundle: Bundle
    device: Device
    link: GrpcStream | None
    checkpointer: Checkpointer | None

    def close(self) -> None:
        for part in (self.link, self.checkpointer):
            if part:
                part.close()


class Client:
    """Answers frames, and adapts in the background.

    >>> with Client(server="127.0.0.1:50051") as client:
    ...     print(client.predict("photo.jpg").label)

    With `server` alone the bundle is fetched from it, and again if the server's changes. With
    `bundle` alone the device adapts by itself. `credential` is a file from `edgetta-cloud enrol`.
    `state` is the folder that keeps the bundle, the device's id and its adaptations through
    restarts; by default it is in the platform's usual place. `group` defaults to the device's id.
    """

    def __init__(
        self,
        *,
        server: str | None = None,
        bundle: PathLike | None = None,
        state: PathLike | None = None,
        credential: PathLike | None = None,
        device_id: str | None = None,
        group: str | None = None,
        insecure: bool = False,
        settings: Settings | None = None,
    ) -> None:
        self._settings = settings = settings or Settings()
        map_large_blocks()
        held = None if credential is None else Credential.read(Path(credential), "device")
        if held and not (server := server or held.server):
            raise EdgettaError("the credential names no server, so give one")
        self._endpoint = None if server is None else Endpoint(server, held, insecure)
        self._lock, self._closed = threading.Lock(), False
        self._pid = os.getpid()
        with ExitStack() as stack:
            owner = f"device {device_id or (held and held.name) or group or ''}"
            folder = stack.enter_context(
                state_folder(None if state is None else Path(state), owner)
            )
            self._state = folder
            identity = Identity.of(device_id, group, held, self._state)
            self.device_id, self.group = identity.device, identity.group
            self._decision_log, self._traffic = DecisionLog(self.device_id), Traffic()
            meter = folder / "bytes-today.json"
            self._budget = ByteBudget(settings.max_kbps, settings.max_daily_mb, meter)
            stack.callback(self._budget.book, exactly=True)
            self._worker = stack.enter_context(ThreadPoolExecutor(1, "edgetta-worker", _give_way))
            self._fetched = folder / "bundles" if bundle is None else None
            if self._fetched and server and state is None:
                # The usual folder serves any server, and must not answer with another's model.
                self._fetched = _only_child(self._fetched, folder_name(server))
            if bundle is not None:
                opened = Bundle.open(Path(bundle))
            elif self._endpoint and self._fetched:
                opened = fetch_bundle(self._endpoint, self._fetched, hurry=True)
            else:
                raise EdgettaError("give a server, a bundle, or both")
            self._switch_to(self._install(opened, least_version=0))
            stack.callback(lambda: self._installed.close())
            self._resources = stack.pop_all()
        if state is None:
            log.info("%s keeps its state in %s", self.device_id, folder)
        if self._budget.limited or not settings.adapt:
            # These devices never fetch a bundle later, so ask again now, allowing a slow server.
            threading.Thread(target=self._follow_server, name="edgetta-fetch", daemon=True).start()

    @property
    def bundle(self) -> Bundle:
        return self._installed.bundle

    @property
    def connected(self) -> bool:
        link = self._installed.link
        return link is not None and link.connected

    def predict(self, frame: ImageLike, order: Literal["rgb", "bgr"] = "rgb") -> Answer:
        """Answer an encoded image, a path, a PIL image, or a uint8 array in that colour `order`.

        Raises `FrameError` for a frame that cannot be read, and stays usable.
        """
        if os.getpid() != self._pid:
            raise EdgettaError(
                "this client was made before a fork, and its threads stayed in the parent. Make "
                "it in the process that uses it, and start that with multiprocessing's 'spawn'"
            )
        with self._lock:
            if self._closed:
                raise EdgettaError("the client is closed")
            installed, counts = self._installed, self._decision_log.counts
            answer = installed.device.predict(
                self.bundle.manifest.preprocessing.frame(frame, order)
            )
            if installed.checkpointer:
                installed.checkpointer.note(counts["reset"], counts["local"])
            return answer

    def summary(self) -> Summary:
        return self._installed.device.summary()

    def diagnostics(self) -> Diagnostics:
        return self._installed.device.diagnostics()

    def decisions(self) -> list[Decision]:
        """The newest shifts, holds, adaptations, rejections and resets, the oldest first."""
        return list(self._decision_log.decisions)

    def close(self) -> None:
        if os.getpid() != self._pid:  # after a fork, the resources belong to the parent
            return
        with self._lock:
            self._closed = True
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _install(self, bundle: Bundle, least_version: int) -> _Installation:
        flow = FlowControl(bundle, self._budget, self._traffic)
        checkpoint, checkpointer, link = Checkpoint(), None, None
        if self._settings.adapt:
            shelf = Shelf(self._state, bundle, self.group)
            checkpoint = shelf.claim()
            checkpointer = Checkpointer(flow, shelf, lambda: device.membership.checkpoint())
        checkpoint = replace(checkpoint, version=max(checkpoint.version, least_version))
        port = checkpointer or flow
        device = Device(bundle, self._settings, port, self._worker, checkpoint, self._decision_log)

        def hello() -> Hello:
            return device.membership.versions.hello(bundle.fingerprint, self.device_id, self.group)

        if self._endpoint and self._settings.adapt:
            # A download would overrun a budget, so under one it waits for the next start.
            follow = (lambda: None) if self._budget.limited else self._follow_server
            link = GrpcStream(self._endpoint, flow, hello, device.report, follow)
        return _Installation(bundle, device, link, checkpointer)

    def _switch_to(self, installation: _Installation) -> None:
        self._installed = installation
        if installation.link:
            installation.link.open()
        if self._fetched:
            drop_other_bundles(self._fetched, installation.bundle)

    def _follow_server(self) -> None:
        """Fetch the server's bundle and switch to it, if it is new."""
        if not (self._endpoint and self._fetched):
            return
        old = self._installed
        try:
            bundle = fetch_bundle(self._endpoint, self._fetched)
            if bundle.fingerprint == old.bundle.fingerprint:
                return
            new = self._install(bundle, old.device.membership.versions.version)
        except (EdgettaError, OSError) as error:
            log.warning("cannot take up the server's new bundle: %s", error)
            return
        with self._lock:
            if self._closed:
                old = new
            else:
                log.info("now answering with the server's new bundle, %s", bundle.manifest.name)
                self._switch_to(new)
        old.close()


def _only_child(parent: Path, name: str) -> Path:
    for other in parent.glob("*/"):
        if other.name != name:
            shutil.rmtree(other)
    return parent / name


def _give_way() -> None:
    """Lower this thread's priority, so that answers come first. Only Linux does so by thread."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(_WORKER_NICENESS)
