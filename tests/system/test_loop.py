"""The library's client and the real server, over gRPC."""

import contextlib
import itertools
import os
import threading
from dataclasses import replace
from pathlib import Path

import grpc
import numpy as np
import pytest

from edgetta_cloud.learning import learner
from edgetta_edge import Client, EdgettaError, FrameError, Settings
from edgetta_edge.adaptation import collapse_watch
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.model import runtime
from edgetta_shared.protocol.messages import UPLOAD_CREDIT, Hello, Moments, Ready, Sample
from edgetta_shared.protocol.transport import CHANNEL_OPTIONS
from edgetta_shared.protocol.wire import Wire
from edgetta_shared.signals.recovery import EntropyWatch
from edgetta_shared.state.store import Shelf
from edgetta_sim.runners.processes import serving
from support import toy_strategy
from support.rig import accuracy, condition_of, learner_of, show_until, spoil, wait_for


class Blind(EntropyWatch):
    def observe(self, probabilities):
        return self


@pytest.mark.parametrize(
    ("blind", "witness"), [(learner, "saw a collapse"), (collapse_watch, "EMA entropy")]
)
def test_a_collapse_is_undone_when_only_one_side_can_see_it(
    bundle, engine, noisy, serve_here, monkeypatch, caplog, blind, witness
):
    if blind is learner:
        monkeypatch.setattr(learner.Learner, "_collapse", lambda *_: None)
    else:
        monkeypatch.setattr(collapse_watch, "EntropyWatch", Blind)
    address, core = serve_here(engine)
    with Client(server=address) as client:
        show_until(client, noisy, lambda answer: answer.serving == "cloud")
        group = learner_of(core)

        def has_reset(_):
            if group.checkpoint.generation == 0:
                group_tracks = [track for track in group.conditions if track.state.theta[-1] < 10]
                spoil(group_tracks, bundle)
            return client.summary().resets and group.checkpoint.generation

        show_until(client, noisy, has_reset)
        reset_version = group.checkpoint.version
        show_until(client, noisy, lambda a: a.serving == "cloud" and a.version > reset_version)
        answers = [client.predict(image).class_index for image, _ in noisy[:200]]
        assert accuracy(answers, noisy[:200]) > 0.7
        assert client.summary().resets == group.checkpoint.generation == 1
    (reason,) = (
        r.message for r in caplog.records if r.name == "edgetta.learner" and "reset" in r.message
    )
    assert witness in reason
    assert ("saw a collapse" in reason) == (blind is learner)


def test_a_group_pools_statistics_and_no_frames(engine, noisy, serve_here):
    address, core = serve_here(engine)
    options = {"server": address, "group": "yard", "settings": Settings(share="statistics")}
    with Client(**options) as first, Client(**options) as second:
        for client in (first, second, first):
            show_until(client, noisy, lambda answer: answer.serving == "cloud")

        images = itertools.cycle(image for image, _ in noisy)

        def pooled():
            for client in (first, second):
                client.predict(next(images))
            return max(
                s.adaptation.statistics.frames
                for s in learner_of(core).checkpoint.learned.snapshots
            )

        wait_for(lambda: pooled() == 256)
        assert first.summary().uploaded_frames == second.summary().uploaded_frames == 0
    assert len(core.groups) == 1


def test_slow_work_stays_off_the_inference_thread(engine, noisy, serve_here, monkeypatch):
    address, _ = serve_here(engine)
    with Client(server=address) as client:
        threads = set()

        def spy(function):
            def spied(*arguments):
                threads.add((function.__name__, threading.current_thread()))
                return function(*arguments)

            return spied

        monkeypatch.setattr(runtime.Runtime, "session", spy(runtime.Runtime.session))
        monkeypatch.setattr(Wire, "encode_up", spy(Wire.encode_up))
        show_until(client, noisy, lambda answer: answer.serving == "cloud")
    assert {name for name, _ in threads} == {"session", "encode_up"}
    assert threading.current_thread() not in {thread for _, thread in threads}


