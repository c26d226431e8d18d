from dataclasses import replace

import numpy as np
import pytest
import torch

from edgetta_cloud.learning.learner import Learner
from edgetta_shared.errors import FrameError
from edgetta_shared.model.norms import Statistics
from edgetta_shared.protocol.messages import Alarm, Hello, Moments, Sample
from edgetta_shared.signals.condition import MAX_CONDITIONS
from support.rig import condition_of, spoil


@pytest.fixture
def condition(bundle, noisy):
    return condition_of(bundle, noisy[:64])


@pytest.fixture
def feed(noisy, condition):
    def feed(learner, count, generation=0):
        for image, _ in noisy[:count]:
            learner.handle("device", Sample(generation, condition, image))
        return learner

    return feed


def fresh(engine, **options):
    return Learner(engine, "group", np.random.default_rng(0), **options)


def test_a_reset_leaves_nothing_behind(engine, feed):
    learner = feed(fresh(engine), 44)
    learner.handle("device", Alarm(0, "test"))
    assert (learner.conditions, len(learner.replay)) == ([], 0)
    assert [snapshot.adaptation for snapshot in learner.checkpoint.learned.snapshots] == [None]
    track = feed(learner, 1, generation=1).conditions[0]
    assert torch.equal(track.state.theta, engine.network.source_theta)
    assert not track.state.momentum.any()
    assert (track.watch.frames, track.statistics, len(track.waiting)) == (0, None, 1)


def test_fifty_alarms_cause_one_reset_and_stale_samples_nothing(engine, feed):
    learner = feed(fresh(engine), 16)
    for device in range(50):
        learner.handle(f"device{device}", Alarm(0, "test"))
    feed(learner, 64, generation=0)
    assert (learner.checkpoint.version, learner.checkpoint.generation) == (3, 1)
    assert learner.conditions == []


def test_it_sees_its_own_collapse(engine, bundle, feed):
    learner = feed(fresh(engine), 16)
    spoil(learner.conditions, bundle)
    assert feed(learner, 320).checkpoint.generation == 1


def test_a_step_that_is_not_finite_is_never_published(engine, feed):
    learner = feed(fresh(engine), 16)
    track = learner.conditions[0]
    track.state = replace(track.state, momentum=track.state.momentum * np.nan)
    assert [each.adaptation for each in feed(learner, 16).checkpoint.learned.snapshots] == [None]


def test_what_cannot_be_stored_is_not_published(engine, feed):
    def full_disk(_):
        raise OSError("no space")

    learner = fresh(engine, save=full_disk)
    with pytest.raises(OSError, match="no space"):
        feed(learner, 16)
    assert learner.checkpoint.learned.newer_than(0) == []


def test_it_goes_on_from_a_checkpoint(engine, feed):
    before = feed(fresh(engine), 24)
    after = fresh(engine, checkpoint=before.checkpoint)
    assert np.array_equal(after.conditions[0].state.theta, before.conditions[0].published.theta)
    (snapshot,) = feed(after, 8).checkpoint.learned.snapshots
    assert (snapshot.version, snapshot.adaptation.steps) == (4, 4)


@pytest.mark.parametrize(
    ("generation", "alarmed", "expected"),
    [(0, False, 1), (1, False, 1), (1, True, 2), (5, False, 5)],
)
def test_a_device_that_is_ahead_hears_of_the_generation(engine, generation, alarmed, expected):
    learner = fresh(engine)
    learner.handle("other", Alarm(0, "test"))
    learner.handle("device", Hello("", "device", "group", 50, generation, alarmed))
    assert [each.generation for each in learner.checkpoint.learned.newer_than(50)] == [expected]


def test_moments_are_pooled_over_the_group(engine, bundle, condition):
    learner, ones = fresh(engine), np.ones(bundle.layout.statistics_size, "f4")
    for device, mean, frames in (("a", 9, 16), ("b", 4, 16), ("a", 0, 48)):
        learner.handle(device, Moments(0, condition, Statistics(mean * ones, ones, frames)))
    (snapshot,) = learner.checkpoint.learned.snapshots
    statistics = snapshot.adaptation.statistics
    assert (statistics.frames, statistics.mean[0], statistics.variance[0]) == (64, 1, 4)
    assert np.array_equal(snapshot.adaptation.theta, bundle.source_theta)


def test_conditions_are_kept_apart_and_bounded(engine, bundle, condition):
    learner, statistics = fresh(engine), replace(bundle.source_statistics, frames=16)
    for index in range(3 * MAX_CONDITIONS):
        elsewhere = replace(condition, mean=condition.mean + index)
        learner.handle("device", Moments(0, elsewhere, statistics))
    assert len(learner.conditions) == len(learner.checkpoint.learned.snapshots) == MAX_CONDITIONS


def test_a_broken_sample_leaves_the_others(engine, feed, condition):
    learner = feed(fresh(engine), 7)
    with pytest.raises(FrameError):
        learner.handle("device", Sample(0, condition, b"junk"))
    assert feed(learner, 1).checkpoint.version == 1


def test_spare_time_buys_early_steps_on_half_a_batch_and_no_more_snapshots(engine, feed):
    learner = feed(fresh(engine), 7)
    learner.use_spare_time()
    assert learner.batches == 0  # the first step needs a whole batch
    for count, batches, version in [(1, 1, 1), (3, 1, 1), (1, 2, 1), (4, 3, 2)]:
        feed(learner, count).use_spare_time()
        assert (learner.batches, learner.checkpoint.version) == (batches, version)

    track = learner.conditions[0]
    track.state = replace(track.state, steps=engine.method.eager_steps)
    feed(learner, 7).use_spare_time()
    assert learner.batches == 3


def test_a_frozen_group_takes_no_step_in_spare_time(engine, feed):
    learner = feed(fresh(engine), 12)
    learner.freeze(True, "test")
    learner.use_spare_time()
    assert learner.batches == 1
