"""How a server shares itself out: turns, credit, and a group's defence against one of its own."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from edgetta_cloud.hosting.commands import carry_out
from edgetta_cloud.hosting.scheduler import Scheduler
from edgetta_cloud.hosting.session import credit_window
from edgetta_cloud.hosting.work import Job
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.learning.learner import Learner
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.hardware import Hardware
from edgetta_shared.errors import EdgettaError
from edgetta_shared.protocol.messages import (
    UPLOAD_CREDIT,
    Alarm,
    Moments,
    Overruled,
    Sample,
)
from edgetta_sim.streams.jpeg import jpeg
from support.rig import Rig, condition_of, spoil, virtual_server


def test_turns_follow_the_weights_and_starve_nobody():
    scheduler, served = Scheduler(), Counter()
    flood, fresh, quiet = (type(name, (), {}) for name in ("flood", "fresh", "quiet"))
    for group, count in ((flood, 5000), (fresh, 5000), (quiet, 5)):
        for item in range(count):
            scheduler.add(group, item)
    for _ in range(200):
        group = scheduler.next_group()
        served[group] += len(scheduler.take(8, weight=4 if group is fresh else 1))
    assert served[quiet] == 5
    assert served[fresh] / served[flood] == pytest.approx(4, rel=0.1)


def test_credit_shrinks_with_the_backlog_and_the_fleet_and_never_to_nothing():
    assert (
        credit_window(1, 0) == UPLOAD_CREDIT > credit_window(1, 1000) > credit_window(1, 10**6) > 0
    )
    assert 0 < 1000 * credit_window(1000, 0) <= 4096


def group_of(bundle, engine, count, **settings):
    server = virtual_server(engine)
    return [Rig(bundle, server=server, name=f"d{n}", **settings) for n in range(count)]


def together(rigs, streams):
    """Each one's accuracy, with the frames shown in step."""
    steps = [
        [rig.accuracy([shot]) for rig, shot in zip(rigs, now, strict=True)]
        for now in zip(*streams, strict=True)
    ]
    return np.mean(steps, axis=0)


def test_eight_devices_match_a_lone_one_on_a_quarter_of_the_uploads_each(bundle, engine, shots):
    streams = [shots("contrast", 700, seed=seed) for seed in range(8)]
    lone, rigs = Rig(bundle, engine), group_of(bundle, engine, 8, upload_fraction=1 / 17)
    alone, pooled = lone.accuracy(streams[0]), together(rigs, streams)
    uploads = [rig.device.summary().uploaded_frames for rig in (lone, *rigs)]
    assert max(uploads[1:]) <= uploads[0] / 4
    assert pooled.mean() >= alone - 0.01  # they also share one learner's time


def test_a_device_in_other_conditions_is_not_harmed_by_its_group(bundle, engine, noisy, shots):
    clean, faint = shots(None, 500), shots("contrast", 500)
    # Quick steps, so that sharing the learner's time is not taken for being taught wrongly.
    shared, own = (virtual_server(engine, step_s=0.05) for _ in range(2))
    rigs = [Rig(bundle, server=shared, name=f"d{n}") for n in range(3)]
    _, in_clean, in_faint = together(rigs, [noisy[:500], clean, faint])
    assert rigs[1].device.summary().version > 0
    assert in_clean == pytest.approx(Rig(bundle, adapt=False).accuracy(clean))
    alone = Rig(bundle, server=own).accuracy(faint)
    assert in_faint > alone - 0.03


def test_one_alarm_of_many_is_overruled_and_half_of_them_reset(bundle, engine, noisy):
    rigs = group_of(bundle, engine, 4)
    together(rigs, [noisy[n * 200 : n * 200 + 200] for n in range(4)])
    learner = rigs[0].learner
    assert [learner.handle("d0", Alarm(0, "test")) for _ in range(2)] == [Overruled(0)] * 2
    assert [each.kind for each in learner.checkpoint.observed.decisions] == ["reject"]
    assert learner.handle("d1", Alarm(0, "test")) is None
    assert learner.checkpoint.generation == 1


def test_samples_and_moments_that_belie_their_condition_teach_nothing(bundle, engine, noisy):
    learner, condition = (
        Learner(engine, "group", np.random.default_rng(0)),
        condition_of(bundle, noisy[:64]),
    )
    for shade in range(32):
        learner.handle("broken", Sample(0, condition, jpeg(np.full((32, 32, 3), shade, np.uint8))))
    assert learner.conditions == []
    source = replace(bundle.source_statistics, frames=16)
    for device, scale in (("a", 1.0), ("b", 1.02), ("c", 0.98), ("broken", 50)):
        learner.handle(device, Moments(0, condition, replace(source, mean=source.mean * scale)))
    assert learner.conditions[0].published.statistics.mean == pytest.approx(source.mean, rel=0.03)


def test_the_check_set_stops_a_broken_snapshot_and_passes_sound_ones(bundle, digit_folder, noisy):
    engine = Engine.load(bundle, MethodChoice(check_set=digit_folder, reset="none"), Hardware())
    rig = Rig(bundle, engine)
    rig.show(noisy[:300])
    version = rig.learner.checkpoint.version
    assert (version > 2, rig.learner.checkpoint.observed.decisions) == (True, ())
    spoil(rig.learner.conditions, bundle)
    assert rig.accuracy(noisy[300:600]) > 0.8
    (decision,) = rig.learner.checkpoint.observed.decisions
    assert (decision.kind, "on the check set" in decision.reason) == ("reject", True)
    assert rig.learner.checkpoint.version > version


def test_a_check_set_needs_labels(bundle, noisy_folder):
    with pytest.raises(EdgettaError, match="class folders"):
        Engine.load(bundle, MethodChoice(check_set=noisy_folder), Hardware())


def test_a_frozen_group_gets_no_more_frames_on_this_connection_or_the_next(bundle, engine, noisy):
    rig = Rig(bundle, engine)
    rig.show(noisy[:300])
    (group,) = rig.server.core.groups.values()
    rig.server.core.work.add(Job(group, lambda: carry_out(group, "freeze", 0, "me")))
    rig.show(noisy[300:330])  # the learner finishes its step, and the news travels
    uploaded, newcomer = (
        rig.device.summary().uploaded_frames,
        Rig(bundle, server=rig.server, name="new"),
    )
    together([rig, newcomer], [noisy[330:630]] * 2)
    assert [each.device.summary().uploaded_frames for each in (rig, newcomer)] == [uploaded, 0]
    assert uploaded > 0 and all(each.frames for each in rig.server.core.status()[0].devices)
