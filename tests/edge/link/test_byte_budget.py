from edgetta_edge.link.byte_budget import ByteBudget
from edgetta_sim.runners.virtual import Clock
from support.rig import Rig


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
