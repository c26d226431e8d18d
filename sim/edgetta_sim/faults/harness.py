"""A real server and a real device, joined by a relay, for faults to be tried on."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.state.checkpoints import Checkpoint
from edgetta_shared.state.store import Shelf
from edgetta_sim.faults.relay import Relay
from edgetta_sim.runners.processes import running, started_server

GROUP = "yard"
FPS = 60
RESUME_S = 10.0
_START_S = 60.0


class BrokenPromiseError(EdgettaError):
    pass


class Watched:
    """A running device, whose answers are read as they come."""

    def __init__(self, process: subprocess.Popen[str], version: int = 0) -> None:
        self.process, self.version = process, version
        self.frames, self.serving = 0, ""
        self._faults: list[str] = []
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def check(self) -> None:
        if self._faults:
            raise BrokenPromiseError(self._faults[0])

    def wait(self, what: str, condition: Callable[[], object], timeout_s: float) -> float:
        """Wait until the condition holds, and return how long it took."""
        start_s = time.monotonic()
        while not condition():
            self.check()
            if self.process.poll() is not None:
                raise BrokenPromiseError(f"the device ended while waiting for {what}")
            if time.monotonic() - start_s > timeout_s:
                raise BrokenPromiseError(f"{what} took over {timeout_s:g} s")
            time.sleep(0.02)
        self.check()
        return time.monotonic() - start_s

    def wait_for_frames(self, count: int) -> None:
        goal = self.frames + count
        self.wait("answers", lambda: self.frames >= goal, _START_S)

    def wait_for_learning(self, above: int, timeout_s: float = _START_S) -> float:
        return self.wait(
            "adaptation", lambda: self.version > above and self.serving == "cloud", timeout_s
        )

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            if not line.endswith("\n"):
                return  # it was killed in the middle of one
            answer = json.loads(line)
            if int(Path(answer["name"]).stem) != self.frames:
                self._faults.append(f"frame {self.frames} got no answer")
            if answer["version"] < self.version:
                self._faults.append(f"the version went from {self.version} to {answer['version']}")
            self.version, self.serving = answer["version"], answer["serving"]
            self.frames += 1


def write_frames(folder: Path, images: Sequence[bytes], count: int) -> Path:
    """Fill a folder with the images over and over, as hard links that take no room."""
    folder.mkdir()
    for index in range(count):
        path = folder / f"{index:07}.jpg"
        if index < len(images):
            path.write_bytes(images[index])
        else:
            os.link(folder / f"{index % len(images):07}.jpg", path)
    return folder


class Harness:
    def __init__(self, bundle: Bundle, frames: Path, folder: Path) -> None:
        """`frames` come from `write_frames`. The state folders and the logs go in `folder`."""
        self.bundle, self._frames, self.folder = bundle, frames, folder
        self.address = "127.0.0.1:0"
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as self._stack:
            self.start_server()
            self.relay = Relay([self.address])
            self._stack.callback(self.relay.close)
            self.start_device(version=0)
            self.device.wait_for_learning(above=0)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start_server(self) -> None:
        options = ["--listen", self.address, "--state", self.folder / "server", "--threads", 1]
        started = started_server(self.bundle.folder, options, self.folder / "server.log")
        self.server, self.address = self._stack.enter_context(started)

    def start_device(self, version: int) -> None:
        options = ["run", "--source", self._frames, "--fps", FPS, "--server", self.relay.address]
        options += ["--group", GROUP, "--state", self.folder / "device"]
        process = self._stack.enter_context(
            running("edgetta_edge", options, self.folder / "device.log")
        )
        self.device = Watched(process, version)
        self.device.wait_for_frames(1)

    def stored(self) -> Checkpoint:
        """The server's newest checkpoint on disk."""
        return next(Shelf(self.folder / "server", self.bundle, GROUP).history(), Checkpoint())

    def kill_server(self) -> None:
        self.server.kill()
        self.server.wait()
        self.device.wait_for_frames(FPS // 2)
        if self.stored().version < self.device.version:
            raise BrokenPromiseError(f"version {self.device.version} was served, and is not stored")

    def kill_device(self) -> None:
        self.device.process.kill()
        self.device.reader.join()
        self.device.check()

    def resumes(self, timeout_s: float = RESUME_S) -> float:
        """How long until the device answers with something learned from now on."""
        return self.device.wait_for_learning(
            max(self.stored().version, self.device.version), timeout_s
        )
