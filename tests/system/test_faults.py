"""Faults, on real processes. In each, `Watched` checks that every frame is answered and that no
version goes back. How soon adaptation resumes is timed by `edgetta-sim soak`, and not here."""

import os
import random
import re
import resource
import shutil
import signal
import sys
import threading
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from msgspec.structs import replace

from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.model.bundle import MANIFEST, Bundle
from edgetta_shared.protocol.messages import Hello, Ready
from edgetta_shared.protocol.transport import Endpoint
from edgetta_shared.protocol.wire import Wire
from edgetta_sim.faults.harness import FPS, GROUP, Harness
from edgetta_sim.faults.soak import kill_at_random
from support.rig import wait_for

PATIENCE_S = 60


def copy_of(bundle, folder, **changes):
    shutil.copytree(bundle.folder, folder)
    (folder / MANIFEST).write_bytes(replace(bundle.manifest, **changes).sealed().encode())
    return Bundle.open(folder)


@pytest.fixture(scope="module")
def harness(bundle, endless_folder, tmp_path_factory):
    """One for all the faults, so that each also meets what those before it left behind."""
    folder = tmp_path_factory.mktemp("rehearsal")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        patch.setenv("FAULT_FILE", str(folder / "fault"))
        faulty = copy_of(bundle, folder / "bundle", factory="support.zoo:digits_that_can_fail")
        with Harness(faulty, endless_folder, folder) as harness:
            yield harness


def log_of(harness, side):
    return (harness.folder / f"{side}.log").read_text()


def test_kill_9_of_either_side(harness):
    kill_at_random(harness, 4, random.Random(0), PATIENCE_S)


def test_a_black_holed_link(harness):
    before, harness.relay.silent = harness.relay.connections, True
    try:
        harness.device.wait("a new attempt", lambda: harness.relay.connections > before, PATIENCE_S)
    finally:
        harness.relay.silent = False
    harness.resumes(PATIENCE_S)


def test_a_device_that_never_reads_holds_up_no_other(harness):
    stop, wire = threading.Event(), Wire(harness.bundle)

    def requests():
        yield wire.encode_up(Hello(harness.bundle.fingerprint, "deaf", GROUP))
        while not stop.wait(0.01):
            yield wire.encode_up(Ready())

    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 64)]
    with grpc.insecure_channel(
        harness.address, [*options, ("grpc.enable_http_proxy", 0)]
    ) as channel:
        call = EdgettaStub(channel).Adapt(requests())
        for _ in range(2):
            harness.resumes(PATIENCE_S)
        assert call.is_active()
        stop.set()


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_on_both_sides(harness):
    def limit_files(size):
        for process in (harness.server, harness.device.process):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit_files(0)
    harness.relay.cut()  # so that a snapshot is due at once
    harness.device.wait_for_frames(FPS)
    stored = harness.stored().version
    harness.device.wait_for_frames(3 * FPS)
    assert harness.device.version <= stored == harness.stored().version
    assert not list(harness.folder.glob("server/*/*/*/*.partial"))[1:]
    limit_files(resource.RLIM_INFINITY)
    harness.resumes(PATIENCE_S)


def test_a_learner_that_throws(harness):
    (harness.folder / "fault").touch()
    wait_for(lambda: "the learner failed" in log_of(harness, "server"))
    harness.device.wait_for_frames(FPS)
    (harness.folder / "fault").unlink()
    harness.resumes(PATIENCE_S)


def test_a_gpu_error_ends_the_server_so_that_it_is_restarted(harness):
    (harness.folder / "fault").write_text("gpu")
    assert harness.server.wait(PATIENCE_S) == 1
    assert "error: the GPU has failed" in log_of(harness, "server").splitlines()[-1]
    (harness.folder / "fault").unlink()
    harness.start_server()
    harness.resumes(PATIENCE_S)


def test_sigterm_drains_and_then_damaged_restored_and_wiped_state(harness):
    state, backup = harness.folder / "server", harness.folder / "backup"

    def damage():
        shutil.copytree(state, backup)
        max(state.glob("*/*/*/*.checkpoint"), key=lambda path: int(path.stem)).write_bytes(b"")

    def restore():
        shutil.rmtree(state)
        backup.rename(state)

    for spoil in (damage, restore, lambda: shutil.rmtree(state)):
        harness.server.send_signal(signal.SIGTERM)
        assert harness.server.wait() == 0
        assert "Traceback" not in log_of(harness, "server").rpartition("joined the group")[2]
        spoil()
        harness.start_server()
        harness.resumes(PATIENCE_S)
        assert ("is damaged" in log_of(harness, "server")) == (spoil is damage)


def test_the_standard_services_answer(harness):
    with Endpoint(harness.address).channel() as channel:
        request = health_pb2.HealthCheckRequest(service="edgetta.v1.Edgetta")
        reply = health_pb2_grpc.HealthStub(channel).Check(request)
        assert reply.status == reply.SERVING
        assert "edgetta.v1.Edgetta" in ProtoReflectionDescriptorDatabase(channel).get_services()


def test_a_device_takes_up_the_servers_new_bundle(harness):
    harness.kill_server()
    harness.bundle = copy_of(harness.bundle, harness.folder / "second", name="second")
    harness.start_server()
    harness.resumes(PATIENCE_S)
    (kept,) = (harness.folder / "device/bundles").iterdir()
    assert Bundle.open(kept).manifest.name == "second"


def test_no_frame_reaches_a_disk(harness):
    """The state holds what is listed here and nothing else, and none of that holds an image."""
    known = r"lock|name|damaged|device-id|model-\w+|\d+\.(checkpoint|copy)"
    harness.resumes(PATIENCE_S)
    harness.kill_server(), harness.kill_device()
    for side in ("server", "device"):
        files = [path for path in (harness.folder / side).rglob("*") if path.is_file()]
        files = [path for path in files if "bundles" not in path.parts]
        assert any(path.suffix == ".checkpoint" for path in files)
        for path in files:
            assert re.fullmatch(known, path.name) or path.suffix == ".partial", path
        for path in (*files, harness.folder / f"{side}.log"):
            assert not re.search(rb"JFIF|WEBP|\x89PNG", path.read_bytes()), path
