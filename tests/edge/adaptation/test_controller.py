"""The controller's phases, jobs and recovery, under strategies that the tests make."""

from dataclasses import replace

import pytest

from edgetta_edge.link.interface import Selected
from edgetta_shared.protocol.messages import Adaptation, Alarm, Snapshot
from support import toy_strategy
from support.rig import Mailbox, Rig, collapsed_theta


@pytest.fixture
def port():
    return Mailbox()


@pytest.fixture
def rig(bundle, port, noisy):
    """It is adapting, with statistics of its own."""
    rig = Rig(bundle, port=port, strategy=toy_strategy.__name__)
    assert rig.show(noisy[:60])[-1].serving == "local"
    return rig


@pytest.fixture
def learned(rig):
    return replace(rig.device.swap.entry.adaptation, steps=1)


def servings(answers):
    return {answer.serving for answer in answers}


def test_a_failed_job_is_no_permission_and_costs_no_frame(rig, port, learned, noisy, caplog):
    strategy = rig.device.controller("").strategy
    strategy.statistics_of = lambda _: 1 / 0
    strategy.restart()
    rig.show(noisy[:60])
    port.sent, port.inbox = [], [Snapshot(1, 0, learned)]
    assert servings(rig.show(noisy[:400])) == {"source"}
    assert "a background job failed" in caplog.text
    assert port.sent == []
    del strategy.statistics_of
    assert rig.show(noisy[:200])[-1].serving == "cloud"


def test_a_reset_cancels_a_model_that_is_being_built(rig, port, learned, noisy):
    """The next generation is wanted before the build ends, so only its cancelling stops it."""
    port.inbox = [Snapshot(1, 0, learned)]
    rig.show(noisy[:1])
    port.inbox = [Snapshot(2, 1, None), Snapshot(3, 1, learned)]
    served = set()
    for shot in noisy[1:60]:
        rig.show([shot])
        served.add(rig.device.swap.entry and rig.device.swap.entry.version)
    assert served == {None, 3}


@pytest.mark.parametrize("has_collapsed", [True, False])
def test_a_suspicion_becomes_an_alarm_only_if_the_frames_show_other_classes(
    bundle, port, shots, has_collapsed
):
    rig, varied = Rig(bundle, port=port, strategy=toy_strategy.__name__), shots(None, 300)
    rig.show(varied[:60])
    theta = collapsed_theta(bundle) if has_collapsed else bundle.source_theta
    port.inbox = [Snapshot(1, 0, replace(rig.device.swap.entry.adaptation, theta=theta, steps=1))]
    last = rig.show(varied if has_collapsed else shots(None, 300, digit=0))[-1]
    checks = [each for each in rig.decisions if "checking whether" in each.reason]
    assert len(checks) == 1
    assert len(port.of(Alarm)) == rig.device.summary().resets == has_collapsed
    assert last.serving == ("local" if has_collapsed else "cloud")


def test_an_alarmed_device_does_not_log_each_snapshot_that_it_drops(rig, port, learned, noisy):
    rig.device.membership.raise_alarm("test")
    port.inbox = [Snapshot(version, 0, learned) for version in range(1, 100)]
    assert rig.show(noisy[:1])[0].version == 0
    assert [each.kind for each in rig.decisions] == ["adapt", "reset"]


def test_cameras_have_their_own_phases_and_share_the_link(bundle, port, noisy, shots):
    rig, clean = Rig(bundle, port=port), shots(None, 300)
    for one, other in zip(noisy, clean, strict=False):
        (gate,), (yard,) = rig.show([one], "gate"), rig.show([other], "yard")
    assert (gate.serving, yard.serving) == ("local", "source")
    source = bundle.source_theta, bundle.source_statistics
    port.inbox = [Snapshot(1, 0, Adaptation(port.of(Selected)[-1].condition, *source, 1))]
    assert rig.show(clean[:1], "yard")[0].version == 1
    assert rig.show(noisy[:10], "gate")[-1].serving == "cloud"
