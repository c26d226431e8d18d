from dataclasses import replace

import numpy as np
import pytest

from edgetta_edge.link.interface import Selected
from edgetta_shared.errors import EdgettaError
from edgetta_shared.protocol.messages import Adaptation, Alarm, Moments, Refusal, Snapshot
from support.rig import Mailbox, Rig, accuracy, collapsed_theta, condition_of


@pytest.fixture
def healthy(bundle, engine, noisy):
    rig = Rig(bundle, engine)
    rig.show(noisy[:300])
    return rig.learner.checkpoint.learned.snapshots[-1].adaptation


def test_it_recovers_with_no_server(bundle, noisy):
    rig = Rig(bundle)
    assert Rig(bundle, adapt=False).accuracy(noisy) < 0.4 < 0.7 < rig.accuracy(noisy)
    assert rig.show(noisy[:1])[0].serving == "local"


def test_the_server_adds_to_what_statistics_give(bundle, engine, shots):
    faint = shots("contrast", 1500)
    assert Rig(bundle, engine).accuracy(faint) > Rig(bundle).accuracy(faint) + 0.05


@pytest.mark.parametrize(("corruption", "digit"), [(None, None), (None, 1), ("impulse_noise", 1)])
def test_it_keeps_quiet_on_clean_frames_and_on_one_subject(bundle, shots, corruption, digit):
    port = Mailbox()
    answers = Rig(bundle, port=port).show(shots(corruption, 600, digit))
    assert {answer.serving for answer in answers} == {"source"}
    assert port.sent == []


def test_it_returns_to_the_source_when_the_shift_ends(bundle, engine, noisy, shots):
    rig = Rig(bundle, engine)
    assert rig.show(noisy[:400])[-1].serving == "cloud"
    assert {answer.serving for answer in rig.show(shots(None, 300))[16:]} == {"source"}
    assert rig.device.summary().resets == 0


def test_a_known_condition_is_back_within_32_frames(bundle, engine, noisy, shots):
    rig = Rig(bundle, engine)
    rig.show(noisy[:400] + shots("contrast", 400))
    learned = rig.learner.conditions[0].published
    rig.show(noisy[400:431])
    assert rig.device.swap.entry.adaptation.steps == learned.steps > 0
    changes = [
        each.theta - bundle.source_theta for each in (rig.device.swap.entry.adaptation, learned)
    ]
    assert np.allclose(*changes, rtol=1e-3, atol=1e-6)


def test_a_snapshot_for_another_condition_is_not_served(bundle, healthy, shots):
    port = Mailbox()
    rig, faint = Rig(bundle, port=port), shots("contrast", 200)
    rig.show(faint[:100])
    port.inbox = [Snapshot(5, 0, healthy)]
    last = rig.show(faint[100:])[-1]
    assert (last.version, last.serving) == (5, "local")


def test_statistics_mode_sends_no_pixels(bundle, noisy):
    port = Mailbox()
    Rig(bundle, port=port, share="statistics").show(noisy[:400])
    assert port.sent == port.of(Moments)
    frames = [message.statistics.frames for message in port.sent]
    assert frames == sorted(frames) and 16 <= frames[0] <= 32 and frames[-1] == 128


def test_versions_never_go_back(bundle, healthy, noisy):
    port = Mailbox()
    port.inbox = [Snapshot(version, 0, healthy) for version in (5, 4, 5)]
    assert Rig(bundle, port=port).show(noisy[:1])[0].version == 5
    assert [refusal.version for refusal in port.of(Refusal)] == [4, 5]


