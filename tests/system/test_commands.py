"""The commands, as separate processes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from edgetta_edge import Client
from edgetta_sim.runners.processes import serving
from support.rig import accuracy, call, command, show_until

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def server(bundle, tmp_path_factory):
    with serving(bundle.folder, [], tmp_path_factory.mktemp("logs") / "server.log") as address:
        yield address


def test_a_device_recovers_over_grpc(server, noisy, noisy_folder, tmp_path):
    options = ["--server", server, "--fps", 200, "--summary", tmp_path / "summary.json"]
    done = command("edge", "run", "--source", noisy_folder, *options)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0
    assert [row["frame"] for row in rows] == list(range(len(noisy)))
    assert {"class_index", "label", "confidence", "entropy", "version", "serving"} <= set(rows[0])
    assert (rows[0]["serving"], rows[0]["version"], rows[-1]["serving"]) == ("source", 0, "cloud")
    assert accuracy([row["class_index"] for row in rows], noisy) > 0.7
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert 0 < summary["uploaded_frames"] <= summary["frames"] / 4 == len(noisy) / 4
    assert min(summary["bytes_up"], summary["bytes_down"], summary["updates_applied"]) > 0


def test_the_load_script_drives_a_server(server, digit_folder):
    script = ROOT / "scripts/simulate_streams.py"
    options = ["--devices", 6, "--groups", 2, "--samples-per-s", 20, "--duration-s", 5]
    options += ["--whole-devices", 1, "--images", digit_folder, "--corruption", "impulse_noise"]
    report = json.loads(call(sys.executable, script, "--server", server, *options).stdout)
    assert report["devices_connected"] == report["devices_updated"] == 6
    assert 0 < report["samples_sent"] <= 6 * 20 * 5
    assert (report["streams_lost"], report["starved_groups"]) == (0, 0)
    (whole,) = report["whole_devices"]
    assert whole["accuracy"] > whole["frozen_accuracy"]


def test_a_restarted_server_goes_on_where_it_was(bundle, noisy, tmp_path):
    state, log = ["--state", tmp_path / "state"], tmp_path / "log"
    with serving(bundle.folder, state, log) as address:
        client = Client(server=address, group="yard")
        show_until(client, noisy, lambda answer: answer.version >= 3)
    with client:
        held = client.predict(noisy[0][0]).version
        with serving(bundle.folder, [*state, "--listen", address], log):
            with Client(server=address, group="yard") as newcomer:
                blank = [(np.zeros((32, 32), np.uint8), 0)]
                assert show_until(newcomer, blank, lambda answer: answer.version).version >= held
            show_until(client, noisy, lambda answer: answer.version > held + 3)


def test_a_broken_image_costs_that_frame_only(bundle, noisy_folder, tmp_path):
    for name in ("0000.jpg", "0002.jpg"):
        shutil.copy(noisy_folder / name, tmp_path)
    (tmp_path / "0001.jpg").write_bytes((noisy_folder / "0001.jpg").read_bytes()[:700])
    done = command("edge", "run", "--source", tmp_path, "--bundle", bundle.folder)
    assert [json.loads(line)["name"] for line in done.stdout.splitlines()] == [
        "0000.jpg",
        "0002.jpg",
    ]
    assert "skipped '0001.jpg'" in done.stderr


def test_mistakes_get_one_line(bundle, server, noisy_folder, tmp_path):
    run = ["edge", "run", "--source", noisy_folder]
    for arguments, message in (
        (run, "give a server, a bundle, or both"),
        ([*run, "--bundle", tmp_path], "not a bundle"),
        ([*run, "--server", "nowhere"], "HOST:PORT"),
        ([*run, "--bundle", bundle.folder, "--group", "../x"], "not a valid group name"),
        ([*run, "--upload-fraction", "25"], "from 0 to 1"),
        (["edge", "run", "--source", tmp_path, "--bundle", bundle.folder], "holds no"),
        (["cloud", "serve", tmp_path], "not a bundle"),
        (["cloud", "serve", tmp_path, "--listen", "0.0.0.0:1"], "--insecure"),
        (["sim", "run", "--model", "m", "--images", tmp_path / "x", "--out", tmp_path], "folder"),
    ):
        done = command(*arguments)
        assert done.returncode != 0
        assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
        assert message in done.stderr


def test_a_second_server_cannot_take_the_port(bundle, server):
    done = command("cloud", "serve", bundle.folder, "--listen", server)
    assert done.returncode == 1
    assert "the port is taken" in done.stderr


@pytest.mark.network
def test_the_plain_install_runs_the_device_without_torch(server, noisy_folder, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    installed = call(tmp_path / "bin/pip", "install", "--no-compile", ROOT)
    assert installed.returncode == 0, installed.stderr
    assert "No module named 'torch'" in call(tmp_path / "bin/python", "-c", "import torch").stderr

    options = ["--source", noisy_folder, "--server", server, "--fps", 300]
    done = call(tmp_path / "bin/edgetta-edge", "run", *options)
    assert json.loads(done.stdout.splitlines()[-1])["serving"] == "cloud"
    done = call(tmp_path / "bin/edgetta-cloud", "prepare", "model", "--out", tmp_path / "out")
    assert "'cloud' extra" in done.stderr


def test_the_generated_code_is_up_to_date(tmp_path):
    assert call(sys.executable, ROOT / "scripts/generate_proto.py", tmp_path).returncode == 0
    generated = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.py*")]
    assert len(generated) == 4
    for path in generated:
        assert (tmp_path / path).read_text() == (ROOT / "proto" / path).read_text()
