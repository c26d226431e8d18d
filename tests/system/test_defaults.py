"""What the commands and the library do with no options for their state."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from edgetta_edge import Client, EdgettaError
from edgetta_shared.protocol import fetch
from support.rig import call, command, operate, show_until, wait_for


@contextmanager
def plain_server(bundle, address="127.0.0.1:0"):
    arguments = ["serve", bundle.folder, "--listen", address, "--page", "off", "--threads", "1"]
    serve = [sys.executable, "-m", "edgetta_cloud", *arguments]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def test_both_sides_keep_their_state_until_the_group_is_forgotten(bundle, noisy, noisy_folder):
    with plain_server(bundle) as address:
        with Client(server=address) as first, Client(server=address) as second:
            version = show_until(first, noisy, lambda answer: answer.serving == "cloud").version
            wait_for(lambda: second.connected)
        operate(address, "freeze", first.group)
    with plain_server(bundle, address):
        done = command("edge", "run", "--source", noisy_folder, "--server", address)
        assert json.loads(done.stdout.splitlines()[0])["version"] >= version
        groups = {each["name"]: each["frozen"] for each in operate(address, "status")["groups"]}
        assert groups == {first.group: True, second.group: False}
        assert command("cloud", "forget", first.group, "--server", address).returncode == 0
        assert [each["name"] for each in operate(address, "status")["groups"]] == [second.group]


def test_the_usual_folder_does_not_offer_one_servers_bundle_for_anothers(
    engine, serve_here, monkeypatch
):
    address, _ = serve_here(engine)
    Client(server=address).close()
    monkeypatch.setattr(fetch, "_CONNECT_TIMEOUT_S", 0.1)
    with pytest.raises(EdgettaError, match="cannot fetch"):
        Client(server="127.0.0.1:1")


def test_a_device_starts_where_the_usual_folder_cannot_be_made(bundle, noisy, monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str(bundle.folder / "manifest.json"))
    with Client(bundle=bundle.folder) as client:
        assert client.predict(noisy[0][0]).frame == 0
    assert "nothing will outlast this run" in caplog.text


FORK = """
import os, sys, numpy
from edgetta_edge import Client, EdgettaError
frame = numpy.zeros((32, 32), "u1")
with Client(server=sys.argv[1]) as client:
    if os.fork() == 0:
        try:
            client.predict(frame)
        except EdgettaError as error:
            print(error, flush=True)
        sys.exit()
    assert os.wait()[1] == 0
    assert (client.bundle.folder / "manifest.json").exists()
    with Client(server=sys.argv[1]) as other:
        assert other.device_id != client.device_id, "the child gave up the state folder"
    print(client.predict(frame).frame)
"""


def test_a_forked_child_is_refused_and_leaves_the_parents_client_whole(engine, serve_here):
    done = call(sys.executable, "-c", FORK, serve_here(engine)[0])
    assert done.returncode == 0, done.stderr
    refusal, frame = done.stdout.splitlines()
    assert ("made before a fork" in refusal, frame) == (True, "0")
