"""One suite for a server that learns in its own process, and for one that learns on Ray."""

import json
import sys
from contextlib import ExitStack

import numpy as np
import onnxruntime
import pytest

from edgetta_cloud.cli.control import ask
from edgetta_edge import Client
from edgetta_shared.protocol.transport import Endpoint
from edgetta_shared.signals.entropy import relative_error
from edgetta_sim.runners.processes import serving
from support.ray_cluster import ADDRESS
from support.rig import call, command, operate, pixels_of, show_until, wait_for


class Server:
    def __init__(self, bundle, folder, options):
        self._start = lambda *more: serving(bundle.folder, [*options, *more], folder / "log")
        self.stack = ExitStack()
        self.address = self.stack.enter_context(self._start())
        self.is_on_ray = "--ray" in options
        self.state = folder / "state"

    def stop(self):
        self.stack.close()
        if self.is_on_ray:
            done = command("cloud", "dismiss", "--ray", ADDRESS, "--state", self.state)
            assert done.stdout.strip() == "learners stopped: 2", done.stderr

    def restart(self):
        self.stop()
        self.stack.enter_context(self._start("--listen", self.address))

    def group(self, name):
        return json.loads(ask(Endpoint(self.address), "status", name).json)["groups"][0]


@pytest.fixture(scope="module", params=["local", "ray"])
def server(request, bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    options = ["--state", folder / "state", "--threads", 1, "--idle-s", 2]
    if request.param == "ray":
        request.getfixturevalue("ray_cluster")
        options += ["--ray", ADDRESS, "--learners", 2]
    server = Server(bundle, folder, options)
    yield server
    server.stop()


def learned(server, noisy, group, version=3):
    client = Client(server=server.address, group=group, device_id="camera")
    show_until(
        client, noisy, lambda answer: answer.serving == "cloud" and answer.version >= version
    )
    return client


def test_status_shows_the_device_and_its_reasons(server, noisy):
    with learned(server, noisy, "gate"):
        assert operate(server.address, "status", "gate")["groups"][0]["devices"][0]["streams"] == 1
    wait_for(lambda: not server.group("gate")["devices"][0]["streams"])
    text = command("cloud", "status", "gate", "--server", server.address).stdout
    assert "camera: adapt: at frame" in text
    assert "gate" in [group["name"] for group in operate(server.address, "status")["groups"]]
    done = command("cloud", "reset", "nobody", "--server", server.address)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "no group 'nobody'" in done.stderr


def test_a_freeze_lasts_through_a_restart_until_resumed(server, noisy):
    with learned(server, noisy, "dock") as client:
        version = operate(server.address, "freeze", "dock")["groups"][0]["version"]
        server.restart()
        show_until(client, noisy, lambda _: client.connected)
        uploaded = client.summary().uploaded_frames
        assert [client.predict(image) for image, _ in 2 * noisy][-1].serving == "cloud"
        assert client.summary().uploaded_frames == uploaded
        assert (server.group("dock")["frozen"], server.group("dock")["version"]) == (True, version)
        operate(server.address, "resume", "dock")
        show_until(client, noisy, lambda answer: answer.version > version)


def test_rollback_export_and_reset(server, bundle, noisy, tmp_path):
    pixels = pixels_of(bundle, noisy[:4])
    size = bundle.manifest.preprocessing
    inputs = (
        ((pixels @ [0.299, 0.587, 0.114])[:, None] / 255 - size.mean[0]) / size.std[0]
    ).astype("f4")

    def exported(*options):
        operate(server.address, "export", "road", "--out", tmp_path / "model.onnx", *options)
        return onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": inputs})[0]

    def on_device():
        return np.array([client._installed.device.swap.model.logits(each) for each in pixels])

    with learned(server, noisy, "road", version=8) as client:
        operate(server.address, "freeze", "road")
        first = operate(server.address, "history", "road")["states"][0]["version"]
        then = exported("--version", first)
        assert relative_error(then, exported()) > 1e-3

        version = operate(server.address, "rollback", "road", "--version", first)["groups"][0][
            "version"
        ]
        show_until(client, noisy, lambda a: a.version == version and a.serving == "cloud")
        assert relative_error(then, on_device()) < 1e-4

        operate(server.address, "reset", "road")
        assert show_until(client, noisy, lambda answer: answer.version > version).serving != "cloud"
        source = client._installed.device.swap.source
        assert relative_error(exported(), np.array([source.logits(each) for each in pixels])) < 1e-4
    kinds = [each["kind"] for each in server.group("road")["decisions"] if not each["device"]]
    assert kinds == ["freeze", "rollback", "reset"]


def test_an_idle_group_moves_to_disk_and_comes_back(server, noisy):
    with learned(server, noisy, "shed") as client:
        wait_for(lambda: not server.group("shed")["in_memory"])
        version = server.group("shed")["version"]
        show_until(client, noisy, lambda answer: answer.version > version)


def test_without_the_flag_nothing_imports_ray():
    modules = "edgetta_cloud.cli.main, edgetta_cloud.frontend.server"
    code = f"import sys, {modules}; print('ray' in sys.modules)"
    assert call(sys.executable, "-c", code).stdout == "False\n"
