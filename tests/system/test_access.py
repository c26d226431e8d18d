"""Mutual TLS, against a real server process."""

import contextlib
import stat
import time

import grpc
import pytest
from msgspec.structs import replace

from edgetta_cloud.cli.control import ask
from edgetta_cloud.security.authority import Authority
from edgetta_edge import Client, EdgettaError
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.protocol import transport
from edgetta_shared.protocol.credential import Credential
from edgetta_shared.protocol.messages import Hello
from edgetta_shared.protocol.transport import Endpoint
from edgetta_shared.protocol.wire import Wire
from edgetta_sim.faults.relay import Relay
from edgetta_sim.runners.processes import serving
from support.permissions import unprivileged
from support.rig import command, show_until, wait_for


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("access")


@pytest.fixture(scope="module")
def enrol(folder):
    def enrol(name, *options):
        path = folder / f"{name}-{time.time_ns()}.credential"
        arguments = ["enrol", name, "--authority", folder / "authority", "--out", path, *options]
        assert command("cloud", *arguments).returncode == 0
        return path

    return enrol


@pytest.fixture(scope="module")
def operator(enrol):
    return enrol("operator", "--operator")


@pytest.fixture(scope="module")
def server(bundle, folder, operator):
    with serving(bundle.folder, ["--authority", folder / "authority"], folder / "log") as address:
        yield address


def statuses(address, credential, bundle, device="camera", group="yard"):
    """Of a stream, and of a download."""
    hello = Wire(bundle).encode_up(Hello(bundle.fingerprint, device, group))
    with Endpoint(address, credential).channel() as channel:
        stub = EdgettaStub(channel)
        calls = (
            stub.Adapt(iter([hello]), timeout=30),
            stub.FetchBundle(pb.BundleRequest(), timeout=30),
        )
        for call in calls:
            with contextlib.suppress(grpc.RpcError):
                list(call)
        return [call.code().name for call in calls]


def test_one_file_is_all_that_a_device_needs_until_it_is_revoked(
    server, enrol, folder, noisy, caplog
):
    file = enrol("north gate", "--group", "yard", "--server", server)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with Client(credential=file) as client:
        assert (client.device_id, client.group) == ("north gate", "yard")
        show_until(client, noisy, lambda answer: answer.serving == "cloud")
        assert (
            command("cloud", "revoke", "north gate", "--authority", folder / "authority").returncode
            == 0
        )
        show_until(client, noisy, lambda _: "revoked" in caplog.text)
        assert not client.connected
        assert client.predict(noisy[0][0]).serving == "cloud"
    with pytest.raises(EdgettaError, match="revoked"):
        Client(credential=file, state=folder / "no bundle yet")
    with Client(credential=enrol("north gate", "--group", "yard"), server=server) as again:
        show_until(again, noisy, lambda answer: answer.serving == "cloud")


def test_strangers_are_turned_away(server, bundle, enrol, operator, folder, tmp_path):
    own = Credential.read(enrol("camera", "--group", "yard"), "device")
    unknown = Authority.open_or_create(tmp_path / "other").enrol("device", "camera", "yard", 1)
    expired = Authority(folder / "authority").enrol("device", "camera", "yard", -1)
    assert statuses(server, own, bundle) == ["OK", "OK"]
    for stranger in (None, replace(unknown, authority=own.authority), expired):
        assert statuses(server, stranger, bundle) == ["UNAVAILABLE", "UNAVAILABLE"]
    assert statuses(server, own, bundle, group="dock")[0] == "PERMISSION_DENIED"
    assert statuses(server, own, bundle, device="other")[0] == "PERMISSION_DENIED"
    boss = Credential.read(operator, "operator")
    assert statuses(server, boss, bundle, "operator", "operator")[0] == "PERMISSION_DENIED"


@pytest.mark.parametrize("may_write", [True, False], ids=["writable", "read-only"])
def test_a_renewed_credential_ends_when_the_new_one_is_first_used(
    serve_here, engine, bundle, open_folder, may_write, caplog
):
    authority = Authority.open_or_create(open_folder / "authority")
    address, _ = serve_here(engine, authority=Authority(open_folder / "authority"))
    old = authority.enrol("device", "camera", "yard", 100)
    old.write(open_folder / "old")
    with Client(server=address, bundle=bundle.folder, credential=open_folder / "old") as running:
        wait_for(lambda: running.connected)
        new = authority.enrol("device", "camera", None, 100)
        assert statuses(address, old, bundle) == ["OK", "OK"]
        (open_folder / "authority").chmod(0o755)
        (open_folder / "authority/enrolled").chmod(0o777 if may_write else 0o555)
        with Endpoint(address, new).channel() as channel, unprivileged():
            held = pb.BundleRequest(fingerprint_held=bundle.fingerprint)
            assert list(EdgettaStub(channel).FetchBundle(held)) == []
        wait_for(lambda: "replaced" in caplog.text and not running.connected)
    assert statuses(address, old, bundle) == ["PERMISSION_DENIED", "PERMISSION_DENIED"]
    assert statuses(address, new, bundle) == ["OK", "OK"]
    assert authority.record_of(old.certificate).exists() != may_write