def test_a_stuck_learner_holds_up_no_frame_and_gets_a_bounded_backlog(
    engine, noisy, serve_here, monkeypatch
):
    release = threading.Event()
    monkeypatch.setattr(learner.Learner, "_learn", lambda *_: release.wait())
    address, _ = serve_here(engine)
    try:
        with Client(server=address) as client:
            show_until(client, noisy, lambda _: client.summary().uploaded_frames >= UPLOAD_CREDIT)
            assert len([client.predict(image) for image, _ in noisy]) == len(noisy)
            assert client.summary().uploaded_frames <= 7 + UPLOAD_CREDIT
    finally:
        release.set()


def status_after(address, bundle, *messages):
    with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        call = EdgettaStub(channel).Adapt(map(Wire(bundle).encode_up, messages), timeout=30)
        with contextlib.suppress(grpc.RpcError):
            list(call)
        return call.code().name


def test_bad_streams_get_a_named_status(bundle, engine, noisy, serve_here, monkeypatch):
    address, _ = serve_here(engine, max_groups=1)
    hello = Hello(bundle.fingerprint, "device", "group")
    junk = Sample(0, condition_of(bundle, noisy[:16]), b"junk")
    source = bundle.source_statistics
    nan = replace(source, mean=source.mean * np.nan, frames=16)
    for messages, status in (
        ([Ready()], "INVALID_ARGUMENT"),
        ([replace(hello, group="../x")], "INVALID_ARGUMENT"),
        ([hello, junk], "INVALID_ARGUMENT"),
        ([replace(hello, fingerprint="other")], "FAILED_PRECONDITION"),
        ([replace(hello, protocol=99)], "FAILED_PRECONDITION"),
        ([hello], "OK"),
        ([replace(hello, group="second")], "RESOURCE_EXHAUSTED"),
        ([replace(hello, version=2**64 - 1)], "INVALID_ARGUMENT"),
        ([hello, replace(junk, image=bytes(10**6))], "RESOURCE_EXHAUSTED"),
        ([hello, Moments(0, junk.condition, nan)], "INVALID_ARGUMENT"),
    ):
        assert status_after(address, bundle, *messages) == status


def test_a_device_boots_offline_from_its_state(bundle, engine, noisy, serve_here, tmp_path):
    address, _ = serve_here(engine)
    with Client(server=address, state=tmp_path) as client:
        show_until(client, noisy, lambda answer: answer.serving == "cloud")
    with Client(bundle=bundle.folder, state=tmp_path) as again:
        assert again.device_id == client.device_id
        answer = show_until(again, noisy, lambda answer: answer.serving == "cloud")
        assert answer.version == client.summary().version


def test_the_client_outlives_a_bad_frame_but_not_its_close(bundle):
    with Client(bundle=bundle.folder) as client:
        with pytest.raises(FrameError):
            client.predict(b"junk")
        assert client.predict(np.zeros((48, 64), np.uint8)).frame == 0
    with pytest.raises(EdgettaError, match="closed"):
        client.predict(np.zeros((48, 64), np.uint8))


def test_a_strategy_in_one_file_runs_on_a_real_device_and_server(bundle, noisy, tmp_path):
    toy = Settings(strategy=toy_strategy.__name__)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        options = ["--strategy", toy.strategy, "--state", tmp_path]
        with (
            serving(bundle.folder, options, tmp_path / "log") as address,
            Client(server=address, group="toy", settings=toy) as client,
        ):
            show_until(client, noisy, lambda answer: answer.serving == "cloud")
            answers = [client.predict(image).class_index for image, _ in noisy[:200]]
            with Client(server=address, group="other") as other:
                log = tmp_path / "log"
                show_until(other, noisy, lambda _: "different strategies" in log.read_text())
    assert accuracy(answers, noisy[:200]) > 0.6
    assert "the toy always adapts" in client.decisions()[0].reason
    (learned,) = next(Shelf(tmp_path, bundle, "toy").history()).learned.adaptations
    assert (len(learned.condition.mean), learned.statistics.frames) == (1, toy_strategy.FRAMES)
