"""A group's state through restarts, unloads, damage and the operator's commands."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from edgetta_cloud.hosting.commands import stored_states
from edgetta_cloud.hosting.core import Core
from edgetta_cloud.hosting.limits import Limits
from edgetta_shared.errors import EdgettaError, LimitError
from edgetta_shared.protocol import messages as m
from support.desk import Desk
from support.rig import condition_of

LAPSES = ["crash", "restart", "go_idle"]


@pytest.fixture
def desk(engine, tmp_path):
    return Desk(engine, tmp_path / "state")


@pytest.fixture
def condition(bundle, noisy):
    return condition_of(bundle, noisy[:64])


@pytest.fixture
def samples(noisy, condition):
    return [m.Sample(0, condition, image) for image, _ in noisy]


@pytest.fixture
def teach(desk, bundle, condition):
    """Publish one snapshot, which the test knows again by its count of frames."""

    def teach(frames, device="device", elsewhere=0):
        where = replace(condition, mean=condition.mean + elsewhere)
        statistics = replace(bundle.source_statistics, frames=frames)
        generation = desk.status().generation if desk.core.groups else 0
        desk.send(device, m.Moments(generation, where, statistics))

    return teach


def held(desk):
    return [each.statistics.frames for each in desk.stored.learned.adaptations]


@pytest.mark.parametrize("lapse", LAPSES)
def test_one_alarm_is_still_overruled_and_two_still_reset(desk, teach, lapse):
    for device in "abcd":
        teach(16, device)
    for _ in range(2):
        assert m.Overruled(0) in desk.send("a", m.Alarm(0, "test"))
        getattr(desk, lapse)()
        assert m.Overruled(0) in desk.core.replies(desk.join("a", alarmed=True))
    assert [each.kind for each in desk.status().decisions] == ["reject"]
    desk.send("b", m.Alarm(0, "test"))
    assert (desk.status().generation, held(desk)) == (1, [])


def test_an_alarm_waits_while_the_group_is_frozen(desk, teach):
    teach(16)
    desk.command("freeze")
    assert m.Overruled(0) in desk.send("device", m.Alarm(0, "test"))
    assert held(desk) == [16]
    desk.command("resume")
    assert (desk.status().generation, held(desk)) == (1, [])


def test_a_camera_that_is_slower_than_the_unload_still_learns(desk, samples):
    for sample in samples[:16]:
        desk.send("slow", sample)
        desk.go_idle()
    assert desk.stored.learned.adaptations[0].steps == 3  # a batch of 8, and then two of 4


@pytest.mark.parametrize("lapse", ["restart", "go_idle"])
def test_steps_since_the_last_snapshot_are_stored(desk, samples, lapse):
    desk.send("device", *samples[:12])
    steps = desk.group.learner.conditions[0].state.steps
    assert desk.stored.learned.adaptations[0].steps < steps
    getattr(desk, lapse)()
    assert desk.stored.learned.adaptations[0].steps == steps


@pytest.mark.parametrize("lapse", LAPSES)
def test_a_newcomer_adds_to_the_pooled_moments(desk, teach, lapse):
    for device in "abc":
        teach(128, device)
    getattr(desk, lapse)()
    teach(16, "newcomer")
    assert held(desk) == [400]


def test_each_rollback_goes_further_back(desk, teach):
    for frames in (16, 17, 18, 19):
        teach(frames)
    desk.command("rollback")
    teach(20, elsewhere=1)
    assert held(desk) == [18, 20]
    for expected in ([18], [17], [16]):
        desk.crash()
        desk.command("rollback")
        assert held(desk) == expected
    with pytest.raises(EdgettaError, match="no earlier version"):
        desk.command("rollback")
    desk.command("rollback", version=4)
    assert held(desk) == [19]


def test_orders_push_out_no_state_and_no_other_decision(desk, teach):
    for frames in range(16, 40):
        teach(frames)
    desk.command("reset")
    before = stored_states(desk.group)
    for _ in range(20):
        desk.command("freeze"), desk.command("resume")
    assert (stored_states(desk.group), len(before)) == (before, 12)
    assert desk.status().decisions[0].kind == "reset"


def test_one_camera_does_not_flood_the_decisions(desk):
    desk.send("quiet", m.Report(decisions=(m.Decision("adapt", "once"),)))
    for count in range(100):
        desk.send("noisy", m.Report(decisions=(m.Decision("reject", str(count)),)))
    desk.restart()
    reasons = [each.reason for each in desk.status().decisions]
    assert (reasons[0], reasons[-1], len(reasons)) == ("once", "99", m.MAX_DECISIONS)


def test_a_rollback_takes_every_version_that_history_shows(desk, teach):
    for frames in range(16, 60):  # so the version is the count of frames less 15
        teach(frames, elsewhere=frames // 11)
    states = stored_states(desk.group)
    only_inside = {version for state in states for version, _ in state.conditions}
    only_inside -= {state.version for state in states}
    desk.command("rollback", version=max(only_inside))
    assert held(desk)[-1] == max(only_inside) + 15


@pytest.mark.parametrize("again", [False, True])
def test_no_one_damaged_file_undoes_a_freeze_or_hides_the_group(
    engine, desk, teach, tmp_path, again
):
    teach(16), teach(17)
    desk.command("freeze")
    if again:
        desk.send("another")
        desk.restart()
    files = [path for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert len(files) >= 4
    for index, path in enumerate(files):
        copy = shutil.copytree(tmp_path / "state", tmp_path / str(index))
        (copy / path.relative_to(tmp_path / "state")).write_bytes(b"")
        other = Desk(engine, copy)
        assert other.status().frozen
        assert other.core.replies(other.join())[0] == m.Welcome(0)
        assert held(other) == [17]


def test_a_freeze_outlasts_a_reset_and_a_rollback(desk, teach):
    teach(16), teach(17)
    desk.command("freeze"), desk.command("rollback"), desk.command("reset")
    assert desk.stored.orders.frozen


def test_a_restored_backup_is_kept_when_a_device_has_seen_a_later_rollback(desk, teach, tmp_path):
    teach(16), teach(17)
    shutil.copytree(tmp_path / "state", tmp_path / "backup")
    desk.command("rollback")
    seen = desk.status()
    shutil.rmtree(tmp_path / "state")
    (tmp_path / "backup").rename(tmp_path / "state")
    desk.crash()
    desk.join(version=seen.version, generation=seen.generation)
    assert (held(desk), desk.status().generation) == ([17], seen.generation)
    assert desk.status().version > seen.version


def test_a_camera_that_never_uploaded_stays_in_the_status(desk):
    desk.send("dead", m.Report(frames=7))
    desk.go_idle(), desk.go_idle(), desk.crash()
    (device,) = desk.status().devices
    assert (device.name, device.streams, device.frames) == ("dead", 0, 7)
    assert device.last_seen_s > 0


def test_a_hung_camera_is_absent_after_two_missed_reports(desk):
    session = desk.join()
    for seconds, streams in ((2 * m.REPORT_EVERY_S, 1), (m.REPORT_EVERY_S, 0)):
        desk.wait(seconds)
        assert desk.status().devices[0].streams == streams
    desk.core.receive(session, m.Report())
    assert desk.status().devices[0].streams == 1


def test_forgetting_a_group_makes_room_for_another(engine, tmp_path):
    desk = Desk(engine, tmp_path, max_groups=1)
    session, other = desk.join(), m.Hello(desk.key.model, "device", "other")
    desk.wait(1)
    with pytest.raises(LimitError, match="forget"):
        desk.core.open(other)
    desk.core.work.add(desk.core.forget(desk.key))
    with pytest.raises(EdgettaError, match="removed the group"):
        desk.core.replies(session)
    desk.restart()
    assert (desk.core.status(), list(tmp_path.glob("*/*/"))) == ([], [])
    desk.core.open(other)


def test_the_replays_limit_counts_the_logits(engine, desk, samples):
    desk.send("device", *samples[:16])
    replay = desk.group.learner.replay
    images = sum(len(sample.image) for sample in samples[:16])
    kept = replay.draw(desk.group.learner.conditions[0], 16, np.random.default_rng(0))
    held_bytes = sum(each.source_logits.untyped_storage().nbytes() for each in kept)
    assert held_bytes == 16 * 10 * 4
    replay.trim(images + held_bytes - 1)
    assert 0 < len(replay) < 16


def test_a_freeze_withdraws_the_credit_and_forgives_uploads_on_their_way(desk, samples):
    session = desk.join()
    assert desk.core.replies(session) == [m.Welcome(m.UPLOAD_CREDIT)]
    for action, credit in (("freeze", 0), ("resume", m.UPLOAD_CREDIT)):
        desk.command(action)
        assert desk.core.replies(session) == [m.Welcome(credit)]
    for sample in samples[: 2 * m.UPLOAD_CREDIT]:
        desk.core.receive(session, sample)
    assert desk.core.replies(session) == []
    desk.core.receive(session, samples[0])
    with pytest.raises(LimitError, match="credit"):
        desk.core.replies(session)


def test_a_device_gets_one_snapshot_for_each_ready_and_a_reset_at_once(desk, teach):
    teach(16), teach(17, elsewhere=1)

    def versions(*messages):
        return [each.version for each in desk.send("new", *messages) if type(each) is m.Snapshot]

    assert (versions(), versions(m.Ready()), versions(m.Ready(), m.Ready())) == ([], [1], [1, 2])
    desk.command("reset")
    assert versions() == [3]


@pytest.mark.parametrize(("together", "batches"), [(32, 4), (1, 7)])
def test_extra_steps_are_taken_only_while_no_upload_waits(desk, samples, together, batches):
    session = desk.join()
    for index, sample in enumerate(samples[:32], 1):
        desk.core.receive(session, sample)
        if index % together == 0:
            desk.work()
    assert desk.group.learner.batches == batches


def test_groups_of_one_name_are_apart_under_two_models(engine, bundle, condition, tmp_path):
    manifest = bundle.manifest.__replace__(files={}).sealed()
    second = replace(engine, bundle=replace(bundle, manifest=manifest))
    desk = Desk(engine, tmp_path)
    desk.core = Core([engine, second], tmp_path, Limits())
    desk.send("device", m.Moments(0, condition, replace(bundle.source_statistics, frames=16)))
    desk.core.open(m.Hello(manifest.fingerprint, "device", desk.key.name))
    desk.work()
    assert [each.version for each in desk.core.status()] == [1, 0]