def test_a_record_that_the_server_cannot_read_is_named(serve_here, engine, open_folder, caplog):
    authority = Authority.open_or_create(open_folder / "authority")
    address, _ = serve_here(engine, authority=authority)
    boss = authority.enrol("operator", "boss", None, 1)
    authority.record_of(boss.certificate).chmod(0)
    with unprivileged(), pytest.raises(EdgettaError, match=r"cannot read .* record .*Permission"):
        ask(Endpoint(address, boss), "status")
    assert str(authority.record_of(boss.certificate)) in caplog.text


def test_a_refusal_is_told_apart_from_a_link_that_is_silent(
    server, operator, tmp_path, monkeypatch
):
    brief = dict(transport.CHANNEL_OPTIONS) | {"grpc.min_reconnect_backoff_ms": 100}
    monkeypatch.setattr(transport, "CHANNEL_OPTIONS", brief.items())
    boss = Credential.read(operator, "operator")
    with contextlib.closing(Relay([server])) as relay:
        relay.silent = True
        with pytest.raises(EdgettaError, match=r": no answer$"):
            ask(Endpoint(relay.address, boss), "status")
    monkeypatch.undo()
    other = Authority.open_or_create(tmp_path / "other").enrol("operator", "boss", None, 1)
    with pytest.raises(EdgettaError, match="not from this server's authority"):
        ask(Endpoint(server, other), "status")


def test_tls_connects_at_a_round_trip_of_one_and_a_half_seconds(server, bundle, enrol, operator):
    with (
        contextlib.closing(Relay([server], round_trip_s=1.5)) as relay,
        Client(server=relay.address, bundle=bundle.folder, credential=enrol("far")) as client,
    ):
        assert ask(Endpoint(relay.address, Credential.read(operator, "operator")), "status").json
        wait_for(lambda: client.connected, 30)


def test_a_device_does_not_trust_another_authoritys_server(server, bundle, enrol, tmp_path):
    own = Credential.read(enrol("camera", "--group", "yard"), "device")
    other = Authority.open_or_create(tmp_path / "other").server_credential().authority
    assert statuses(server, replace(own, authority=other), bundle)[0] == "UNAVAILABLE"


def test_an_open_stream_ends_when_its_credential_expires(
    server, bundle, folder, noisy, tmp_path, caplog
):
    Authority(folder / "authority").enrol("device", "brief", "brief", 5 / 86_400).write(
        tmp_path / "c"
    )
    with Client(server=server, bundle=bundle.folder, credential=tmp_path / "c") as client:
        show_until(client, noisy, lambda _: "expired" in caplog.text)
        assert not client.connected


def test_only_an_operator_controls(server, enrol, operator, tmp_path):
    replace(Credential.read(enrol("sly"), "device"), role="operator").write(tmp_path / "forged")
    done = command("cloud", "status", "--server", server, "--credential", tmp_path / "forged")
    assert "PERMISSION_DENIED" in done.stderr
    assert command("cloud", "status", "--server", server, "--credential", operator).returncode == 0
    assert "--credential" in command("cloud", "status", "--server", server).stderr


def test_mistakes_with_credentials_are_named(enrol, operator, folder, tmp_path):
    (tmp_path / "junk").write_text("junk")
    for options, message in (
        ({"credential": tmp_path / "junk"}, "is not a credential"),
        ({"credential": operator}, "has the role 'operator'"),
        ({"credential": enrol("solo"), "group": "dock"}, "group name is 'solo'"),
    ):
        with pytest.raises(EdgettaError, match=message):
            Client(server="127.0.0.1:1", **options)
    with pytest.raises(EdgettaError, match="--credential"):
        Endpoint("192.0.2.1:1")
    arguments = ["enrol", "x", "--authority", folder / "authority", "--out", tmp_path / "junk"]
    assert command("cloud", *arguments).returncode == 1
    assert (tmp_path / "junk").read_text() == "junk"
