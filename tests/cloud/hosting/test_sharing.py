"""How a server shares itself out: turns, credit, and a group's defence against one of its own."""

import asyncio
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from edgetta_cloud.hosting.host import Host
from edgetta_cloud.hosting.limits import Limits
from edgetta_cloud.hosting.scheduler import Scheduler
from edgetta_cloud.hosting.session import Session, credit_window
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.learning.learner import Learner
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.hardware import Hardware
from edgetta_shared.errors import EdgettaError, LimitError
from edgetta_shared.protocol.messages import (
    UPLOAD_CREDIT,
    Adaptation,
    Alarm,
    Checkpoint,
    Hello,
    Moments,
    Overruled,
    Sample,
    Snapshot,
)
from edgetta_sim.streams.jpeg import jpeg
from support.rig import Rig, condition_of, spoil


def test_turns_follow_the_weights_and_starve_nobody():
    scheduler, served = Scheduler(), Counter()
    for group, count in (("flood", 5000), ("fresh", 5000), ("quiet", 5)):
        for item in range(count):
            scheduler.add(group, item)
    for _ in range(200):
        group = scheduler.next_group()
        served[group] += len(scheduler.take(8, weight=4 if group == "fresh" else 1))
    assert served["quiet"] == 5
    assert served["fresh"] / served["flood"] == pytest.approx(4, rel=0.1)


def test_credit_shrinks_with_the_backlog_and_the_fleet_and_never_to_nothing():
    assert (
        credit_window(1, 0) == UPLOAD_CREDIT > credit_window(1, 1000) > credit_window(1, 10**6) > 0
    )
    assert 0 < 1000 * credit_window(1000, 0) <= 4096


def test_a_session_holds_a_device_to_its_credit_and_to_one_snapshot_at_a_time(bundle):
    session = Session(Hello("", "device", "group"))
    session.welcome(2)
    session.spend(), session.spend()
    with pytest.raises(LimitError):
        session.spend()
    session.taken(), session.taken()
    assert (session.credit(1).uploads, session.credit(1)) == (1, None)

    learned = Adaptation(None, bundle.source_theta, bundle.source_statistics)
    news = Checkpoint(
        3,
        1,
        snapshots=tuple(map(Snapshot, (1, 2, 3), (1, 1, 1), (None, learned, learned), strict=True)),
    )
    assert [bool(session.next_snapshot(news)) for _ in range(2)] == [True, False]
    session.ready = True
    assert (session.next_snapshot(news).version, session.next_snapshot(news)) == (2, None)


def group_of(bundle, engine, count, **settings):
    learner = Learner(engine, "group", np.random.default_rng(0))
    return learner, [Rig(bundle, learner=learner, name=f"d{n}", **settings) for n in range(count)]


def together(rigs, streams):
    """Each one's accuracy, with the frames shown in step."""
    steps = [
        [rig.accuracy([shot]) for rig, shot in zip(rigs, now, strict=True)]
        for now in zip(*streams, strict=True)
    ]
    return np.mean(steps, axis=0)


def test_eight_devices_match_a_lone_one_on_a_quarter_of_the_uploads_each(bundle, engine, shots):
    streams = [shots("contrast", 700, seed=seed) for seed in range(8)]
    lone, (_, rigs) = Rig(bundle, engine), group_of(bundle, engine, 8, upload_fraction=1 / 17)
    alone, pooled = lone.accuracy(streams[0]), together(rigs, streams)
    uploads = [rig.device.summary().uploaded_frames for rig in (lone, *rigs)]
    assert max(uploads[1:]) <= uploads[0] / 4
    assert pooled.mean() >= alone


def test_a_device_in_other_conditions_is_not_harmed_by_its_group(bundle, engine, noisy, shots):
    clean, faint = shots(None, 500), shots("contrast", 500)
    _, rigs = group_of(bundle, engine, 3)
    _, in_clean, in_faint = together(rigs, [noisy[:500], clean, faint])
    assert rigs[1].device.summary().version > 0
    assert in_clean == pytest.approx(Rig(bundle, adapt=False).accuracy(clean))
    assert in_faint > Rig(bundle, engine).accuracy(faint) - 0.03


def test_one_alarm_of_many_is_overruled_and_half_of_them_reset(bundle, engine, noisy):
    learner, rigs = group_of(bundle, engine, 4)
    together(rigs, [noisy[n * 200 : n * 200 + 200] for n in range(4)])
    assert [learner.handle("d0", Alarm(0, "test")) for _ in range(2)] == [Overruled(0)] * 2
    assert [each.kind for each in learner.checkpoint.decisions] == ["reject"]
    assert learner.handle("d1", Alarm(0, "test")) is None
    assert learner.checkpoint.generation == 1


def test_samples_and_moments_that_belie_their_condition_teach_nothing(bundle, engine, noisy):
    learner, condition = (
        Learner(engine, "group", np.random.default_rng(0)),
        condition_of(bundle, noisy[:64]),
    )
    for shade in range(32):
        learner.handle("broken", Sample(0, condition, jpeg(np.full((32, 32, 3), shade, np.uint8))))
    assert learner.tracks == []
    source = replace(bundle.source_statistics, frames=16)
    for device, scale in (("a", 1.0), ("b", 1.02), ("c", 0.98), ("broken", 50)):
        learner.handle(device, Moments(0, condition, replace(source, mean=source.mean * scale)))
    assert learner.tracks[0].published.statistics.mean == pytest.approx(source.mean, rel=0.03)


def test_the_check_set_stops_a_broken_snapshot_and_passes_sound_ones(bundle, digit_folder, noisy):
    engine = Engine.load(bundle, MethodChoice(check_set=digit_folder, reset="none"), Hardware())
    rig = Rig(bundle, engine)
    rig.show(noisy[:300])
    version = rig.learner.checkpoint.version
    assert (version > 2, rig.learner.checkpoint.decisions) == (True, ())
    spoil(rig.learner.tracks, bundle)
    assert rig.accuracy(noisy[300:600]) > 0.8
    (decision,) = rig.learner.checkpoint.decisions
    assert (decision.kind, "on the check set" in decision.reason) == ("reject", True)
    assert rig.learner.checkpoint.version > version


def test_a_check_set_needs_labels(bundle, noisy_folder):
    with pytest.raises(EdgettaError, match="class folders"):
        Engine.load(bundle, MethodChoice(check_set=noisy_folder), Hardware())


@pytest.mark.parametrize(("together", "batches"), [(32, 4), (1, 7)])
def test_a_host_takes_extra_steps_only_while_no_upload_waits(
    engine, bundle, noisy, tmp_path, together, batches
):
    condition = condition_of(bundle, noisy[:64])
    samples = [Sample(0, condition, image) for image, _ in noisy[:32]]

    async def upload():
        host = Host(engine, tmp_path, Limits())
        running = asyncio.create_task(host.run())
        for start in range(0, len(samples), together):
            sent = samples[start : start + together]
            await asyncio.gather(*(host.handle("group", "device", each) for each in sent))
        running.cancel()
        return host.groups["group"].learner.batches

    assert asyncio.run(upload()) == batches
