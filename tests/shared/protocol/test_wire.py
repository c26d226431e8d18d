from dataclasses import replace

import numpy as np
import pytest

from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.errors import EdgettaError, MessageError
from edgetta_shared.model.norms import Statistics
from edgetta_shared.protocol.messages import Adaptation, Hello, Moments, Snapshot
from edgetta_shared.protocol.transport import check_address
from edgetta_shared.protocol.wire import Wire
from edgetta_shared.signals.condition import Condition

CONDITION = Condition(np.arange(10, dtype="f4"), np.ones(10, "f4"), 16)


@pytest.fixture
def adaptation(bundle):
    return Adaptation(CONDITION, bundle.source_theta + 1, bundle.source_statistics, 7, 0.5)


@pytest.mark.parametrize(("scale", "theta_bytes"), [(1, 2), (1e6, 4)])
def test_statistics_go_whole_and_theta_is_halved_where_it_fits(
    bundle, adaptation, scale, theta_bytes
):
    wire, theta, statistics = Wire(bundle), adaptation.theta * scale, adaptation.statistics
    sent = wire.encode_snapshot(Snapshot(1, 0, replace(adaptation, theta=theta)))
    back = wire.decode_snapshot(sent).adaptation
    assert len(sent.adaptation.theta_change) == theta_bytes * len(theta)
    assert sent.ByteSize() <= wire.max_snapshot_bytes
    assert np.allclose(back.theta, theta, rtol=1e-3)
    assert np.array_equal(back.statistics.mean, statistics.mean)
    assert np.allclose(back.statistics.variance, statistics.variance, rtol=1e-6, atol=0)
    assert wire.encode_snapshot(Snapshot(1, 0, back)) == sent


def test_a_small_step_is_not_lost_in_the_rounding_of_theta(bundle, adaptation):
    wire, source = Wire(bundle), bundle.source_theta
    step = np.random.default_rng(0).normal(0, 1e-3, source.shape).astype("f4")
    sent = wire.encode_snapshot(Snapshot(1, 0, replace(adaptation, theta=source + step)))
    back = wire.decode_snapshot(sent)
    assert np.abs(back.adaptation.theta - source - step).max() < 1e-5
    assert wire.encode_snapshot(back) == sent


def test_unfit_snapshots_are_refused(bundle, adaptation):
    wire, theta, statistics = Wire(bundle), adaptation.theta, adaptation.statistics
    for change, message in (
        ({"theta": theta * np.nan}, "not finite"),
        ({"statistics": replace(statistics, variance=statistics.variance * np.inf)}, "not finite"),
        ({"condition": replace(CONDITION, frames=0)}, "no frames"),
    ):
        with pytest.raises(MessageError, match=message):
            wire.decode_down(wire.encode_down(Snapshot(1, 0, replace(adaptation, **change))))
    cut_short = wire.encode_snapshot(Snapshot(1, 0, adaptation))
    cut_short.adaptation.theta_change = cut_short.adaptation.theta_change[:-2]
    with pytest.raises(MessageError, match=r"theta has .* should have"):
        wire.decode_snapshot(cut_short)
    with pytest.raises(MessageError, match="another bundle"):
        wire.decode_down(pb.Down(snapshot=pb.Snapshot(fingerprint="other", version=1)))


def test_unfit_uploads_are_refused(bundle):
    wire = Wire(bundle)
    for message, reason in (
        (Hello("", "device", "../up"), "not a valid group name"),
        (Hello("", "line\n", "group"), "not a valid device id"),
        (Moments(0, CONDITION, replace(bundle.source_statistics, frames=1)), "16 frames"),
    ):
        with pytest.raises(MessageError, match=reason):
            wire.decode_up(wire.encode_up(message))


def test_pooled_moments_are_those_of_all_the_values():
    rng = np.random.default_rng(0)
    parts = [rng.normal(centre, 1, (frames, 4)) for centre, frames in ((0, 16), (3, 48))]
    pooled = Statistics.pooled([Statistics(p.mean(0), p.var(0), len(p)) for p in parts])
    assert np.allclose(pooled.mean, np.concatenate(parts).mean(0))
    assert np.allclose(pooled.variance, np.concatenate(parts).var(0))


def test_plain_text_stays_on_loopback_unless_allowed():
    for address in ("127.0.0.1:1", "localhost:1", "[::1]:1"):
        check_address(address, insecure=False)
    for address in ("0.0.0.0:1", "[::]:1", "localhost.example:1"):
        check_address(address, insecure=True)
        with pytest.raises(EdgettaError, match="--insecure"):
            check_address(address, insecure=False)
    for address in ("127.0.0.1", "unix:/x:1", "localhost:70000"):
        with pytest.raises(EdgettaError, match="HOST:PORT"):
            check_address(address, insecure=True)
