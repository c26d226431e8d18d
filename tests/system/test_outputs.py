"""What the operator's commands print, and the files that commands write for the user."""

import json
import stat

from edgetta_cloud.cli.main import main as cloud
from edgetta_edge import Client
from edgetta_edge.cli import main as edge
from support.permissions import room_for
from support.rig import show_until, wait_for


def test_export_on_a_full_disk_keeps_the_earlier_file(serve_here, engine, bundle, tmp_path, capsys):
    address, _ = serve_here(engine)
    out = tmp_path / "models/yard.onnx"
    export = ["export", "yard", "--server", address, "--out", str(out)]
    with Client(server=address, bundle=bundle.folder, group="yard") as client:
        wait_for(lambda: client.connected)
        assert cloud(export) == 0
        earlier = out.read_bytes()
        with room_for(len(earlier) - 1):
            assert cloud(export) == 1
    assert str(out) in capsys.readouterr().err
    assert [path.read_bytes() for path in out.parent.iterdir()] == [earlier]
    (tmp_path / "plain").touch()
    assert stat.S_IMODE(out.stat().st_mode) == stat.S_IMODE((tmp_path / "plain").stat().st_mode)


def test_a_summary_on_a_full_disk_keeps_the_earlier_one(bundle, noisy, tmp_path, capsys):
    (tmp_path / "a.jpg").write_bytes(noisy[0][0])
    summary = tmp_path / "summary.json"
    options = ["--source", tmp_path / "a.jpg", "--bundle", bundle.folder, "--summary", summary]
    run = ["run", "--no-adapt", "--state", str(tmp_path / "state"), *map(str, options)]
    assert edge(run) == 0
    with room_for(100):
        assert edge(run) == 1
    assert str(summary) in capsys.readouterr().err
    assert json.loads(summary.read_text())["frames"] == 1


def test_status_says_when_a_device_was_last_seen(serve_here, engine, bundle, noisy, capsys):
    address, _ = serve_here(engine)

    def printed(*arguments):
        assert cloud([*arguments, "--server", address]) == 0
        return capsys.readouterr().out

    with Client(server=address, bundle=bundle.folder, group="yard") as client:
        show_until(client, noisy, lambda answer: answer.version)
        assert "last seen" not in printed("status")
    wait_for(lambda: "no, last seen 20" in printed("status"))
    assert "`rollback --version` takes any" in printed("history", "yard")
