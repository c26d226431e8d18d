"""Cameras and videos, into a real device process."""

import json
import re
import signal
import threading
import urllib.request

import av
import imagezmq
import numpy as np
import pytest
import zmq
from PIL import Image

from edgetta_edge.sources.base import Drops
from edgetta_edge.sources.choice import open_source
from edgetta_sim.runners.processes import running
from support import rtsp
from support.rig import command, wait_for


@pytest.fixture(scope="module")
def digits(items):
    """Five of each, with their labels."""
    return [(np.array(Image.open(item.path).convert("RGB")), item.label) for item in items[::30]]


def write_video(path, pictures, rotation=0, mirrored=False):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg2video" if path.suffix == ".ts" else "mpeg4", rate=25)
        codec = stream.codec_context
        codec.height, codec.width = pictures[0].shape[:2]
        codec.bit_rate = 2_000_000
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture.copy(), "rgb24")))
        container.mux(stream.encode())
    return path


def device_on(source, bundle, log, *options):
    return running(
        "edgetta_edge", ["run", "--source", source, "--bundle", bundle.folder, *options], log
    )


def logged(log, pattern):
    return wait_for(lambda: re.search(pattern + r" (\S+)\n", log.read_text()))[1]


def answer_of(device):
    return json.loads(device.stdout.readline())


@pytest.mark.parametrize("rotation", [0, 90])
def test_a_video_file_plays_through_the_right_way_up(bundle, digits, tmp_path, rotation):
    stored = [np.rot90(pixels, -rotation // 90) for pixels, _ in digits]
    video = write_video(tmp_path / "día 1: 50%.mp4", stored, rotation)
    done = command("edge", "run", "--source", video, "--bundle", bundle.folder)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, rows[-1]["name"]) == (0, f"{video.name}#{len(digits) - 1}")
    assert (
        np.mean([row["class_index"] == label for row, (_, label) in zip(rows, digits, strict=True)])
        > 0.85
    )


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_video_in_any_orientation_plays_as_shown(photo, tmp_path, rotation, mirrored):
    shown = np.array(photo)
    stored = np.rot90(shown[:, ::-1] if mirrored else shown, -rotation // 90)
    video = write_video(tmp_path / "v.mp4", [stored] * 2, rotation, mirrored)
    with open_source(str(video), False, Drops()) as frames:
        found = np.array([pixels[..., ::-1] for _, pixels in frames], int)
    assert len(found) == 2 and np.abs(found - shown).mean() < 8


def test_an_animated_gif_plays_as_a_video_and_a_still_one_as_an_image(photo, tmp_path):
    for more, names in (([], ["a.gif"]), ([photo.rotate(180)], ["a.gif#0", "a.gif#1"])):
        photo.save(tmp_path / "a.gif", append_images=more)
        with open_source(str(tmp_path / "a.gif"), False, Drops()) as frames:
            assert [name for name, _ in frames] == names


def test_a_file_that_is_no_video_gets_one_line(bundle, tmp_path):
    (tmp_path / "notes.mp4").write_text("notes")
    done = command("edge", "run", "--source", tmp_path / "notes.mp4", "--bundle", bundle.folder)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "not an image or a video" in done.stderr


def test_an_rtsp_camera_may_restart_and_its_password_stays_out_of_sight(bundle, digits, tmp_path):
    stream = write_video(tmp_path / "v.ts", [pixels for pixels, _ in digits] * 4).read_bytes()
    log, summary = tmp_path / "log", tmp_path / "summary.json"
    with rtsp.camera(stream) as port:
        pass
    url = f"rtsp://admin:s3cret@127.0.0.1:{port}/live"
    with device_on(url, bundle, log, "--fps", 10, "--summary", summary) as device:
        for outage in (1, 2):
            wait_for(lambda outage=outage: log.read_text().count("retrying") >= outage)
            with rtsp.camera(stream, port):
                names = {answer_of(device)["name"] for _ in range(10)}
            assert names == {f"rtsp://127.0.0.1:{port}/live"}
    assert "s3cret" not in log.read_text()
    assert json.loads(summary.read_text())["dropped_frames"] > 0


def test_an_imagezmq_sender_and_its_receiver_may_each_restart(bundle, digits, items, tmp_path):
    log, (pixels, _) = tmp_path / "log", digits[0]
    with device_on("tcp://127.0.0.1:0", bundle, log) as device:
        url = logged(log, "waiting for frames on")
        with imagezmq.ImageSender(url) as first:
            first.send_image("raw", pixels)
            first.zmq_socket.send(b"junk")
            first.zmq_socket.recv()
        sender = imagezmq.ImageSender(url)
        sender.send_jpg("encoded", items[0].path.read_bytes())
        rows = [answer_of(device) for _ in range(2)]
        assert [(row["name"], row["label"]) for row in rows] == [("raw", "0"), ("encoded", "0")]

        # The receiver dies with a frame unanswered, which leaves the sender waiting.
        device.send_signal(signal.SIGSTOP)
        sending = threading.Thread(
            target=lambda: [sender.send_image(name, pixels) for name in ("lost", "after")],
            daemon=True,
        )
        sending.start()
        sending.join(0.5)
        device.kill()
    with device_on(url, bundle, log) as device:
        assert answer_of(device)["name"] == "after"
        sending.join()
    sender.close()


def test_a_slow_subscriber_gets_the_newest_frame_in_rgb_and_counts_the_rest(bundle, photo):
    drops, bgr = Drops(), np.array(photo)[..., ::-1].copy()
    with zmq.Context() as context, context.socket(zmq.XPUB) as sender:
        url = f"sub+tcp://127.0.0.1:{sender.bind_to_random_port('tcp://127.0.0.1')}"
        with open_source(url, False, drops) as frames:
            sender.recv()  # the subscription
            for index in range(900):  # more than the buffers on the way can hold
                sender.send_json({"msg": index, "dtype": "uint8", "shape": bgr.shape}, zmq.SNDMORE)
                sender.send(bgr)
            wait_for(lambda: drops.frames == 899)  # while the reader is busy
            name, pixels = next(frames)
    frame = bundle.manifest.preprocessing.frame
    assert name == "899"
    assert np.array_equal(frame(pixels, "bgr").pixels, frame(photo).pixels)


def test_answers_are_published_and_counted_in_the_metrics(bundle, noisy_folder, tmp_path):
    log, options = tmp_path / "log", ["--publish", "tcp://127.0.0.1:0", "--metrics", "127.0.0.1:0"]
    with (
        device_on(noisy_folder, bundle, log, "--fps", 20, *options) as device,
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
    ):
        socket.subscribe(b"")
        socket.connect(logged(log, "publishing answers on"))
        published = socket.recv_json()
        assert [answer_of(device) for _ in range(published["frame"] + 1)][-1] == published
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        text = opener.open(logged(log, "metrics at")).read().decode()
    assert float(re.search(r"\nedgetta_device_frames_total (.*)", text)[1]) > published["frame"]
