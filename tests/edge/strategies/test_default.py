"""The default strategy on streams as cameras give them: led by one class, or in runs."""

import numpy as np
import pytest

from support.rig import Mailbox, Rig


@pytest.fixture(scope="module")
def led(shots):
    def led(corruption, digit):
        frames = shots(corruption, 360, digit) + shots(corruption, 40)
        return [frames[index] for index in np.random.default_rng(0).permutation(400)]

    return led


@pytest.mark.parametrize(("corruption", "digit"), [("impulse_noise", 1), ("contrast", 4)])
def test_references_win_a_skewed_stream_and_without_them_nothing_is_lost(
    bundle, referenced, referenced_engine, led, corruption, digit
):
    frames = led(corruption, digit)
    frozen = Rig(bundle, adapt=False).accuracy(frames)
    alone, served = Rig(referenced), Rig(referenced, referenced_engine)
    assert min(alone.accuracy(frames), served.accuracy(frames)) > frozen + 0.3
    assert (served.show(frames[:1])[0].serving, served.device.summary().resets) == ("cloud", 0)
    # In low contrast the source is about half guessing, where the device may assume an even mix.
    assert served.learner.conditions[0].class_mix().argmax() == digit or corruption == "contrast"
    assert "times as much as chance would explain" in alone.decisions[-1].reason
    assert Rig(bundle).accuracy(frames) >= frozen


def test_a_new_subject_is_not_new_weather(referenced, shots):
    port = Mailbox()
    rig = Rig(referenced, port=port)
    for corruption, shifts in ((None, [0]), ("impulse_noise", [1, 2])):
        for digit in (1, 0, 7, 8, 1, 2):
            last = rig.show(shots(corruption, 50, digit))[-1]
        assert rig.device.summary().shifts in shifts
        assert bool(port.sent) == bool(corruption)
        assert last.serving == ("local" if corruption else "source")
