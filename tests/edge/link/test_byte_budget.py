import random
from itertools import pairwise

import pytest

from edgetta_edge.link.byte_budget import ByteBudget
from edgetta_sim.runners.virtual import Clock
from support.rig import Rig

HOUR, DAY = 3600, 86_400
TODAY = 20_000


def spent(rig):
    summary = rig.device.summary()
    return summary.bytes_up + summary.bytes_down


def test_the_rate_holds_at_every_frame_and_learning_goes_on(bundle, engine, noisy):
    free, rig = Rig(bundle, engine), Rig(bundle, engine, max_kbps=16)
    free.show(noisy)
    for count, shot in enumerate(noisy, 1):
        (answer,) = rig.show([shot])
        assert spent(rig) <= 2000 * count / 30 + 200  # the hello does not wait
    assert 0.7 * 2000 * len(noisy) / 30 < spent(rig) < spent(free) / 3
    assert answer.serving == "cloud"


def test_the_daily_cap_counts_both_directions(bundle, engine, noisy):
    rig = Rig(bundle, engine, max_daily_mb=0.05)
    assert rig.accuracy(noisy) > 0.7
    assert 40_000 < spent(rig) <= 50_000
    assert rig.device.summary().bytes_down > 2000


def test_the_days_count_outlasts_a_crash_and_ends_with_the_day(tmp_path):
    calendar = Clock()
    calendar.now_s = 10.5 * 86_400

    def boot():
        return ByteBudget(None, 1, tmp_path / "meter", calendar=calendar)

    budget = boot()
    for _ in range(900):
        budget.spend(1000)
        budget.book()
    budget = boot()
    assert budget.allows(85_000) and not budget.allows(100_001)
    for days, is_fresh in ((9.5, False), (11.1, True)):
        calendar.now_s = days * 86_400
        assert budget.allows(10**6) == is_fresh


class Machine:
    """A device that spends all that it may, and is only ever stopped by a power cut."""

    def __init__(self, file, day):
        self.file, self.uptime, self.calendar = file, Clock(), Clock()
        self.boot(day)

    def boot(self, day):
        self.uptime.now_s, self.calendar.now_s = 0, day * DAY
        self.budget = ByteBudget(None, 1, self.file, self.uptime, self.calendar)
        return self.spend()

    def set_clock(self, day):
        self.calendar.now_s = day * DAY
        return self.spend()

    def run(self, hours):
        """The hours at which it got an allowance."""
        found = []
        for hour in range(1, hours + 1):
            self.uptime.now_s += HOUR
            self.calendar.now_s += HOUR
            found += [hour] * self.spend()
        return found

    def spend(self):
        """Whether there was a new allowance."""
        if is_fresh := self.budget.allows(10**6):
            self.budget.spend(10**6)
        self.budget.book()
        return is_fresh


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "bytes-today.json", TODAY + 0.5)


def test_a_right_clock_renews_at_each_midnight_and_after_days_off(machine):
    assert machine.run(24 * 20) == list(range(12, 24 * 20, 24))
    assert not machine.boot(TODAY + 20.6)
    assert machine.boot(TODAY + 27.1)


@pytest.mark.parametrize("wrong_day", [0, TODAY - 3, TODAY + 30_000])
def test_starting_under_a_wrong_clock_gives_no_allowance(machine, wrong_day):
    for day in range(TODAY, TODAY + 12):
        for _ in range(3):
            assert not machine.boot(wrong_day)
            assert not machine.set_clock(day + 0.6)
        assert not machine.boot(wrong_day)
        assert machine.set_clock(day + 1.5)


@pytest.mark.parametrize("days", [1, 5, 30_000])
def test_a_jump_forward_and_back_neither_pays_again_nor_blocks(machine, days):
    jumps = [machine.set_clock(TODAY + 0.5 + ahead) for ahead in (days, 0) * 5]
    assert not any(jumps[1:])
    hours = [0, *machine.run(24 * 10), 24 * 10]
    assert len(hours) - 2 in (9, 10, 11)
    assert max(later - earlier for earlier, later in pairwise(hours)) <= 24


def test_a_clock_that_is_never_set_renews_after_a_day_of_running(machine):
    found = [machine.boot(0) + len(machine.run(8)) for _ in range(6)]
    assert found == [0, 0, 1, 0, 0, 1]


def test_a_racing_or_random_clock_gives_few_allowances(machine):
    assert sum(machine.set_clock(TODAY + day) for day in range(1, 100)) <= 2
    rng = random.Random(0)
    assert sum(machine.boot(rng.uniform(0, 50_000)) for _ in range(100)) <= 2


@pytest.mark.parametrize("day", [TODAY, TODAY + 30_000])
def test_a_released_count_is_kept_until_midnight(machine, day):
    machine.file.write_text(f'{{"day":{day},"spent_bytes":600000,"format":1}}')
    assert not machine.boot(TODAY + 0.5)
    assert machine.budget.allows(400_000) and not machine.budget.allows(400_001)
    assert machine.run(24) == [12]