def test_after_a_collapse_only_a_new_generation_is_accepted(bundle, healthy, noisy):
    port = Mailbox()
    rig = Rig(bundle, port=port)
    port.inbox = [Snapshot(1, 0, replace(healthy, theta=collapsed_theta(bundle)))]
    rig.show(noisy[:300])
    assert [alarm.generation for alarm in port.of(Alarm)] == [0]

    port.sent, port.inbox = [], [Snapshot(2, 0, healthy)]
    assert rig.accuracy(noisy[300:500]) > 0.7
    assert "collapsed" in port.of(Refusal)[0].reason
    assert port.of(Selected) == []

    port.inbox = [Snapshot(3, 1, None), Snapshot(4, 0, healthy), Snapshot(5, 1, healthy)]
    last = rig.show(noisy[500:600])[-1]
    assert (last.version, last.serving, rig.device.summary().resets) == (5, "cloud", 1)
    assert {sample.generation for sample in port.of(Selected)} == {1}


def test_a_snapshot_that_overflows_never_answers(bundle, noisy):
    port = Mailbox()
    theta = np.full_like(bundle.source_theta, 1e14)
    adaptation = Adaptation(condition_of(bundle, noisy[:64]), theta, bundle.source_statistics, 1)
    port.inbox = [Snapshot(1, 0, adaptation)]
    answers = Rig(bundle, port=port).show(noisy[:100])
    assert all(np.isfinite(answer.entropy) and answer.serving != "cloud" for answer in answers)
    assert "not finite" in port.of(Alarm)[0].reason


def test_the_flip_average_is_refused_for_digits(bundle):
    with pytest.raises(EdgettaError, match="mirroring"):
        Rig(bundle, flip_average=True)


def test_twenty_visits_end_no_worse_than_the_second(bundle, engine, noisy, shots):
    rig, conditions = Rig(bundle, engine), (noisy[:200], shots("contrast", 200))
    visits = [np.mean([rig.accuracy(each) for each in conditions]) for _ in range(20)]
    frozen = np.mean([Rig(bundle, adapt=False).accuracy(each) for each in conditions])
    assert visits[-1] >= visits[1] > frozen + 0.3
    assert rig.device.summary().resets == 0


def test_a_healthy_model_that_meets_one_class_is_not_reset(bundle, engine, noisy, shots):
    rig = Rig(bundle, engine)
    rig.show(noisy[:500])
    zeros = shots("impulse_noise", 300, digit=0)
    entropies = [answer.entropy for answer in rig.show(zeros)]
    rig.show([zeros[index] for index in np.argsort(entropies)[:30]] * 10)
    assert any("checking whether" in each.reason for each in rig.decisions)
    assert (rig.device.summary().resets, rig.learner.checkpoint.generation) == (0, 0)
    assert rig.accuracy(noisy[500:]) > 0.6
    assert rig.show(noisy[:1])[0].serving == "cloud"


def test_in_shadow_the_frozen_model_answers_and_the_adapted_one_is_reported(bundle, engine, noisy):
    rig = Rig(bundle, engine, shadow=True)
    answers, frozen = rig.show(noisy[:500]), Rig(bundle, adapt=False).show(noisy[:500])
    assert [(a.class_index, a.confidence, a.serving) for a in answers] == [
        (a.class_index, a.confidence, a.serving) for a in frozen
    ]
    assert accuracy([answer.shadow_class_index for answer in answers], noisy[:500]) > 0.7
    changed = sum(answer.class_index != answer.shadow_class_index for answer in answers)
    assert rig.device.summary().would_change == changed


def test_int8_takes_updates_and_scores_as_float32_does(bundle, engine, noisy):
    exact, rounded = (Rig(bundle, engine, precision=each) for each in ("fp32", "int8"))
    assert rounded.accuracy(noisy) > exact.accuracy(noisy) - 0.02
    assert (rounded.device.summary().precision, rounded.show(noisy[:1])[0].serving) == (
        "int8",
        "cloud",
    )


def test_it_holds_when_each_frame_is_under_another_shift(referenced, noisy, shots):
    mixed = noisy[:200] + shots("defocus_blur", 200) + shots("contrast", 200)
    rig = Rig(referenced)
    answers = rig.show([mixed[index] for index in np.random.default_rng(0).permutation(600)])
    assert {answer.serving for answer in answers} == {"source"}
    assert "a mix of conditions" in rig.decisions[-1].reason
