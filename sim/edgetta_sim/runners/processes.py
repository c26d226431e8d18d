"""The real commands as separate processes, over gRPC on loopback and in real time."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from edgetta_edge import Client
from edgetta_edge.results import Diagnostics
from edgetta_shared.cli.options import as_flags
from edgetta_shared.cli.parser import PREFIX
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import Bundle
from edgetta_sim.progress import progress
from edgetta_sim.runners.arms import Arm
from edgetta_sim.runners.trace import Trace
from edgetta_sim.streams.stream import Stream


@contextmanager
def running(
    package: str, arguments: Sequence[object], log: Path
) -> Iterator[subprocess.Popen[str]]:
    """Unless the arguments give it a state folder, it gets a temporary one."""
    command = [sys.executable, "-m", package, *map(str, arguments)]
    environment = {key: value for key, value in os.environ.items() if not key.startswith(PREFIX)}
    with (
        tempfile.TemporaryDirectory(prefix="edgetta-") as state,
        log.open("w") as errors,
        subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=environment | {f"{PREFIX}STATE": state},
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def started_server(
    bundle: Path, options: Sequence[object], log: Path
) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """A server and its address, which is on a free port unless `options` name one."""
    arguments = ["serve", bundle, "--listen", "127.0.0.1:0", "--page", "off", *options]
    with running("edgetta_cloud", arguments, log) as server:
        assert server.stdout
        announcement = server.stdout.readline()
        if not announcement:
            raise _failure("the server did not start", log)
        yield server, announcement.split()[-1]


@contextmanager
def serving(bundle: Path, options: Sequence[object], log: Path) -> Iterator[str]:
    with started_server(bundle, options, log) as (_, address):
        yield address


@contextmanager
def scratch_client(bundle: Bundle, **options: Any) -> Iterator[Client]:
    """A device in this process that starts with no state, and leaves none."""
    with (
        tempfile.TemporaryDirectory(prefix="edgetta-") as state,
        Client(bundle=bundle.folder, state=state, **options) as client,
    ):
        yield client


def run_processes(
    arm: Arm, stream: Stream, bundle: Path, fps: float, server_options: Sequence[str], logs: Path
) -> Trace:
    """Answer the stream with the real commands. Their log files take their name from `logs`."""
    choice = arm.choice
    if arm.place == "central" or not (choice.gate and choice.sharpness):
        raise EdgettaError(f"{arm.name} exists on the virtual clock only; leave out --processes")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="edgetta-")))
        for index, image in enumerate(stream):
            (scratch / f"{index:07}.jpg").write_bytes(image)
        summary = scratch / "summary.json"
        arguments = ["run", "--source", scratch, "--fps", fps, "--summary", summary]
        arguments += ["--diagnostics", *as_flags(arm.settings)]
        if arm.place == "offline":
            arguments += ["--bundle", bundle]
        else:
            options = [*server_options, *as_flags(choice)]
            address = stack.enter_context(serving(bundle, options, logs.with_suffix(".server.log")))
            arguments += ["--server", address]
        device = stack.enter_context(
            running("edgetta_edge", arguments, logs.with_suffix(".device.log"))
        )
        assert device.stdout
        trace = Trace(arm.name)
        for line in progress(device.stdout, arm.name, len(stream)):
            row = json.loads(line)
            diagnostics = Diagnostics(*(row[field.name] for field in fields(Diagnostics)))
            trace.add(row["class_index"], row["entropy"], diagnostics)
        if device.wait() or len(trace.answers) != len(stream):
            raise _failure("the device did not answer every frame", logs.with_suffix(".device.log"))
        trace.totals = json.loads(summary.read_text())
        return trace


def _failure(what: str, log: Path) -> EdgettaError:
    last = log.read_text(errors="replace").strip().splitlines()[-1:]
    return EdgettaError(f"{what}: {''.join(last)} (see {log})")
